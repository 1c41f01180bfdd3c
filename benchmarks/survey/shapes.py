"""Draws sizes of every kind. Each function gives those of one family of programs, by letter."""

import math

LAYOUTS = ("transposed", "stepped", "misaligned")
KINDS = ("tiny", "huge", "odd", "skinny", *LAYOUTS)


def _between(random, least, most):
    """Every order of magnitude is as likely."""
    return min(int(math.exp(random.uniform(math.log(least), math.log(most + 1)))), most)


def _fitted(kind, size):
    """Only the odd and the tiny are to be awkward by their sizes."""
    if kind == "odd":
        return size | 1
    unit = 64 if kind == "huge" else 8
    return size if kind == "tiny" or size <= 32 else max(size // unit, 1) * unit


def _sizes(random, kind, **bounds):
    return {letter: _fitted(kind, _between(random, *each)) for letter, each in bounds.items()}


def _shrunk(sizes, letter, product, most):
    """With one size cut until the product of those in `product` is at most `most`."""
    others = math.prod(sizes[each] for each in product if each != letter)
    return sizes | {letter: max(min(sizes[letter], most // others), 1)}


def matrix(random, kind, scale, rows=1 << 30, columns=1 << 30):
    """Rows and columns. `scale` divides the work, for slower machines."""
    if kind == "tiny":
        return _sizes(random, kind, r=(2, 64), c=(2, 64))
    count = _between(random, *((1 << 26, 3 << 25) if kind == "huge" else (1 << 20, 1 << 25)))
    count //= scale
    short = _between(random, *{"skinny": (2, 16), "huge": (256, 8192)}.get(kind, (33, 4096)))
    r, c = random.sample([short, max(count // short, 2)], 2)
    return {"r": _fitted(kind, min(r, rows)), "c": _fitted(kind, min(c, columns))}


def product(random, kind, scale, most_short=2):
    """That of m x k and k x n."""
    bounds = {"tiny": (2, 64), "huge": (2048, 8192), "skinny": (1024, 16384)}.get(kind, (128, 4096))
    if kind != "tiny":
        bounds = tuple(int(each / scale ** (1 / 2)) for each in bounds)
    sizes = dict.fromkeys("mnk", bounds)
    if kind == "skinny":
        short = random.sample("mnk", random.randint(1, most_short))
        if len(short) == 2:
            sizes = dict.fromkeys("mnk", ((1 << 15) // scale, (1 << 20) // scale))
        sizes |= dict.fromkeys(short, (1, 32))
    return _sizes(random, kind, **sizes)


def batch(random, kind, scale):
    """That of b pairs of matrices."""
    bounds = {"tiny": (2, 32), "huge": (256, 1024)}.get(kind, (32, 512))
    sizes = dict.fromkeys("mnk", bounds)
    if kind == "skinny":
        sizes[random.choice("mnk")] = 1, 8
    sizes = _sizes(random, kind, b=(2, 20000) if kind == "tiny" else (16, 512), **sizes)
    return _shrunk(sizes, "b", "bmnk", (1 << 35) // scale**2)


def attention(random, kind, scale):
    """Batch, heads, queries, keys and depth."""
    lengths = {"tiny": (2, 64), "huge": (2048, 4096)}.get(kind, (128, 2048))
    queries, keys = ((1, 8), (1024, 32768)) if kind == "skinny" else (lengths, lengths)
    sizes = _sizes(random, kind, b=(1, 16), h=(4, 32), q=queries, k=keys)
    sizes["d"] = random.choice((40, 72, 80, 96) if kind == "odd" else (32, 64, 128))
    sizes = _shrunk(sizes, "b", "bhkd", (1 << 26) // scale)
    for letter in "bh":  # The reference holds all the scores.
        sizes = _shrunk(sizes, letter, "bhqk", (1 << 27) // scale)
    return sizes


def images(random, kind, scale):
    """Count, channels, height and width; then the filters' count and side."""
    channels = {"tiny": (1, 16), "huge": (128, 512)}.get(kind, (16, 256))
    side = {"tiny": (6, 16), "skinny": (64, 256)}.get(kind, (14, 112))
    count = {"tiny": (1, 4), "huge": (32, 128)}.get(kind, (4, 64))
    sizes = {"n": count, "c": channels, "h": side, "w": side, "o": channels}
    if kind == "skinny":
        sizes[random.choice("co")] = 1, 4
    sizes = _sizes(random, kind, **sizes) | {"f": random.choice((1, 3, 3, 5))}
    for product_ in ("nchw", "nohw"):
        sizes = _shrunk(sizes, "n", product_, (1 << 25) // scale)
    return sizes
