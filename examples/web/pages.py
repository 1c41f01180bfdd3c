"""What the two build scripts share."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path


def output_folder(source: Path) -> Path:
    parser = argparse.ArgumentParser(description=f"Build the page in {source.name}/.")
    parser.add_argument("output", nargs="?", type=Path, default=source / "build")
    output = parser.parse_args().output.absolute()
    output.mkdir(parents=True, exist_ok=True)
    return output


def build(source: Path, output: Path, *export_arguments: str) -> None:
    """Export the page's kernels, and copy the rest of it beside them."""
    command = [sys.executable, "-m", "lanewise", "export", *export_arguments]
    if status := subprocess.call([*command, "--target", "wasm", "-o", output], cwd=source):
        sys.exit(status)
    for file in (source / "index.html", source / "page.js", source.parent / "style.css"):
        shutil.copy(file, output)
    print(f'To see it: python -m http.server --bind 127.0.0.1 --directory "{output}"')
