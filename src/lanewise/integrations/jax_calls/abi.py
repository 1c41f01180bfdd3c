"""The structures of XLA's `xla/ffi/api/c_api.h`, as 64-bit words.

Each field has the name that it has there. The fields of a nested structure are joined to its name
with two underscores. An enum or an int32 is the low half of its word.
"""

from __future__ import annotations

from typing import Any, NamedTuple

API_MAJOR = 0
METADATA_EXTENSION = 1
INTERNAL_ERROR = 13


class CallFrame(NamedTuple):
    struct_size: Any
    extension_start: Any
    api: Any
    ctx: Any
    stage: Any
    args__struct_size: Any
    args__extension_start: Any
    args__size: Any
    args__types: Any
    args__args: Any
    rets__struct_size: Any
    rets__extension_start: Any
    rets__size: Any
    rets__types: Any
    rets__rets: Any
    attrs__struct_size: Any
    attrs__extension_start: Any
    attrs__size: Any
    attrs__types: Any
    attrs__names: Any
    attrs__attrs: Any


class Buffer(NamedTuple):
    struct_size: Any
    extension_start: Any
    dtype: Any
    data: Any


class Scalar(NamedTuple):
    dtype: Any
    value: Any


class MetadataExtension(NamedTuple):
    extension_base__struct_size: Any
    extension_base__type: Any
    extension_base__next: Any
    metadata: Any


class Metadata(NamedTuple):
    struct_size: Any
    api_version__struct_size: Any
    api_version__extension_start: Any
    api_version__major_version: Any  # The minor version is its high half.
    traits: Any


class ErrorCreateArgs(NamedTuple):
    struct_size: Any
    extension_start: Any
    message: Any
    errc: Any


class StreamGetArgs(NamedTuple):
    struct_size: Any
    extension_start: Any
    ctx: Any
    stream: Any


class DeviceOrdinalGetArgs(NamedTuple):
    struct_size: Any
    extension_start: Any
    ctx: Any
    device_ordinal: Any


class Api(NamedTuple):
    """Only the functions that we call have XLA's names: it renames others between versions."""

    struct_size: Any
    extension_start: Any
    api_version__struct_size: Any
    api_version__extension_start: Any
    api_version__major_version: Any
    internal_api: Any
    XLA_FFI_Error_Create: Any
    unused_1: Any
    unused_2: Any
    unused_3: Any
    XLA_FFI_Stream_Get: Any
