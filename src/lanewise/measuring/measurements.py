"""`lanewise.bench`, and what it gives."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Self

from lanewise.diagnostics import LaunchError
from lanewise.display import html
from lanewise.kernels.timing import duration, median_time, model_of
from lanewise.measuring.limits import Limits, float_type, limits_of
from lanewise.measuring.work import Work, likely_place, work_of
from lanewise.runtime import places

_PREFIXES = "", "k", "M", "G", "T", "P"
_BEYOND_NOISE = 1.1


def with_prefix(amount: float, unit: str) -> str:
    """Three digits, as in 2.91 TB/s."""
    amount = float(f"{amount:.3g}")
    power = min(int(math.log10(max(amount, 1))) // 3, len(_PREFIXES) - 1)
    return f"{amount / 1000**power:g} {_PREFIXES[power]}{unit}"


class Measurement(float):
    """The seconds that one call takes, as a float. Print it to see its rates.

    A rate is None if the call's bytes or FLOPs are not known. A limit is measured when it is first
    asked for, and is None on a simulator, or if the device has no memory left to measure it.
    """

    place: str
    model: str
    bytes: int | None
    flops: int | None
    dtype: str  # That of `flop_rate_limit`.

    def __new__(cls, seconds: float, work: Work | None = None) -> Self:
        self = super().__new__(cls, seconds)
        if work is not None:
            device = places.device(str(work.place))
            self.place, self.model = device.name, model_of(device)
            self.bytes, self.flops, self.dtype = work.bytes, work.flops, work.dtype.name
        return self

    @property
    def seconds(self) -> float:
        return float(self)

    @property
    def bandwidth(self) -> float | None:
        """In bytes a second."""
        return self._each_second(self.bytes)

    @property
    def flop_rate(self) -> float | None:
        """In FLOPs a second."""
        return self._each_second(self.flops)

    def _each_second(self, amount: int | None) -> float | None:
        return None if amount is None else amount / self if self else math.inf

    def _limit(self, amount: int | None, of: Callable[[Limits], float]) -> float | None:
        limits = limits_of(places.device(self.place))
        try:
            return of(limits) if limits and amount else None
        except LaunchError:  # The device's memory is full. The time is still worth showing.
            return None

    @cached_property
    def bandwidth_limit(self) -> float | None:
        return self._limit(self.bytes, lambda limits: limits.bandwidth)

    @cached_property
    def flop_rate_limit(self) -> float | None:
        return self._limit(self.flops, lambda limits: limits.flop_rate(self.dtype))

    def _rates(self) -> list[tuple[str, str, float | None, str]]:
        """For each that is known: its name, its value, its share of the limit, and that limit."""
        rates = (
            ("bandwidth", "B/s", self.bandwidth, self.bandwidth_limit, ""),
            ("FLOP rate", "FLOP/s", self.flop_rate, self.flop_rate_limit, f" in {self.dtype}"),
        )
        return [
            (
                name,
                with_prefix(rate, unit),
                rate / limit if limit else None,
                f"{rate / limit:.0%} of {with_prefix(limit, unit)}{kind}" if limit else "",
            )
            for name, unit, rate, limit, kind in rates
            if rate and rate < math.inf
        ]

    def __repr__(self) -> str:
        rates = (value + f" ({limit})" * bool(limit) for _, value, _, limit in self._rates())
        return ", ".join([f"{duration(self)} on {self.place}", *rates]) + self._remark("; ")

    def _remark(self, prefix: str = "") -> str:
        is_over = (self.bandwidth or 0) > _BEYOND_NOISE * (self.bandwidth_limit or math.inf)
        return f"{prefix}the data stays in a cache, or not all of it is touched" * is_over

    def _repr_html_(self) -> str:
        rows: list[list[object]] = [["time", duration(self), "", ""]]
        for name, value, share, limit in self._rates():
            rows.append([name, value, "" if share is None else html.meter(share), limit])
        return html.card(
            f"A call on {self.place}",
            self.model,
            html.table(None, rows),
            html.faint(self._remark()),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """The limits go with it, since this place may be another device where it arrives."""
        limits = {name: getattr(self, name) for name in ("bandwidth_limit", "flop_rate_limit")}
        return Measurement, (float(self),), vars(self) | limits


def _count(name: str, given: Any) -> int | None:
    if given is None:
        return None
    if not (isinstance(given, numbers.Real) and 0 <= (amount := float(given)) < math.inf):
        raise ValueError(f"{name}= takes the number for one call, not {given!r}.")
    return round(amount)


def bench(
    function: Callable[..., object],
    /,
    *arguments: Any,
    bytes: float | None = None,
    flops: float | None = None,
    dtype: Any = None,
    place: str | None = None,
    seconds: float = 0.1,
    stream: Any = None,
) -> Measurement:
    """The median time of `function(*arguments)` in seconds, from about `seconds` of calls.

    The result is a float, which also knows the call's rates and the device's limits. `function`
    may be a fused function or `kernel[...]`. For keywords, give a `functools.partial`.

    bytes, flops: what one call moves and computes. A fused function's plan gives both. A kernel's
    bytes are by default those of the arrays that it reads, plus those of the arrays that it writes.
    dtype: whose limit the FLOP rate is held against. By default, the arrays' narrowest float.
    place: whose limits apply. By default, where the call runs.
    stream: time only what the current GPU spends on this stream, where 0 is the default one.
    Without it the time is that of the host or of the GPU, whichever is longer.
    """
    if not callable(function):
        raise TypeError(
            f"bench() takes a function, not {function!r}. Write bench(kernel[...], x, y)."
        )
    given: dict[str, Any] = {
        "bytes": _count("bytes", bytes),
        "flops": _count("flops", flops),
        "dtype": None if dtype is None else float_type(dtype),
        "place": None if place is None else places.check_name(place),
    }
    call = partial(function, *arguments)
    time = median_time(call, seconds, stream)
    work = work_of(call)
    work = work._replace(**{name: item for name, item in given.items() if item is not None})
    return Measurement(time, work._replace(place=work.place or likely_place(stream is not None)))
