"""The part of `lanewise.cuda` that runs on the host: devices, arrays, streams and events."""

_NAMES_OF_MODULES = {
    "host.contexts": "current_context defer_cleanup profile_start profile_stop profiling "
    "require_context synchronize",
    "host.creation": "device_array device_array_like to_device",
    "host.devices": "cuda_error is_available",
    "host.errors": "CudaSupportError NoGpuWarning",
    "host.host_arrays": "managed_array managed_array_like mapped mapped_array mapped_array_like "
    "pinned pinned_array pinned_array_like",
    "host.interfaces": "as_cuda_array from_cuda_array_interface is_cuda_array",
    "host.memory": "MemoryInfo MemoryPointer",
    "host.queries": "close detect get_current_device gpus is_bfloat16_supported "
    "is_float16_supported is_fp8_supported list_devices select_device",
    "host.sharing": "open_ipc_array",
    "host.streams": "default_stream event event_elapsed_time external_stream "
    "legacy_default_stream per_thread_default_stream stream",
    "host.versions": "is_supported_version",
    "cudadrv": "cudadrv devicearray devices driver runtime",
}
# Each public name, and the module of `lanewise.cuda` that has it.
NAMES = {name: module for module, names in _NAMES_OF_MODULES.items() for name in names.split()}
