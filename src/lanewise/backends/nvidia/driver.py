"""The CUDA driver's library. Nothing else is needed to load PTX and launch it."""

from __future__ import annotations

import ctypes
import sys
from functools import cache

from lanewise.backends.gpu.drivers import Driver, DriverError, Functions
from lanewise.backends.protocols import Gpu
from lanewise.diagnostics import LaunchError

_NAME = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_NOT_INITIALIZED = 3


@cache
def unstarted() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(_NAME)
    except OSError:
        return None


class CudaDriver(Driver):
    kind, maker, no_context = "cuda", "NVIDIA", 0
    functions = Functions(
        count_devices="cuDeviceGetCount",
        device_handle="cuDeviceGet",
        device_name="cuDeviceGetName",
        device_attribute="cuDeviceGetAttribute",
        pointer_attribute="cuPointerGetAttribute",
        get_context="cuCtxGetCurrent",
        set_context="cuCtxSetCurrent",
        get_limit="cuCtxGetLimit",
        set_limit="cuCtxSetLimit",
        synchronize="cuCtxSynchronize",
        unload_module="cuModuleUnload",
        find_function="cuModuleGetFunction",
        function_attribute="cuFuncGetAttribute",
        occupancy="cuOccupancyMaxActiveBlocksPerMultiprocessor",
        launch="cuLaunchKernel",
        allocate="cuMemAlloc_v2",
        free="cuMemFree_v2",
        allocate_on_host="cuMemHostAlloc",
        map_to_device="cuMemHostGetDevicePointer_v2",
        copy_in="cuMemcpyHtoDAsync_v2",
        copy_out="cuMemcpyDtoHAsync_v2",
        copy_within="cuMemcpyDtoDAsync_v2",
        create_stream="cuStreamCreate",
        wait_for_stream="cuStreamSynchronize",
        is_capturing="cuStreamIsCapturing",
        exchange_capture_mode="cuThreadExchangeStreamCaptureMode",
        begin_capture="cuStreamBeginCapture_v2",
        end_capture="cuStreamEndCapture",
        instantiate_graph="cuGraphInstantiateWithFlags",
        launch_graph="cuGraphLaunch",
        destroy_graph="cuGraphDestroy",
        destroy_instance="cuGraphExecDestroy",
        create_event="cuEventCreate",
        record_event="cuEventRecord",
        query_event="cuEventQuery",
        wait_for_event="cuStreamWaitEvent",
        time_events="cuEventElapsedTime",
        destroy_event="cuEventDestroy_v2",
        synchronize_event="cuEventSynchronize",
        destroy_stream="cuStreamDestroy_v2",
        add_callback="cuStreamAddCallback",
        device_uuid="cuDeviceGetUuid_v2",
        memory_info="cuMemGetInfo_v2",
        free_on_host="cuMemFreeHost",
        allocate_managed="cuMemAllocManaged",
        pin="cuMemHostRegister_v2",
        unpin="cuMemHostUnregister",
        fill="cuMemsetD8Async",
        allocation_range="cuMemGetAddressRange_v2",
        export_memory="cuIpcGetMemHandle",
        import_memory="cuIpcOpenMemHandle_v2",
        close_import="cuIpcCloseMemHandle",
        start_profiler="cuProfilerStart",
        stop_profiler="cuProfilerStop",
    )

    def may_have_devices(self) -> bool:
        return unstarted() is not None

    def _start(self) -> ctypes.CDLL:
        remedy = 'Install the NVIDIA driver, or run on "cpu". lanewise.compile() needs no GPU.'
        if (library := unstarted()) is None:
            raise LaunchError(f"There is no NVIDIA driver here: {_NAME} was not found.", remedy)
        if code := library.cuInit(0):
            if code == _NOT_INITIALIZED:  # It says so when another library used it before a fork.
                raise self._forked()
            problem = self._describe(library, code)
            error = DriverError(f"The NVIDIA driver did not start: {problem}.", remedy)
            error.code = code
            raise error
        return library

    def _describe(self, library: ctypes.CDLL, code: int) -> str:
        name, text = ctypes.c_char_p(), ctypes.c_char_p()
        library.cuGetErrorName(code, ctypes.byref(name))
        library.cuGetErrorString(code, ctypes.byref(text))
        explanation = (text.value or b"unknown error").decode()
        return f"{explanation} ({(name.value or b'').decode() or code})"

    def open(self, ordinal: int) -> Gpu:
        from lanewise.backends.nvidia.device import CudaDevice

        return CudaDevice(self, ordinal)

    def current_ordinal(self) -> int:
        return self.fetch("cuCtxGetDevice") if self.fetch("cuCtxGetCurrent") else 0

    def ordinals_in_use(self) -> list[int]:
        found, count = unstarted(), ctypes.c_int()
        if found is None or found.cuDeviceGetCount(ctypes.byref(count)):
            return []
        return list(filter(self._is_active, range(count.value)))

    def _is_active(self, ordinal: int) -> bool:
        flags, active = ctypes.c_uint(), ctypes.c_int()
        handle = self.fetch("cuDeviceGet", ordinal)
        self.call("cuDevicePrimaryCtxGetState", handle, ctypes.byref(flags), ctypes.byref(active))
        return bool(active.value)


DRIVER = CudaDriver()
