"""The handler of XLA's calls: its structures, and its path for GPUs, behind a fake driver."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

from lanewise.kernels.tuning.trials import Launch
from lanewise.runtime.arrays import dense_view
from tests.runtime.fake_driver import CONTEXT
from tests.runtime.launch_kit import add_one, fresh, run_script

jax = pytest.importorskip("jax")

from lanewise.integrations.jax_calls import abi, handler, targets  # noqa: E402
from lanewise.integrations.jax_calls.sites import Platform, Site, Slot  # noqa: E402

STRUCTURES = {
    "CallFrame": abi.CallFrame,
    "Buffer": abi.Buffer,
    "Scalar": abi.Scalar,
    "Metadata_Extension": abi.MetadataExtension,
    "Metadata": abi.Metadata,
    "Error_Create_Args": abi.ErrorCreateArgs,
    "Stream_Get_Args": abi.StreamGetArgs,
    "DeviceOrdinal_Get_Args": abi.DeviceOrdinalGetArgs,
    "Api": abi.Api,
}
STREAM = 0x5_0000_0000


def test_the_structures_are_those_of_the_header():
    compiler = shutil.which("cc") or pytest.skip("needs a C compiler")
    version, ordinal_slot = targets._from_header()
    claims = [
        f"offsetof(XLA_FFI_{name}, {field.replace('__', '.')}) == {8 * position}"
        for name, words in STRUCTURES.items()
        for position, field in enumerate(words._fields)
        if not field.startswith("unused_")
    ]
    claims += [
        f"offsetof(XLA_FFI_Api, XLA_FFI_DeviceOrdinal_Get) == {8 * ordinal_slot}",
        "offsetof(XLA_FFI_Api_Version, minor_version) == 20 && sizeof(XLA_FFI_Api_Version) == 24",
        "sizeof(XLA_FFI_Handler_Traits) == 4",
        f"XLA_FFI_API_MAJOR == {abi.API_MAJOR} && XLA_FFI_API_MINOR == {version >> 32}",
        f"XLA_FFI_Extension_Metadata == {abi.METADATA_EXTENSION}",
        f"XLA_FFI_Error_Code_INTERNAL == {abi.INTERNAL_ERROR}",
        f"sizeof(fenv_t) <= {8 * handler.ENVIRONMENT_WORDS}",
    ]
    lines = ["#include <fenv.h>", '#include "xla/ffi/api/c_api.h"']
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims]
    command = [compiler, "-fsyntax-only", "-I", jax.ffi.include_dir(), "-x", "c", "-"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


class FakeXla:
    """Calls the handler for GPUs as XLA does, with one buffer that is updated in place."""

    def __init__(self):
        self.kept, self.errors, self.ordinal = [], [], 0
        slots = [0] * (targets._from_header()[1] + 1)
        for position, function in (
            (abi.Api._fields.index("XLA_FFI_Error_Create"), self._error),
            (abi.Api._fields.index("XLA_FFI_Stream_Get"), lambda at: self._answer(at, STREAM)),
            (-1, lambda at: self._answer(at, self.ordinal)),
        ):
            self.kept.append(ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(function))
            slots[position] = ctypes.cast(self.kept[-1], ctypes.c_void_p).value
        self.api = self._words(*slots)

    def _words(self, *numbers):
        self.kept.append((ctypes.c_int64 * len(numbers))(*numbers))
        return ctypes.addressof(self.kept[-1])

    def _answer(self, address, word):
        targets.words_at(address)[3] = word
        return 0

    def _error(self, address):
        self.errors.append(ctypes.string_at(targets.words_at(address)[2]).decode())
        return 1

    def call(self, key, address):
        """The message of its error, if there is one."""
        buffers = self._words(self._words(0, 0, 0, address))
        frame = abi.CallFrame(*[0] * len(abi.CallFrame._fields))._replace(
            api=self.api,
            args__size=1,
            args__args=buffers,
            rets__size=1,
            rets__rets=buffers,
            attrs__size=1,
            attrs__attrs=self._words(self._words(0, self._words(key))),
        )
        entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(targets.handler_address(True))
        return self.errors.pop() if entry(self._words(*frame)) else None


def test_a_launch_goes_to_the_stream_and_the_device_of_xla(fake, monkeypatch):
    launch = Launch(None, False, (2, 32), [Slot(0, dense_view((50,), np.dtype("f4")))], {})
    site, xla, seen = Site(fresh(add_one), launch, Platform("cuda", "cuda")), FakeXla(), []
    parameters = site.choice.variant.compiled.program.parameters
    position = [each.name for each in parameters].index("x")
    fake.on_launch = lambda launch: seen.append(launch.parameter(position)) or 0
    key, afresh, slow = site.publish([1]), Site._launch_afresh, []
    monkeypatch.setattr(Site, "_launch_afresh", lambda *given: slow.append(afresh(*given)))
    addresses = [1 << 30, 1 << 31, (1 << 30) + 4]
    assert [xla.call(key, each) for each in addresses] == [None] * 3
    assert seen == addresses and len(slow) == 1  # The last is not aligned.
    for each in fake.launches:
        assert (each.stream, each.context, each.sizes[0], each.sizes[3]) == (STREAM, CONTEXT, 2, 32)
    assert "another process" in xla.call(key ^ 1 << 40, 1 << 30)
    assert "another process" in xla.call(key + 1000, 1 << 30)
    xla.ordinal = 1
    assert "There is no cuda:1" in xla.call(key, 1 << 30)
    xla.ordinal, fake.on_launch = 0, lambda launch: 1
    assert "cuLaunchKernel" in xla.call(key, 1 << 30)


def test_python_may_end_while_a_program_runs(tmp_path):
    script = """
        import jax, lanewise as lw

        @lw.autotune(STEP=[1])  # Its first run needs Python.
        @lw.kernel
        def add(x, STEP: lw.Const[int]):
            x[0, 0] += STEP

        step = lw.jax_function(add, updates=["x"], over=1)
        x = jax.numpy.ones((1000, 1000))
        results = [jax.jit(lambda x: step(x @ x @ x))(x) for _ in range(2)]
        print("queued")
    """
    assert run_script(tmp_path / "ending.py", script) == "queued"
