"""Those of numba's settings that programs read or that have an effect. Others may be set freely."""

import os

# Folders in which linked source finds its headers, joined by colons.
CUDA_NVRTC_EXTRA_SEARCH_PATHS = os.environ.get("NUMBA_CUDA_NVRTC_EXTRA_SEARCH_PATHS", "")
CUDA_LOW_OCCUPANCY_WARNINGS = os.environ.get("NUMBA_CUDA_LOW_OCCUPANCY_WARNINGS") != "0"
# Whether as_cuda_array waits for the stream that an array names.
CUDA_ARRAY_INTERFACE_SYNC = os.environ.get("NUMBA_CUDA_ARRAY_INTERFACE_SYNC") != "0"
DISABLE_CUDA = os.environ.get("NUMBA_DISABLE_CUDA", "0") not in ("", "0")
CUDA_DEFAULT_PTX_CC = 7, 5
ENABLE_CUDASIM = False
