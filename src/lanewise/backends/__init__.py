"""One package for each family of targets. It is imported when a target first needs it."""

import importlib

from lanewise.backends.protocols import Backend
from lanewise.targets import Target


def backend_for(target: Target) -> Backend:
    backend: Backend = importlib.import_module(f"{__name__}.{target.backend}.backend").BACKEND
    return backend
