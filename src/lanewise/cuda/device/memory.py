"""Arrays in shared, local and constant memory."""

from __future__ import annotations

from typing import Any

from lanewise.frontend.context import macro
from lanewise.language import threads


class shared:
    """Memory that the threads of a block share."""

    @staticmethod
    @macro
    def array(shape: Any, dtype: Any, alignment: int | None = None) -> Any:
        """An array of constant shape. With shape 0, it is the bytes that the launch asks for."""
        if shape == 0:
            return threads.dynamic_shared(dtype)
        return threads.shared(shape, dtype)


class local:
    """Memory that only one thread sees."""

    @staticmethod
    @macro
    def array(shape: Any, dtype: Any, alignment: int | None = None) -> Any:
        """An array of constant shape, which starts with arbitrary contents."""
        return threads.local(shape, dtype)
