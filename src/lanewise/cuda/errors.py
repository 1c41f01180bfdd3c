"""numba's names for errors and warnings."""

from lanewise.diagnostics import CompileError, KernelError, LanewiseError

NumbaError = LanewiseError
TypingError = UnsupportedError = LoweringError = CompileError
KernelRuntimeError = KernelError


class NumbaWarning(Warning):
    """Most of these are never given. They are here for the filters that programs set."""


class NumbaPerformanceWarning(NumbaWarning):
    pass


class NumbaDeprecationWarning(NumbaWarning, DeprecationWarning):
    pass
