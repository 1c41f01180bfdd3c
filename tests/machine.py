"""The real places of this machine, for tests and conftests to ask about."""

import gc
import importlib.util
import shutil

import pytest

import lanewise as lw

PLACES = lw.available_places()
GPUS = PLACES[:-1]
HAS_LLD = bool(importlib.util.find_spec("ziglang") or shutil.which("ld.lld"))


def torch_name(place):
    """A build of torch for ROCm calls its GPUs "cuda" too."""
    return place.replace("hip", "cuda")


def torch_on(gpu_place):
    """Torch, if it was built for that GPU. Otherwise the test is skipped."""
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available() or bool(torch.version.hip) != (gpu_place == "hip"):
        pytest.skip(f"needs a build of torch for {gpu_place}")
    gc.collect()  # An earlier test's graph would ruin a capture if it were destroyed during that.
    return torch
