"""One NVIDIA GPU, in the primary context that torch, CuPy and JAX use too."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import Any

from lanewise.backends.gpu.device import GpuDevice
from lanewise.backends.gpu.drivers import Driver, DriverError
from lanewise.backends.nvidia import launch_config, tensor_maps
from lanewise.backends.nvidia.ptx_settings import Settings
from lanewise.backends.protocols import Loaded, Program
from lanewise.diagnostics import CompileError, LaunchError
from lanewise.dialects.nvgpu import TensorMapParameter
from lanewise.targets import nvidia, target

# The numbers of cuda.h.
_PROCESSORS, _COMPUTE_MAJOR, _COMPUTE_MINOR, _SHARED_OPT_IN = 16, 75, 76, 97
_MAX_DYNAMIC_SHARED = 8
_ERROR_LOG, _ERROR_LOG_SIZE, _OPTIMIZATION_LEVEL, _GENERATE_LINE_INFO = 5, 6, 7, 13
_UNSUPPORTED_PTX = 222


class CudaDevice(GpuDevice):
    def __init__(self, driver: Driver, ordinal: int) -> None:
        super().__init__(driver, ordinal, _PROCESSORS)
        major, minor, self.shared_bytes = map(
            self._attribute, (_COMPUTE_MAJOR, _COMPUTE_MINOR, _SHARED_OPT_IN)
        )
        if (name := nvidia.best_for_device(10 * major + minor)) is None:
            raise LaunchError(
                f"{self.name} is sm_{major}{minor}, and Lanewise needs sm_75 or later."
            )
        self.target = target(name)
        self._context = self._fetch("cuDevicePrimaryCtxRetain", self._handle)
        self._plans: dict[tuple[object, ...], Any] = {}  # For the tensor maps of Python's launches.
        self._spare = 0

    def _load_module(self, code: bytes) -> int:
        log = ctypes.create_string_buffer(1 << 14)
        given = {_ERROR_LOG: ctypes.addressof(log), _ERROR_LOG_SIZE: len(log)}
        level, lineinfo = Settings.of(code)
        given |= {} if level is None else {_OPTIMIZATION_LEVEL: level}
        given |= {_GENERATE_LINE_INFO: 1} if lineinfo else {}
        options = (ctypes.c_int * len(given))(*given)
        values = (ctypes.c_uint64 * len(given))(*given.values())
        try:
            return self._fetch("cuModuleLoadDataEx", code, len(given), options, values)
        except MemoryError:
            raise
        except DriverError as error:
            from lanewise.backends.nvidia.assemblers import quote_lines

            details = quote_lines(log.value.decode(errors="replace"), code)
            remedy = "Update the NVIDIA driver." if error.code == _UNSUPPORTED_PTX else ""
            raise CompileError(f"{error.message}\n{details}".strip(), remedy) from None

    def _prepare(self, function: int, program: Program, static_shared: int) -> None:
        most = self.shared_bytes - static_shared
        self._call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED, most)
        if tensor_maps.among(program.parameters) and not self._spare:
            self._spare = self._zeros(tensor_maps.SPARE_BYTES)

    def _launch(self, kernel: Loaded, words: list[int], stream: int) -> None:
        if maps := tensor_maps.among(kernel.program.parameters):
            self._fill_maps(maps, words)
        sizes, shared, pointers = self._arguments(kernel, words)
        if attributes := launch_config.attributes_of(kernel.program):
            config = launch_config.config(sizes, shared, stream, attributes)
            self._call("cuLaunchKernelEx", config, kernel.handle, pointers, 0)
        else:
            self._call(self._names.launch, kernel.handle, *sizes, shared, stream, pointers, 0)

    def _fill_maps(self, maps: Sequence[TensorMapParameter], words: list[int]) -> None:
        key = tuple((each.word, each.spec) for each in maps)
        with self._lock:
            if key not in self._plans:
                self._plans[key] = tensor_maps.plans(maps, self._spare)
            tensor_maps.fill(self._plans[key], words)

    def resident_blocks(self, kernel: Loaded, threads: int, shared_bytes: int) -> int:
        if max(cluster := kernel.program.cluster) == 1:
            return super().resident_blocks(kernel, threads, shared_bytes)
        attributes = launch_config.attributes({launch_config.CLUSTER_DIMENSION: cluster})
        sizes = *cluster, *(kernel.program.block or (threads, 1, 1))
        config = launch_config.config(sizes, kernel.shared_bytes + shared_bytes, 0, attributes)
        with self._current():
            clusters = self._fetch("cuOccupancyMaxActiveClusters", kernel.handle, config)
        return math.prod(cluster) * clusters

    def shortcut(self, kernel: Loaded) -> Mapping[str, Any]:
        found = self._plain_shortcut(kernel)
        if attributes := launch_config.attributes_of(kernel.program):
            found["launch"] = self._driver.address_of("cuLaunchKernelEx")
            found["launch_specially"] = launch_config.launch_natively
            found["attributes"], found["attribute_count"] = attributes, len(attributes)
        if maps := tensor_maps.among(kernel.program.parameters):
            found["plans"] = tensor_maps.plans(maps, self._spare)
            found["encode"] = self._driver.address_of("cuTensorMapEncodeTiled")
            found["fill_maps"] = tensor_maps.fill_natively
        return found
