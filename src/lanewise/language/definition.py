"""The whole language, as the front end takes it."""

from __future__ import annotations

from typing import Any

from lanewise.diagnostics import MissingAttribute
from lanewise.frontend.tracer import Language
from lanewise.frontend.values import DICTS, TIMES, Array, Coded, Number, Tile, describe, type_of
from lanewise.ir.types import TileType
from lanewise.language import (
    arithmetic,
    arrays,
    builtins,
    codes,
    comparisons,
    containers,
    conversions,
    debugging,
    functions,
    records,
    reductions,
    statistics,
    ufuncs,
    whole_arrays,
)
from lanewise.language.registry import (
    ARRAY_ATTRIBUTES,
    DICT_ATTRIBUTES,
    IMPLEMENTATIONS,
    NUMBER_ATTRIBUTES,
    TAKE_TUPLES_OF_TILES,
    TILE_ATTRIBUTES,
    TILE_IMPLEMENTATIONS,
)

# Importing each of these registers its builtins.
MODULES = (
    *(arithmetic, arrays, builtins, comparisons, containers, debugging),
    *(functions, reductions, statistics, ufuncs, whole_arrays),
)


def _attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, (Coded, *TIMES)):
        return codes.attribute(owner, name)
    table = ARRAY_ATTRIBUTES if isinstance(owner, Array) else NUMBER_ATTRIBUTES
    if type(owner) is not Number and type_of(owner) in DICTS:  # Its type may need ml_dtypes.
        table = DICT_ATTRIBUTES
    if isinstance(owner, Tile):
        table = TILE_ATTRIBUTES
    fields = records.fields_of(owner)
    if name in fields and not (owner.shape and name in table):
        return records.taken(records.field(owner, name))
    if name not in table:
        raise MissingAttribute(
            f"In a kernel, {describe(owner)} has no attribute `{name}`.",
            f"It has {', '.join(fields or sorted(table))}.",
        )
    return table[name](owner)


def _for_tiles(callee: Any, items: tuple[Any, ...]) -> Any:
    if id(callee) in TAKE_TUPLES_OF_TILES:
        items += tuple(each for item in items[1:] if type(item) is tuple for each in item)
    return TILE_IMPLEMENTATIONS.get(id(callee), callee) if Tile in map(type, items) else callee


def _as_tile(item: Any, wanted: TileType) -> Tile:
    from lanewise.language.tiles.elementwise import as_tile  # Thread kernels never import it.

    return as_tile(item, wanted.dtype, wanted.shape)


LANGUAGE = Language(
    IMPLEMENTATIONS,
    _attribute,
    conversions.convert,
    conversions.truth,
    containers.iterate,
    TILE_IMPLEMENTATIONS,
    _for_tiles,
    _as_tile,
    codes.encode,
    codes.operate,
)
