"""From the strokes of a drawing to the chance of each digit. The weights are baked in."""

import os

import numpy as np

import lanewise as lw
from lanewise import gpu

with np.load(os.environ["DIGITS_WEIGHTS"]) as saved:
    LAYERS = [(saved[f"weight{layer}"], saved[f"bias{layer}"]) for layer in range(3)]

PEN_RADIUS = 3.0


@lw.kernel
def rasterize(segments: lw.Array[lw.float32, 2], pixels: lw.Array[lw.float32, 2]):
    """As in the data set, each pixel is the share of ink in 4 x 4 points of a 32 x 32 bitmap.

    A segment is x and y of one end, and then of the other.
    """
    row, column = gpu.global_id(0), gpu.global_id(1)
    ink = 0
    for point in range(16):
        x, y = lw.float32(4 * column + point % 4 + 0.5), lw.float32(4 * row + point // 4 + 0.5)
        nearest = lw.float32(np.inf)
        for k in range(len(segments)):
            px, py = x - segments[k, 0], y - segments[k, 1]
            dx, dy = segments[k, 2] - segments[k, 0], segments[k, 3] - segments[k, 1]
            along = min(max((px * dx + py * dy) / (dx * dx + dy * dy + 1e-9), 0), 1)
            nearest = min(nearest, (px - along * dx) ** 2 + (py - along * dy) ** 2)
        ink += nearest < PEN_RADIUS**2
    pixels[row, column] = ink / 16


@lw.fuse
def classify(pixels):
    """The chance of each digit."""
    x = pixels.reshape(1, 64)
    for weight, bias in LAYERS[:-1]:
        x = np.maximum(x @ weight + bias, 0)
    weight, bias = LAYERS[-1]
    scores = (x @ weight + bias)[0]
    odds = np.exp(scores - scores.max())
    return odds / odds.sum()
