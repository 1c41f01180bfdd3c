"""Runs programs that work on files, such as linkers, in a folder of their own."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from lanewise.diagnostics import CompileError


@contextmanager
def folder_with(inputs: Mapping[str, bytes], failure: str) -> Iterator[str]:
    """While it is entered, a full disk or the like is an error that starts with `failure`."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            for file, content in inputs.items():
                Path(folder, file).write_bytes(content)
            yield folder
    except OSError as error:
        raise CompileError(f"{failure}: {error}.") from None


def run(task: str, inputs: Mapping[str, bytes], *commands: Sequence[str], made: str = "") -> bytes:
    """Gives the file `made`, or else what the last command printed. `task` follows "could not"."""
    failure = f"{os.path.basename(commands[0][0])} could not {task}"
    with folder_with(inputs, failure) as folder:
        for program, *arguments in commands:
            command = [os.path.abspath(program), *arguments]
            done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
            if done.returncode:
                raise CompileError(f"{failure}:\n{done.stderr.decode(errors='replace').strip()}")
        return Path(folder, made).read_bytes() if made else done.stdout
