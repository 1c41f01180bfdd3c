"""Builds CUDA C++ into each form that can be linked, with NVIDIA's tools as a user would."""

import itertools
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest
from cuda import pathfinder

import lanewise as lw
from lanewise.backends.nvidia import nvrtc, toolkit

WHOLE_PROGRAM = ["source", "cu file", "ptx", "ptx file", "lto", "lto file", "lto fatbin"]
MACHINE_CODE = ["cubin", "sass fatbin", "ptx fatbin", "object", "archive"]
FLOATS = lw.Array[lw.float32, 1]

_folder = tempfile.TemporaryDirectory(prefix="lanewise-linking-")
_numbers = itertools.count()


def new_file(suffix, data=b""):
    path = Path(_folder.name, f"input{next(_numbers)}{suffix}")
    path.write_bytes(data)
    return path


def tool(name, *arguments):
    program = shutil.which(name) or (name != "ar" and pathfinder.find_nvidia_binary_utility(name))
    if not program:
        pytest.skip(f"needs {name}")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def _ptxas(ptx, target, *options):
    output = new_file(".cubin")
    command = [
        toolkit.program("ptxas", "This test"),
        f"-arch={target}",
        *options,
        ptx,
        "-o",
        output,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return output, done.stdout + done.stderr


def _nvrtc(text, target, lto=False):
    return nvrtc.compile_source(lw.CudaSource(text), target, lambda _, make: make(), lto=lto)


def fatbin(text, *images):
    """Each image is a kind of entry and a target."""
    forms = {"elf": "cubin", "ptx": "ptx file", "nvvm": "lto file"}
    options = [
        f"--image3=kind={kind},sm={target[3:]},file={build(text, forms[kind], target)}"
        for kind, target in images
    ]
    output = new_file(".fatbin")
    tool("fatbinary", f"--create={output}", "-64", "--device-c", *options)
    return output


@cache
def build(text, form, target):
    match form:
        case "source":
            return lw.CudaSource(text)
        case "cu file":
            return new_file(".cu", text.encode())
        case "ptx":
            return lw.PtxSource(_nvrtc(text, target).decode().rstrip("\0"))
        case "ptx file":
            return new_file(".ptx", build(text, "ptx", target).text.encode())
        case "lto":
            return lw.LtoIr(_nvrtc(text, target, lto=True))
        case "lto file":
            return new_file(".ltoir", build(text, "lto", target).data)
        case "cubin":
            return _ptxas(build(text, "ptx file", target), target, "-c")[0]
        case "sass fatbin" | "ptx fatbin" | "lto fatbin":
            return fatbin(text, ({"sass": "elf", "ptx": "ptx", "lto": "nvvm"}[form[:-7]], target))
        case "object":
            output, code = new_file(".o"), f"arch=compute_{target[3:]},code={target}"
            tool("nvcc", "-dc", "-gencode", code, build(text, "cu file", target), "-o", output)
            return output
        case "archive":
            output = new_file(".unused").with_suffix(".a")
            tool("ar", "rc", output, build(text, "object", target))
            return output
    raise ValueError(form)


def library(text, form):
    """A link item with a build for every target."""
    return lambda target: build(text, form, str(target))


def sass(compiled):
    return tool("nvdisasm", "-c", new_file(".cubin", compiled.binary))


def ptxas_log(compiled):
    return _ptxas(new_file(".ptx", compiled.asm.encode()), str(compiled.target), "-v")[1]


def applying(function):
    """A kernel that replaces each element with `function` of it."""

    @lw.kernel
    def apply(values):
        i = lw.gpu.thread_id(0)
        values[i] = function(values[i])

    return apply


def unary(name, link, **options):
    """A kernel that applies `float name(float)`."""
    return applying(lw.extern(name, lw.float32, [lw.float32], link=link, **options))
