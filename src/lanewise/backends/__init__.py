"""One package for each family of targets. It is imported when a target first needs it."""

from lanewise.backends.protocols import Backend
from lanewise.diagnostics import CompileError
from lanewise.targets import Target
from lanewise.targets.plugins import resolve
from lanewise.targets.table import plugin_of


def backend_for(target: Target) -> Backend:
    reference = plugin_of(target).backend
    try:
        backend: Backend = resolve(reference)
    except Exception as error:
        raise CompileError(
            f"The back end of {target}, {reference}, could not be loaded.",
            f"{type(error).__name__}: {error}",
        ) from error
    return backend
