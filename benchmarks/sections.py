"""The sections of the benchmark. Each is a module whose `measure` yields rows of the table."""

import importlib
import os
import sys
import tempfile

# Whether each needs a GPU.
SECTIONS = {
    "launch": True,
    "first_result": True,
    "cubin": False,
    "gpu_kernels": True,
    "merging": True,
    "linking": True,
    "gemm": True,
    "tile_matmul": True,
    "attention": True,
    "bandwidth": True,
    "tile_compile": True,
    "numba_programs": True,
    "numba_simulator": False,
    "amd_code": False,
    "fusion": True,
    "fused_calls": True,
    "models": True,
    "fused_cpu": False,
    "cpu_kernels": False,
    "wasm": False,
    "simulator": False,
    "scaling": False,
    "memory": False,
    "leaks": False,
    "survey": False,
}


def run(name, required, options):
    """Print the rows of a section as they are measured. It starts with an empty disk cache."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["LANEWISE_CACHE_DIR"] = cache
        os.environ["CUDA_CACHE_DISABLE"] = "1"
        os.environ["NUMBA_CUDA_LOW_OCCUPANCY_WARNINGS"] = "0"
        os.environ.pop("LANEWISE_PLACE", None)
        import lanewise as lw

        if SECTIONS[name] and "cuda" not in lw.available_places():
            print(f"The section {name} needs an NVIDIA GPU, and did not run.", file=sys.stderr)
            sys.exit(1 if required else 0)
        module = "survey.section" if name == "survey" else name
        for row in importlib.import_module(f"benchmarks.{module}").measure(**options):
            print(row, flush=True)
