"""Trains the network, and builds its page: python build_digits.py [FOLDER]. Needs scikit-learn."""

import os
from pathlib import Path

import numpy as np
from digits.training import train
from pages import build, output_folder

if __name__ == "__main__":
    source = Path(__file__).absolute().with_name("digits")
    output = output_folder(source)
    np.savez(weights := output / "weights.npz", **train())
    os.environ["DIGITS_WEIGHTS"] = str(weights)
    build(source, output, "network.py:rasterize,classify", "--like", "pixels=float32[8, 8]")
