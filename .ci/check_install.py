"""Runs the README's examples with the Lanewise that is installed, from outside the checkout."""

import contextlib
import io
import os
import re
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import lanewise

CHECKOUT = Path(__file__).resolve().parents[1]
SOURCE, INSTALLED = CHECKOUT / "src" / "lanewise", Path(lanewise.__file__).resolve().parent

assert INSTALLED != SOURCE, "Lanewise was imported from the checkout."
files = (each for each in SOURCE.rglob("*") if each.is_file() and "__pycache__" not in each.parts)
missing = [each for each in files if not (INSTALLED / each.relative_to(SOURCE)).exists()]
assert not missing, f"These were not installed: {missing}"

# The blocks after these need packages that Lanewise does not require.
blocks = re.findall(r"```python\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)[:3]
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    os.environ["LANEWISE_CACHE_DIR"] = folder
    Path("readme.py").write_text("\n".join(blocks))
    with contextlib.redirect_stdout(io.StringIO()):
        results = runpy.run_path("readme.py")
    assert (results["c"] == 80).all() and (results["y"] == 81).all()
    for command in (
        [sys.executable, CHECKOUT / "examples" / "mandelbrot.py"],
        [Path(sys.executable).with_name("lanewise"), "targets"],
    ):
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    assert Path("mandelbrot.png").exists()
    os.chdir(CHECKOUT)
print(f"The README's examples ran with {INSTALLED}.")
