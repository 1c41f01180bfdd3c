"""The chart of a survey, as SVG: a row for each interface, and a dot for each case."""

import math
from html import escape
from random import Random
from statistics import geometric_mean

from benchmarks.survey.results import FLOOR, title

_LEFT, _WIDTH, _TOP, _ROW = 130, 660, 34, 52
_INK, _FAINT, _ABOVE, _UNDER = "#333", "#ddd", "#2a6fb0", "#d1495b"


def _text(x, y, words, anchor="middle"):
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def _line(x, top, bottom, colour, more=""):
    return f'<path d="M{x:.1f} {top:.0f}V{bottom:.0f}" stroke="{colour}" {more}/>'


def svg(by_interface):
    ratios = [each.ratio for results in by_interface.values() for each in results]
    least, most = math.floor(math.log2(min(*ratios, 0.5))), math.ceil(math.log2(max(*ratios, 2)))
    bottom, jitter = _TOP + _ROW * len(by_interface), Random(0)

    def place(ratio):
        return _LEFT + (math.log2(ratio) - least) / (most - least) * _WIDTH

    parts = []
    for power in range(least, most + 1):
        parts.append(_line(place(2**power), _TOP, bottom, _FAINT if power else _INK))
        parts.append(_text(place(2**power), bottom + 16, f"{2**power:.3g}x"))
    parts.append(_line(place(FLOOR), _TOP, bottom, _UNDER, 'stroke-dasharray="4 3"'))
    parts.append(_text(place(FLOOR), _TOP - 8, f"{FLOOR}x"))
    for number, (name, results) in enumerate(by_interface.items()):
        middle, mean = _TOP + _ROW * (number + 0.5), geometric_mean(r.ratio for r in results)
        parts.append(_text(_LEFT - 12, middle - 3, name, "end"))
        parts.append(_text(_LEFT - 12, middle + 13, f"{len(results)} cases, {mean:.2f}x", "end"))
        for each in results:
            parts.append(
                f'<circle cx="{place(each.ratio):.1f}" cy="{middle + jitter.uniform(-16, 16):.0f}" '
                f'r="3" fill="{_UNDER if each.ratio < FLOOR else _ABOVE}" opacity=".6">'
                f"<title>{escape(title(each.case))}: {each.ratio:.2f}x</title></circle>"
            )
        parts.append(_line(place(mean), middle - 21, middle + 21, _INK, 'stroke-width="3"'))
    legend = "The fastest peer's time over Lanewise's. A bar marks the geometric mean."
    parts.append(_text(_LEFT + _WIDTH / 2, bottom + 38, legend))
    size = f'viewBox="0 0 {_LEFT + _WIDTH + 30} {bottom + 50}"'
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    paper = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([start, paper, *parts, "</svg>\n"])
