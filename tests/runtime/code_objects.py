"""Reads what an AMD code object says about its kernels: MessagePack, in a note of the ELF file."""

import ctypes
import io
import struct

_NOTE_SECTION, _METADATA_NOTE, _AMDGPU = 7, 32, 224


def _section_table(header):
    assert header[:4] == b"\x7fELF" and struct.unpack_from("<HH", header, 16) == (3, _AMDGPU)
    first, size, count = struct.unpack_from("<Q10xHH", header, 40)
    return range(first, first + size * count, size)


def read_code_object(address):
    """HIP is told no size, and finds it in the header too."""
    return ctypes.string_at(address, _section_table(ctypes.string_at(address, 64)).stop)


def _unpack(stream):
    def number(size):
        return int.from_bytes(stream.read(size), "big")

    tag = number(1)
    if tag < 0x80:
        return tag
    if tag in (0xC2, 0xC3):
        return tag == 0xC3
    if 0xCC <= tag <= 0xCF:
        return number(1 << (tag - 0xCC))
    if tag < 0x90 or tag == 0xDE:
        return {_unpack(stream): _unpack(stream) for _ in range(_length(tag, 15, number))}
    if tag < 0xA0 or tag == 0xDC:
        return [_unpack(stream) for _ in range(_length(tag, 15, number))]
    assert tag < 0xC0 or tag in (0xD9, 0xDA), hex(tag)
    return stream.read(_length(tag, 31, number)).decode()


def _length(tag, mask, number):
    return tag & mask if tag < 0xC0 else number(1 if tag == 0xD9 else 2)


def kernels_of(code):
    """The metadata of each kernel, by name."""
    for section in _section_table(code):
        kind, start = struct.unpack_from("<4xI16xQ", code, section)
        if kind == _NOTE_SECTION and struct.unpack_from("<8xI", code, start) == (_METADATA_NOTE,):
            assert code[start + 12 : start + 19] == b"AMDGPU\0"
            metadata = _unpack(io.BytesIO(code[start + 20 :]))
            return {each[".name"]: each for each in metadata["amdhsa.kernels"]}
    raise AssertionError("There is no note with metadata.")
