"""`math`, `cmath` and NumPy's scalar functions, written once in the kernel language.

`REAL` and `COMPLEX` map a function's name to the submodule that defines it. Nothing is imported
here, so a kernel pays only for the functions it calls. All float arguments of a call have the same
type: float32 or float64, complex64 or complex128. docs/math.md gives the error bounds.
"""


def _index(**names_by_module: str) -> dict[str, str]:
    return {name: module for module, names in names_by_module.items() for name in names.split()}


REAL = _index(
    elementary="degrees radians heaviside",
    error_function="erf erfc",
    exponential="exp exp2 exp10 expm1",
    gamma_function="gamma lgamma",
    hyperbolic="sinh cosh tanh asinh acosh atanh",
    inverse_trigonometric="asin acos atan atan2",
    log_sums="logaddexp logaddexp2",
    logarithm="log log2 log10 log1p",
    powers="pow cbrt hypot",
    remainders="fmod remainder",
    representation="frexp ldexp modf nextafter spacing ulp",
    trigonometric="sin cos tan sincos",
)
COMPLEX = _index(
    complex_exponential="exp exp2 expm1 sin cos tan sinh cosh tanh",
    complex_inverse="asin acos atan asinh acosh atanh",
    complex_logarithm="absolute angle log log2 log10 log1p sqrt pow",
)
