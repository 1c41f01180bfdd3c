"""Exports for C, builds the result, and calls it with NumPy's arrays."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from lanewise.backends.nvidia import toolkit
from lanewise.cli.main import main
from lanewise.runtime import places

HERE = Path(__file__).parent
STRICT = "-Wall", "-Wextra", "-pedantic", "-Werror"
OK, BAD_ARGUMENT, UNSUPPORTED_DEVICE, KERNEL_FAULT, OUT_OF_MEMORY, DRIVER_ERROR = range(6)
LIKES = "x=float32[40, 24], t=float", "source=float32[8], target=float32[8]"
TWICE = """.version 8.0
.target sm_75
.address_size 64
.visible .func (.param .b32 result) twice(.param .b32 x)
{
    .reg .f32 %f<3>;
    ld.param.f32 %f1, [x];
    add.f32 %f2, %f1, %f1;
    st.param.f32 [result], %f2;
    ret;
}
"""


class Dims(ctypes.Structure):
    _fields_ = tuple((axis, ctypes.c_int64) for axis in "xyz")

    def __init__(self, x, y=1, z=1):
        super().__init__(x, y, z)


def export(names, folder, targets, likes=(), file=HERE / "shipped.py"):
    options = [f"--target={each}" for each in targets.split()] + [f"--like={e}" for e in likes]
    return main(["export", f"{file}:{names}", "-o", str(folder), *options])


def build(*arguments, compiler="cc"):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    done = subprocess.run([compiler, *map(str, arguments)], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


class Library:
    """An export as a shared library. On a GPU, arrays are copied there and back at each call."""

    def __init__(self, names, folder, targets, likes=(), **file):
        if not shutil.which("cc"):
            pytest.skip("needs cc")
        assert export(names, folder, targets, likes, **file) == 0
        (header,) = folder.glob("*.h")
        made = header.with_suffix(".o" if targets == "cpu" else ".c")
        build("-std=c99", *STRICT, "-shared", "-fPIC", made, "-o", folder / "library.so")
        self.library, self._prefix = ctypes.CDLL(str(folder / "library.so")), f"lw_{header.stem}"
        self._device = None if targets == "cpu" else places.device("cuda:0")

    def __call__(self, name, *arguments):
        """Gives the status and the message. An array stands for its address alone."""
        owners = {id(each): each for each in map(_owner, arguments) if each is not None}
        starts = {key: self._put(each) for key, each in owners.items()}

        def passed(item):
            if (owner := _owner(item)) is not None:
                return ctypes.c_void_p(starts[id(owner)] + item.ctypes.data - owner.ctypes.data)
            return {int: ctypes.c_int64, float: ctypes.c_double}.get(type(item), lambda x: x)(item)

        status = self.library[f"lw_{name}"](*map(passed, arguments))
        status = status or self.library[f"{self._prefix}_synchronize"](None)
        for key, each in owners.items() if self._device else ():
            self._device.copy_out(each.ctypes.data, starts[key], each.nbytes, 0)
            self._device.wait(0)
            self._device.free(starts[key])
        error = self.library[f"{self._prefix}_error"]
        error.restype = ctypes.c_char_p
        return status, error().decode() if status else ""

    def _put(self, array):
        if not self._device:
            return array.ctypes.data
        self._device.select()
        start = self._device.allocate(array.nbytes + 1)
        self._device.copy_in(start, array.ctypes.data, array.nbytes, 0)
        return start


def _owner(item):
    if not isinstance(item, np.ndarray):
        return None
    return item.base if isinstance(item.base, np.ndarray) else item


def linking_machine_code(folder, *architectures):
    """A file whose kernel `doubled` links, for each target, a cubin of its own."""
    (folder / "twice.ptx").write_text(TWICE)
    for each in architectures:
        command = [toolkit.program("ptxas", ""), "-c", f"-arch={each}", "twice.ptx", "-o", each]
        subprocess.run(command, cwd=folder, check=True)
    builds = {each: (folder / each).read_bytes() for each in architectures}
    (file := folder / "machine_code.py").write_text(
        "import lanewise as lw\n"
        f"link = lambda target: lw.Binary({builds!r}[target.name])\n"
        "twice = lw.extern('twice', lw.float32, [lw.float32], [link])\n"
        "@lw.kernel\ndef doubled(x: lw.Array[lw.float32, 1]):\n"
        "    x[lw.gpu.global_id(0)] = twice(x[lw.gpu.global_id(0)])\n"
    )
    return file
