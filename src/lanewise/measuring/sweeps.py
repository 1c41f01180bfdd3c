"""`lanewise.sweep`: measurements over the values of one parameter, as a table and as a plot."""

from __future__ import annotations

import base64
import importlib.util
import io
import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from lanewise.display import html, tables
from lanewise.kernels.timing import duration
from lanewise.measuring.measurements import Measurement, with_prefix

_METRICS = {  # The label and the unit of each.
    "seconds": ("time", "s"),
    "bandwidth": ("bandwidth", "B/s"),
    "flop_rate": ("FLOP rate", "FLOP/s"),
}
_MARKERS = "osD^vP"
_MOST_TICKS = 12


class Sweep:
    """`series[label][value]` is a `Measurement`. Print it for a table, or call `plot`."""

    def __init__(
        self, name: str, values: list[Any], series: dict[str, dict[Any, Measurement]]
    ) -> None:
        self.name, self.values, self.series = name, values, series

    @property
    def _all(self) -> list[Measurement]:
        return [each for points in self.series.values() for each in points.values()]

    def _metrics(self) -> list[str]:
        return [name for name in _METRICS if any(getattr(each, name) for each in self._all)]

    def _table(self) -> tuple[list[str], list[list[str]]]:
        def cell(point: Measurement | None, metric: str) -> str:
            if point is None or not (amount := getattr(point, metric)):
                return ""
            unit = _METRICS[metric][1]
            return duration(amount) if metric == "seconds" else with_prefix(amount, unit)

        columns = [(label, metric) for label in self.series for metric in self._metrics()]
        heading = [f"{label} {_METRICS[metric][0]}".strip() for label, metric in columns]
        return [self.name, *heading], [
            [str(value), *(cell(self.series[label].get(value), m) for label, m in columns)]
            for value in self.values
        ]

    def __repr__(self) -> str:
        heading, rows = self._table()
        return tables.render([heading, *rows], pad=str.rjust)

    def _draw(self, axes: Any, metric: str) -> None:
        from matplotlib.ticker import EngFormatter, NullLocator

        values, (title, unit) = self.values, _METRICS[metric]
        is_numeric = all(isinstance(each, numbers.Real) for each in values)
        across = {value: value if is_numeric else k for k, value in enumerate(values)}
        for number, (label, points) in enumerate(self.series.items()):
            known = sorted((across[v], y) for v, p in points.items() if (y := getattr(p, metric)))
            style = f"C{number % 10}{_MARKERS[number % len(_MARKERS)]}{'-' * is_numeric}"
            axes.plot([x for x, _ in known], [y for _, y in known], style, label=_literal(label))
        limits = {
            limit: f"limit of {each.place}" + f" in {each.dtype}" * (metric == "flop_rate")
            for each in self._all
            if (limit := getattr(each, f"{metric}_limit", None))
        }
        for number, (limit, label) in enumerate(limits.items()):
            axes.axhline(limit, color="0.4", dashes=(4, 2, *(1, 2) * number), label=label)
        if is_numeric and 0 < 8 * min(values) <= max(values):
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
        shown = values[:: -(-len(values) // _MOST_TICKS)]
        ticks = [_literal(str(value)) for value in shown]
        slant = {"rotation": 35, "ha": "right"} if sum(map(len, ticks)) > 32 else {}
        axes.set_xticks([across[value] for value in shown], ticks, **slant)
        if metric == "seconds" and max(self._all) > 8 * min(self._all) > 0:
            axes.set_yscale("log")
        else:
            axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(EngFormatter(unit))
        axes.set(xlabel=_literal(self.name), title=title)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        if limits or any(self.series):
            axes.legend(frameon=False)

    def plot(self, path: str | os.PathLike[str] | None = None, *, metric: str | None = None) -> Any:
        """A matplotlib figure, which is also saved if there is a `path`.

        It has a panel for each of "seconds", "bandwidth" and "flop_rate" that is known, or only
        for `metric`. Dashed lines are the device's limits.
        """
        known = self._metrics()
        if metric is not None and metric not in known:
            raise ValueError(f"This sweep has {' and '.join(map(repr, known))}, not {metric!r}.")
        try:
            from matplotlib.figure import Figure
        except ImportError as error:
            raise ImportError("A plot needs matplotlib, which the `plot` extra has.") from error
        metrics = [metric] if metric else known
        figure = Figure((4.4 * len(metrics), 3.6), layout="constrained")
        for axes, each in zip(
            figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True
        ):
            self._draw(axes, each)
        if path is not None:
            figure.savefig(path, dpi=150)
        return figure

    def _repr_html_(self) -> str:
        parts = [html.table(*self._table())]
        if importlib.util.find_spec("matplotlib"):
            self.plot().savefig(picture := io.BytesIO(), format="png", dpi=120)
            address = "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()
            parts.append(html.element("img", src=address, alt="the plot", style="max-width:100%"))
        models = ", ".join(sorted({each.model for each in self._all}))
        return html.card(f"A sweep over {self.name}", models, *parts)


def _literal(text: str) -> str:
    """matplotlib would take what lies between dollars for TeX, and hide a label like `_name`."""
    return " " * text.startswith("_") + text.replace("$", r"\$")


def sweep(
    measure: Callable[[Any], Measurement | Mapping[str, Measurement]], /, **parameter: Iterable[Any]
) -> Sweep:
    """Call `measure` with each value of one parameter, as in `sweep(measure, n=[256, 1024])`.

    It returns what `bench` gives, or a dict of those with a label for each line of the plot.
    """
    if not callable(measure) or len(parameter) != 1:
        raise TypeError("sweep() takes a function and one keyword: sweep(measure, n=[256, 1024]).")
    ((name, given),) = parameter.items()
    if isinstance(given, str) or not isinstance(given, Iterable) or not (values := list(given)):
        raise ValueError(f"{name}= takes a list of one or more values, not {given!r}.")
    values = list(dict.fromkeys(tuple(e) if isinstance(e, list) else e for e in values))
    series: dict[str, dict[Any, Measurement]] = {}
    for value in values:
        result = measure(value)
        for label, point in (result if isinstance(result, Mapping) else {"": result}).items():
            if not isinstance(point, Measurement):
                raise TypeError(
                    f"For {name}={value!r} the function gave {point!r}. It must give what bench() "
                    "gives, or a dict of those."
                )
            series.setdefault(str(label), {})[value] = point
    if not series:
        raise ValueError("The function measured nothing.")
    return Sweep(name, values, series)
