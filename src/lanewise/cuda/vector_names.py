"""The names of the vector types, which are known before any of the types is made."""

_C_INTEGERS = {"char": 8, "short": 16, "int": 32, "long": 64, "longlong": 64}
_OF_C = {
    **{f"{u}{name}": f"{u}int{bits}" for name, bits in _C_INTEGERS.items() for u in ("", "u")},
    **{"float": "float32", "double": "float64"},
}
# For each name, the type of a component and how many there are.
VECTORS = {
    f"{stem}{count}": (base, count)
    for c_name, base in _OF_C.items()
    for stem in (c_name, f"{base}x")
    for count in (1, 2, 3, 4)
}
