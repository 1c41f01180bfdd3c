"""Runs programs that work on files, such as linkers, in a folder of their own."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from lanewise.diagnostics import CompileError


def run(task: str, inputs: Mapping[str, bytes], *commands: Sequence[str], made: str = "") -> bytes:
    """Gives the file `made`, or else what the last command printed. `task` follows "could not"."""
    name = os.path.basename(commands[0][0])
    try:
        with tempfile.TemporaryDirectory() as folder:
            for file, content in inputs.items():
                Path(folder, file).write_bytes(content)
            for program, *arguments in commands:
                command = [os.path.abspath(program), *arguments]
                done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
                if done.returncode:
                    log = done.stderr.decode(errors="replace").strip()
                    raise CompileError(f"{name} could not {task}:\n{log}")
            return Path(folder, made).read_bytes() if made else done.stdout
    except OSError as error:
        raise CompileError(f"{name} could not {task}: {error}.") from None
