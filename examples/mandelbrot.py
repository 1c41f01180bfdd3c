"""The Mandelbrot set, saved as mandelbrot.png or under the name given on the command line.

Each thread follows one point until it escapes. Loops of different lengths and complex numbers
work as they do in Python, on a GPU and on the CPU alike.
"""

import struct
import sys
import zlib
from pathlib import Path

import numpy as np

import lanewise as lw
from lanewise import gpu

BLOCK = (32, 8)


@lw.kernel
def escape(counts, left, top, spacing, limit):
    x, y = gpu.global_id(0), gpu.global_id(1)
    if y < counts.shape[0] and x < counts.shape[1]:
        z = c = np.complex64(complex(left + x * spacing, top - y * spacing))
        count = 0
        while count < limit and z.real * z.real + z.imag * z.imag <= 4:
            z = z * z + c
            count += 1
        counts[y, x] = count


def geometry(height, width):
    return (lw.cdiv(width, BLOCK[0]), lw.cdiv(height, BLOCK[1])), BLOCK


def view(height, width):
    """The left edge, the top edge and the spacing of pixels that show the whole set."""
    spacing = 3.2 / width
    return -2.3, spacing * height / 2, spacing


def escape_counts(height, width, limit, place):
    counts = np.empty((height, width), np.int32)
    grid, block = geometry(height, width)
    escape.on(place)[grid, block](counts, *view(height, width), limit)
    return counts


def colour(counts, limit):
    """Dark blue far from the set, through orange to white at its edge, and black within it."""
    shade = np.log1p(counts) / np.log1p(limit)
    palette = np.array([(0, 4, 30), (20, 70, 160), (250, 160, 40), (255, 255, 255)])
    channels = [np.interp(shade, (0, 0.4, 0.7, 1), levels) for levels in palette.T]
    return (np.dstack(channels) * (counts < limit)[..., None]).astype(np.uint8)


def encode_png(pixels):
    def chunk(kind, data):
        body = kind + data
        return struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))

    height, width, _ = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)  # 8 bits each of R, G and B.
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))  # 0 means no filter.
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


if __name__ == "__main__":
    place, limit = lw.available_places()[0], 256
    path = Path(sys.argv[1] if len(sys.argv) > 1 else "mandelbrot.png")
    path.write_bytes(encode_png(colour(escape_counts(1200, 1600, limit, place), limit)))
    print(f"Drew {path} on {place}.")
