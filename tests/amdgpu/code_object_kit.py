"""Reads the metadata of a code object as a loader does: an ELF note that holds MessagePack."""

import io
import struct

from lanewise.targets import amd

CHIPS = list(amd.CHIPS)
_NOTE_SEGMENT, _METADATA_NOTE = 4, 32
_COUNTED = {0xD9: ("text", 1), 0xDA: ("text", 2), 0xDC: ("list", 2), 0xDE: ("map", 2)}


def _unpack(stream):
    (tag,) = stream.read(1)
    if tag < 0x80:
        return tag
    if tag in (0xC2, 0xC3):
        return tag == 0xC3
    if 0xCC <= tag <= 0xCF:
        return int.from_bytes(stream.read(1 << tag - 0xCC))
    if tag < 0xA0:
        sort, count = "map" if tag < 0x90 else "list", tag & 15
    elif tag < 0xC0:
        sort, count = "text", tag & 31
    else:
        sort, count = _COUNTED[tag][0], int.from_bytes(stream.read(_COUNTED[tag][1]))
    if sort == "text":
        return stream.read(count).decode()
    items = [_unpack(stream) for _ in range(count * (2 if sort == "map" else 1))]
    return items if sort == "list" else dict(zip(items[::2], items[1::2], strict=True))


def metadata(binary):
    table, size, count = struct.unpack_from("<Q14xHH", binary, 32)
    segments = [struct.unpack_from("<I4xQ", binary, table + k * size) for k in range(count)]
    (start,) = (offset for kind, offset in segments if kind == _NOTE_SEGMENT)
    assert struct.unpack_from("<I4xI8s", binary, start) == (7, _METADATA_NOTE, b"AMDGPU\0\0")
    return _unpack(io.BytesIO(binary[start + 20 :]))


def kernel_metadata(compiled):
    (kernel,) = metadata(compiled.binary)["amdhsa.kernels"]
    return kernel
