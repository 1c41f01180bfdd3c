"""`lanewise.vectorize` and `lanewise.guvectorize`. As in numba, the default target is the CPU."""

from typing import Any

from lanewise.cuda.ufuncs import decorators


def vectorize(ftylist_or_function: Any = (), target: str = "cpu", **options: Any) -> Any:
    """As `lanewise.cuda.vectorize`, but host arrays go to a GPU only with `target="cuda"`."""
    return decorators.vectorize(ftylist_or_function, target, **options)


def guvectorize(*given: Any, target: str = "cpu", **options: Any) -> Any:
    """As `lanewise.cuda.guvectorize`, but host arrays go to a GPU only with `target="cuda"`."""
    return decorators.guvectorize(*given, target=target, **options)
