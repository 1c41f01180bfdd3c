"""`declare_device`, and the pointers that its functions take."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from lanewise.cuda import conventions, signatures
from lanewise.cuda.linkables import link_items
from lanewise.frontend.context import Macro, current, macro
from lanewise.frontend.values import Array
from lanewise.language import arrays, c_values
from lanewise.language.c_types import layout_of
from lanewise.language.externs import extern
from lanewise.language.threads import local
from lanewise.types import Signature
from lanewise.types.reading import as_signature

_SUCCESSES = 0, -2  # The second says that it returned None.


class ffi:
    """What any cffi.FFI stands for in a kernel. It can be used in its place."""

    NULL = None

    @staticmethod
    @macro
    def from_buffer(array: Array) -> Array:
        """A pointer to the first element of a dense array."""
        arrays.require_array(array)
        by_columns = (
            len(array.shape) > 1 and type(array.strides[0]) is int and array.strides[0] == 1
        )
        flat: Array = arrays.ravel(arrays.transpose(array) if by_columns else array)
        return flat


class DeclaredFunction(Macro):
    """A function of linked code, for kernels to call."""

    def __init__(self, name: str, sig: Signature, abi: str, **options: Any) -> None:
        super().__init__(lambda *arguments: self._call(arguments), name)
        self.__name__, self.sig, self._abi, self._options = name, sig, abi, options
        self._extern: Any = None

    def _linked(self) -> Any:
        """It is made on first use, since numba lets one declare what could never be called."""
        if self._extern is None:
            taken = [each for type_ in self.sig.args for each in conventions.c_parameters(type_)]
            if self._abi == "c":
                self._extern = extern(self.name, self._result(), taken, **self._options)
            else:
                taken.insert(0, conventions.VOID_POINTER)
                self._extern = extern(self.name, np.int32, taken, **self._options)
        return self._extern

    def _result(self) -> Any:
        assert self.sig.return_type is not None
        return conventions.c_result(self.sig.return_type)

    def _call(self, arguments: tuple[Any, ...]) -> Any:
        tracer = current()
        signature = signatures.choose(self.name, [self.sig], arguments)
        pairs = zip(signatures.all_converted(signature, arguments), signature.args, strict=True)
        passed = [each for pair in pairs for each in conventions.parts(*pair)]
        if self._abi == "c":
            return self._linked()(*passed)
        layout = layout_of(self._result() or np.int32)
        words = c_values.word_types(layout, layout.word_size)
        slot = local(len(words), f"uint{8 * layout.word_size}")
        status = self._linked()(slot, *passed)
        succeeded = tracer.language.truth(tracer.call(operator.contains, _SUCCESSES, status))
        tracer.fail_unless(succeeded, RuntimeError, lambda: [f"{self.name} gave status ", status])
        if self._result() is None:
            return None
        stored = [tracer.call(operator.getitem, slot, k).value for k in range(len(words))]
        return c_values.from_words(stored, layout)


def declare_device(
    name: str,
    sig: Any,
    link: Any = None,
    use_cooperative: bool = False,
    abi: str = "numba",
    *,
    requires: Iterable[str] = (),
) -> DeclaredFunction:
    """Declare a device function that linked code defines.

    abi: with "numba" it returns an int, 0 for success, and its value through a first pointer. With
        "c" it is an ordinary C function.
    requires: the features that it needs, beyond those that are inferred from its code.
    """
    if abi not in ("numba", "c"):
        raise NotImplementedError(f"Unsupported ABI: {abi}")
    if (signature := as_signature(sig)).return_type is None:
        raise TypeError("Return type must be provided for device declarations")
    options = {"link": link_items(link), "requires": requires, "cooperative": use_cooperative}
    return DeclaredFunction(name, signature, abi, **options)
