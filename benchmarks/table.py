"""The rows of the Markdown table."""

HEADER = (
    "| Measure | Lanewise | Peer | Peer's time / ours | Floor | Goal | Reaches |\n"
    "|---|---|---|---|---|---|---|"
)


def _row(*cells):
    return f"| {' | '.join(cells)} |"


def _duration(seconds):
    value, unit = (seconds * 1e6, "us") if seconds < 1e-3 else (seconds * 1e3, "ms")
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def comparison(measure, ours, peer, theirs, floor=None, goal=None, show=_duration):
    """Two costs, usually seconds. `floor` and `goal` are the least ratios of theirs to ours."""
    ratio = theirs / ours
    if goal and ratio >= goal:
        verdict = "goal"
    elif floor:
        verdict = "floor" if ratio >= floor else "**under the floor**"
    else:
        verdict = "under the goal" if goal else ""
    ratios = (f"{each:.2f}x" if each else "" for each in (ratio, floor, goal))
    return _row(measure, show(ours), f"{peer}: {show(theirs)}", *ratios, verdict)


def deadline(measure, taken, most):
    """A time and its limit, in seconds."""
    verdict = "floor" if taken < most else "**over the limit**"
    return _row(measure, _duration(taken), "", "", f"under {most:g} s", "", verdict)


def footprint(measure, used, most):
    """An amount of memory and its limit, in bytes."""
    verdict = "floor" if used < most else "**over the limit**"
    scale, unit = (1e6, "MB") if most >= 1e5 else (1e3, "KB")
    amounts = f"{used / scale:.2f} {unit}", f"under {most / scale:g} {unit}"
    return _row(measure, amounts[0], "", "", amounts[1], "", verdict)


def growth(measure, usual, large, most):
    """The seconds for a usual and a large input, and the most that their ratio may be."""
    verdict = "floor" if large <= most * usual else "**over the limit**"
    ratios = f"{large / usual:.1f}x", f"under {most:g}x"
    return _row(measure, _duration(large), f"usual size: {_duration(usual)}", *ratios, "", verdict)
