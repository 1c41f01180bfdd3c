"""HIP's library. Nothing else is needed to load a code object and launch it."""

from __future__ import annotations

import ctypes
import re
from typing import Any

from lanewise.backends.amd import hip_library
from lanewise.backends.gpu.drivers import Driver, Functions
from lanewise.backends.protocols import Gpu
from lanewise.diagnostics import LaunchError
from lanewise.targets.amd import CHIPS

NO_DEVICE, INVALID_DEVICE = 100, 101  # Either is how some release says that there is no GPU.
PROPERTIES_BYTES = 1 << 14  # Ten times what hipDeviceProp_t has had so far.
_MAJOR = 10_000_000  # A release's first number counts so much in its version.
_OLDEST_RELEASE = 5  # The attributes of a device had other numbers before.
# As in "gfx942:sramecc+:xnack-". Our code objects load whichever way those features are set.
_CHIP = re.compile(rb"(gfx[0-9a-z-]+)[:\0]")


class HipDriver(Driver):
    kind, maker = "hip", "AMD"
    no_context = -1  # HIP has a current device in place of a context, and every thread has one.
    coherent_memory = 0x40000000
    functions = Functions(
        count_devices="hipGetDeviceCount",
        device_handle="hipDeviceGet",
        device_name="hipDeviceGetName",
        device_attribute="hipDeviceGetAttribute",
        pointer_attribute="hipPointerGetAttribute",
        get_context="hipGetDevice",
        set_context="hipSetDevice",
        get_limit="hipDeviceGetLimit",
        set_limit="hipDeviceSetLimit",
        synchronize="hipDeviceSynchronize",
        unload_module="hipModuleUnload",
        find_function="hipModuleGetFunction",
        function_attribute="hipFuncGetAttribute",
        occupancy="hipModuleOccupancyMaxActiveBlocksPerMultiprocessor",
        launch="hipModuleLaunchKernel",
        allocate="hipMalloc",
        free="hipFree",
        allocate_on_host="hipHostMalloc",
        map_to_device="hipHostGetDevicePointer",
        copy_in="hipMemcpyHtoDAsync",
        copy_out="hipMemcpyDtoHAsync",
        copy_within="hipMemcpyDtoDAsync",
        create_stream="hipStreamCreateWithFlags",
        wait_for_stream="hipStreamSynchronize",
        is_capturing="hipStreamIsCapturing",
        exchange_capture_mode="hipThreadExchangeStreamCaptureMode",
        begin_capture="hipStreamBeginCapture",
        end_capture="hipStreamEndCapture",
        instantiate_graph="hipGraphInstantiateWithFlags",
        launch_graph="hipGraphLaunch",
        destroy_graph="hipGraphDestroy",
        destroy_instance="hipGraphExecDestroy",
        create_event="hipEventCreateWithFlags",
        record_event="hipEventRecord",
        query_event="hipEventQuery",
        wait_for_event="hipStreamWaitEvent",
        time_events="hipEventElapsedTime",
        destroy_event="hipEventDestroy",
        synchronize_event="hipEventSynchronize",
        destroy_stream="hipStreamDestroy",
        add_callback="hipStreamAddCallback",
        device_uuid="hipDeviceGetUuid",
        memory_info="hipMemGetInfo",
        free_on_host="hipHostFree",
        allocate_managed="hipMallocManaged",
        pin="hipHostRegister",
        unpin="hipHostUnregister",
        fill="hipMemsetD8Async",
        allocation_range="hipMemGetAddressRange",
        export_memory="hipIpcGetMemHandle",
        import_memory="hipIpcOpenMemHandle",
        close_import="hipIpcCloseMemHandle",
        start_profiler="hipProfilerStart",
        stop_profiler="hipProfilerStop",
    )

    def may_have_devices(self) -> bool:
        return hip_library.could_reach_a_gpu()

    def _start(self) -> ctypes.CDLL:
        elsewhere = 'Or run on "cpu" or "sim:gfx942". lanewise.compile() needs no GPU.'
        if (library := hip_library.load()) is None:
            raise LaunchError(
                "There is no HIP library here: libamdhip64 was not found.",
                f"Install ROCm or a build of torch for it, or set ROCM_PATH. {elsewhere}",
            )
        count, version = ctypes.c_int(), ctypes.c_int()
        code = (
            library.hipInit(0)
            or library.hipGetDeviceCount(ctypes.byref(count))
            or library.hipRuntimeGetVersion(ctypes.byref(version))
        )
        check = f"Check that rocminfo lists the GPU for this user. {elsewhere}"
        if code not in (0, NO_DEVICE, INVALID_DEVICE):
            raise LaunchError(f"HIP did not start: {self._describe(library, code)}.", check)
        if code or not count.value:
            raise LaunchError("There is no AMD GPU here: HIP found no device.", check)
        if version.value < _OLDEST_RELEASE * _MAJOR:
            raise LaunchError(f"This HIP is older than ROCm {_OLDEST_RELEASE}.", "Update ROCm.")
        return library

    def _describe(self, library: ctypes.CDLL, code: int) -> str:
        library.hipGetErrorName.restype = library.hipGetErrorString.restype = ctypes.c_char_p
        name, text = library.hipGetErrorName(code), library.hipGetErrorString(code)
        return str(name.decode() if text == name else f"{text.decode()} ({name.decode()})")

    def status(self, name: str, *arguments: Any) -> int:
        if code := super().status(name, *arguments):
            # HIP remembers the failure, and torch would take it for that of its own next launch.
            self.library().hipGetLastError()
        return code

    def has(self, name: str) -> bool:
        """Whether this release has a function."""
        return hasattr(self.library(), name)

    def chip(self, ordinal: int) -> str:
        """The name of a device's chip, such as "gfx942".

        No attribute gives it, and its offset among the properties differs between releases. So
        it is searched for.
        """
        newer = "hipGetDevicePropertiesR0600"
        properties = ctypes.create_string_buffer(PROPERTIES_BYTES)
        self.call(newer if self.has(newer) else "hipGetDeviceProperties", properties, ordinal)
        found = _CHIP.search(properties.raw)
        return found[1].decode() if found else "a chip that HIP does not name"

    def open(self, ordinal: int) -> Gpu:
        from lanewise.backends.amd.device import HipDevice

        return HipDevice(self, ordinal)

    def current_ordinal(self) -> int:
        return self.fetch(self.functions.get_context)

    def ordinals_in_use(self) -> list[int]:
        # HIP starts all devices at once. One that we do not know is often the processor's own.
        if not hip_library.has_been_started():
            return []
        current = self.current_ordinal()
        return [each for each in range(self.count()) if each == current or self.chip(each) in CHIPS]


DRIVER = HipDriver()
