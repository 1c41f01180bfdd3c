"""Trains a network of 64, 128, 64 and 10 units with NumPy, on scikit-learn's digits.

The data is the test set of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak
(UCI Machine Learning Repository): 1,797 images of 8 x 8 pixels.
"""

import itertools

import numpy as np
from sklearn.datasets import load_digits
from threadpoolctl import threadpool_limits

WIDTHS = 64, 128, 64, 10
EPOCHS, BATCH, HELD_OUT = 100, 100, 197

# The data set's writers seldom or never use these forms. A model drew them, and they are no part
# of the data set.
OTHER_DIGITS, OTHER_COPIES = [4, 4, 4, 1, 1, 7], 12
OTHER_FORMS = """
.+#..#+. .+#...+. ..#+.#+. ...+#... ...##... .+####+.
.+#..#+. .+#..#+. .+#..#+. ..###... ..+##... .+#++##.
.+#..#+. .+#..#+. .#+.+#+. .++##... ...##... .....#+.
.+####+. .+#++#+. .######. ...##... ...##... ....+#..
..+++#+. .+####+. ..++##+. ...##... ...##... ....##..
.....#+. .....#+. ....##.. ...##... ...##... ....#+..
.....#+. .....#+. ....##.. ..+##+.. ..+##+.. ...+#...
.....#+. .....#+. ....#+.. .+####+. ..####.. ...+#...
"""


def other_forms():
    ink = [".+#".index(mark) / 2 for mark in "".join(OTHER_FORMS.split())]
    return np.array(ink, np.float32).reshape(8, -1, 8).transpose(1, 0, 2)


def distorted(images, random):
    """Each image slanted, turned, bent and moved, with a thicker or thinner pen."""
    count = len(images)
    centres = np.arange(16, dtype=np.float32) / 2 - 3.75
    y, x = (each.ravel() for each in np.meshgrid(centres, centres, indexing="ij"))

    def spread(low, high):
        return random.uniform(low, high, (count, 1)).astype(np.float32)

    rows = y * spread(0.92, 1.08) + x * spread(-0.2, 0.2) + spread(-0.4, 0.4)
    columns = x * spread(0.8, 1.3) + y * spread(-0.3, 0.3) + spread(-0.6, 0.6)
    rows += (1 - y * y / 16) * spread(-1, 1)
    rows, columns = (np.clip(each + 4.5, 0, 8.999) for each in (rows, columns))
    down, across = rows - np.floor(rows), columns - np.floor(columns)
    padded = np.pad(images, ((0, 0), (1, 1), (1, 1))).ravel()
    corner = 100 * np.arange(count)[:, None] + 10 * rows.astype(int) + columns.astype(int)
    upper, lower = (
        padded[at] + across * (padded[at + 1] - padded[at]) for at in (corner, corner + 10)
    )
    ink = np.clip(3 * (upper + down * (lower - upper) - spread(0.25, 0.6)) + 0.5, 0, 1)
    ink = ink.reshape(count, 8, 2, 8, 2)
    ink = ink[:, :, 0] + ink[:, :, 1]
    return (ink[..., 0] + ink[..., 1]).reshape(count, 64) / 4


def activations(weights, biases, pixels):
    """The input of each layer, and then the scores."""
    found = [pixels]
    for weight, bias in zip(weights, biases, strict=True):
        scores = found[-1] @ weight + bias
        found.append(scores if weight is weights[-1] else np.maximum(scores, 0))
    return found


def gradients(weights, biases, pixels, labels):
    *inputs, scores = activations(weights, biases, pixels)
    error = np.exp(scores - scores.max(axis=1, keepdims=True))
    # Labels that are a little unsure keep it from being certain about scribbles.
    error = error / error.sum(axis=1, keepdims=True) - 0.003
    error[np.arange(len(labels)), labels] -= 0.97
    of_weights, of_biases = [], []
    for weight, given in zip(weights[::-1], inputs[::-1], strict=True):
        of_weights.insert(0, given.T @ error)
        of_biases.insert(0, error.sum(axis=0))
        error = error @ weight.T * (given > 0)
    return [*of_weights, *of_biases]


@threadpool_limits.wrap(limits=1)  # Products this small are slower on several threads.
def train():
    """The weights and biases by name. The optimiser is Adam."""
    random, digits = np.random.default_rng(0), load_digits()
    images = (digits.images / 16).astype(np.float32)
    held_out, used = np.split(random.permutation(len(images)), [HELD_OUT])
    used = np.append(used, len(images) + np.arange(len(OTHER_DIGITS)).repeat(OTHER_COPIES))
    images, truth = np.concatenate([images, other_forms()]), np.append(digits.target, OTHER_DIGITS)
    shapes = list(itertools.pairwise(WIDTHS))
    weights = [random.normal(0, (2 / n) ** 0.5, (n, m)).astype(np.float32) for n, m in shapes]
    biases = [np.zeros(m, np.float32) for _, m in shapes]
    moments = [(each, np.zeros_like(each), np.zeros_like(each)) for each in (*weights, *biases)]
    for epoch in range(EPOCHS):
        order, rate = random.permutation(used), 0.004 * (1 - epoch / EPOCHS)
        pixels, labels = distorted(images[order], random), truth[order]
        for batch in (slice(at, at + BATCH) for at in range(0, len(order), BATCH)):
            slopes = gradients(weights, biases, pixels[batch], labels[batch])
            for (value, mean, square), slope in zip(moments, slopes, strict=True):
                mean += 0.1 * (slope - mean)
                square += 0.01 * (slope * slope - square)
                value -= rate * mean / (np.sqrt(square) + 1e-6)
    guesses = activations(weights, biases, images[held_out].reshape(-1, 64))[-1].argmax(axis=1)
    print(f"It gets {(guesses == truth[held_out]).sum()} of {HELD_OUT} unseen images right.")
    named = {f"weight{layer}": each for layer, each in enumerate(weights)}
    return named | {f"bias{layer}": each for layer, each in enumerate(biases)}
