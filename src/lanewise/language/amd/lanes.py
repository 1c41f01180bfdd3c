"""Moves among the lanes of a wave that take no address: DPP, ds_swizzle and readfirstlane.

A row is 16 neighbouring lanes, and a bank is 4 neighbouring lanes of a row.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from lanewise.diagnostics import CompileError
from lanewise.dialects import amdgpu
from lanewise.frontend import shapes
from lanewise.frontend.context import current, macro
from lanewise.frontend.values import constant_int, describe
from lanewise.ir import OpKind
from lanewise.language import warps
from lanewise.language.amd.features import require
from lanewise.language.conversions import as_number, finished
from lanewise.language.operands import bounded
from lanewise.language.primitives import common_type


class _Pattern(NamedTuple):
    control: int  # The DPP_CTRL field, less the amount.
    amounts: range | None = None
    feature: str = "amdgpu"
    rows: int = 0b1111  # The ISA does not say what the others would get.


_PATTERNS = {
    "quad_perm": _Pattern(0x000),
    "row_shl": _Pattern(0x100, range(1, 16)),
    "row_shr": _Pattern(0x110, range(1, 16)),
    "row_ror": _Pattern(0x120, range(1, 16)),
    "wave_shl": _Pattern(0x130, feature="dpp_across_rows"),
    "wave_rol": _Pattern(0x134, feature="dpp_across_rows"),
    "wave_shr": _Pattern(0x138, feature="dpp_across_rows"),
    "wave_ror": _Pattern(0x13C, feature="dpp_across_rows"),
    "row_mirror": _Pattern(0x140),
    "row_half_mirror": _Pattern(0x141),
    "row_bcast15": _Pattern(0x142, feature="dpp_across_rows", rows=0b1110),
    "row_bcast31": _Pattern(0x143, feature="dpp_across_rows", rows=0b1100),
    "row_share": _Pattern(0x150, range(16)),
    "row_xmask": _Pattern(0x160, range(16), "dpp_row_xmask"),
}


def _moved(kind: OpKind, *items: Any, **attributes: Any) -> Any:
    """The op on each 32 bits of `items`, which are alike."""
    build, split = current().build, [warps.split(item) for item in items]
    moved = []
    for parts in zip(*(parts for _, parts in split), strict=True):
        words = zip(*map(warps.to_words, parts), strict=True)
        results = [build(kind, *operands, **attributes) for operands in words]
        moved.append(warps.from_words(results, parts[0].type))
    return shapes.rebuild(split[0][0], iter(moved))


def _alike(old: Any, value: Any) -> tuple[Any, Any]:
    """Both, with the structure and the types of `value`. One `old` serves a whole tuple."""
    if not isinstance(value, tuple):
        type_ = as_number(value)[1]
        type_ = common_type([old, value]) if type_.weak else type_
        return finished(old, type_), finished(value, type_)
    olds = old if isinstance(old, tuple) else (old,) * len(value)
    if len(olds) != len(value):
        raise CompileError(f"old= is {describe(old)}, and the value is {describe(value)}.")
    pairs = list(map(_alike, olds, value))
    return tuple(first for first, _ in pairs), tuple(second for _, second in pairs)


def _amount(name: str, amount: Any) -> int:
    if name == "quad_perm":
        if not isinstance(amount, tuple) or len(amount) != 4:
            raise CompileError(f"quad_perm takes a tuple of 4 lanes, not {describe(amount)}.")
        lanes = (bounded(each, "A lane of a quad", range(4)) for each in amount)
        return sum(lane << 2 * position for position, lane in enumerate(lanes))
    if (allowed := _PATTERNS[name].amounts) is not None:
        return bounded(amount, f"The amount of {name}", allowed)
    if amount is not None:
        raise CompileError(f"{name} takes no amount.")
    return 0


def _mask(chosen: Any, what: str, count: int) -> int:
    if chosen is None:
        return 0b1111
    if not isinstance(chosen, tuple):
        raise CompileError(f"{what}s= takes a tuple such as (0, 1), not {describe(chosen)}.")
    return sum({1 << bounded(each, f"A {what}", range(count)) for each in chosen})


@macro
def dpp(
    value: Any,
    pattern: str,
    amount: Any = None,
    *,
    old: Any = None,
    rows: Any = None,
    banks: Any = None,
    bound_control: bool = False,
) -> Any:
    """The `value` of the lane that `pattern` picks, as in dpp(x, "row_shr", 1).

    Lanes outside `rows` or `banks` get `old`, which by default is their own value. So does a lane
    whose source is lacking or takes no part, but with `bound_control` that one gets 0.
    """
    require("amdgpu", "amdgpu.dpp")
    if not isinstance(pattern, str) or pattern not in _PATTERNS:
        raise CompileError(f"The pattern of dpp is one of {', '.join(map(repr, _PATTERNS))}.")
    chosen = _PATTERNS[pattern]
    require(chosen.feature, f"amdgpu.dpp with {pattern}")
    return _moved(
        amdgpu.DPP,
        *((value, value) if old is None else _alike(old, value)),
        control=chosen.control + _amount(pattern, amount),
        row_mask=chosen.rows & _mask(rows, "row", current().target.warp_size // 16),
        bank_mask=_mask(banks, "bank", 4),
        bound_control=bool(constant_int(bound_control, "bound_control=")),
    )


@macro
def swizzle(value: Any, *, and_mask: int = 31, or_mask: int = 0, xor_mask: int = 0) -> Any:
    """The `value` of (lane & and_mask | or_mask) ^ xor_mask, within each 32 lanes.

    It is 0 if that lane takes no part.
    """
    require("amdgpu", "amdgpu.swizzle")
    given = and_mask, or_mask, xor_mask
    masks = tuple(bounded(mask, "A mask of swizzle", range(32)) for mask in given)
    return _moved(amdgpu.SWIZZLE, value, masks=masks)


@macro
def read_first_lane(value: Any) -> Any:
    """The `value` of the first lane that takes part, in a scalar register."""
    require("amdgpu", "amdgpu.read_first_lane")
    return _moved(amdgpu.READ_FIRST_LANE, value)
