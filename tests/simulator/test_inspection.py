"""breakpoint(), and the counts of bank conflicts and uncoalesced accesses."""

import linecache
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu


def test_a_breakpoint_shows_the_variables_of_each_thread(portable, monkeypatch):
    @portable
    def scale(x, factor):
        t, staged = gpu.thread_id(0), gpu.shared(4, np.float32)
        staged[t] = scaled = factor * x[gpu.block_id(0), t]
        pair = t, t > 1  # noqa: F841
        gpu.barrier()
        if gpu.block_id(0) == 1 and t % 2:
            breakpoint()
        x[gpu.block_id(0), t] = scaled

    def hook():
        frame = sys._getframe(1)
        shown = "t, scaled, pair, factor, staged.tolist(), x[1].tolist(), thread_id, block_id"
        stops.append(eval(shown, frame.f_globals, frame.f_locals))

    stops, x = [], np.arange(8, dtype=np.float32).reshape(2, 4)
    monkeypatch.setattr(sys, "breakpointhook", hook)
    scale[2, 4](x, 0.5)
    assert stops == [
        (t, (4 + t) / 2, (t, t > 1), 0.5, [2, 2.5, 3, 3.5], [4, 5, 6, 7], (t, 0, 0), (1, 0, 0))
        for t in (1, 3)
    ]
    assert np.array_equal(x.ravel(), np.arange(8) / 2)


SCRIPT = """\
import numpy as np
import lanewise as lw

@lw.kernel
def square(x):
    value = x[0] * x[0]
    breakpoint()
    x[0] = value

x = np.array([12])
square.on("sim:sm_80")[1, 1](x)
print("result", x[0])
"""


def test_pdb_stops_at_the_line(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)
    (script := tmp_path / "stop.py").write_text(SCRIPT)
    typed = "p f'value is {value}'\ncontinue\n"
    shown = subprocess.check_output([sys.executable, script], input=typed, text=True)
    assert "stop.py(7)square()" in shown and "value is 144" in shown and "result 144" in shown


def by_text(counts):
    return {linecache.getline(*where).strip(): line for where, line in counts.lines.items()}


@pytest.mark.parametrize("stride", [0, 1, 2, 3, 8, 32, 33])
def test_strided_reads(simulated, stride):
    @simulated
    def gather(x, out, stride):
        t, staged = gpu.thread_id(0), gpu.shared(64 * 33, np.float32)
        for row in range(33):
            staged[64 * row + t] = 1
        gpu.barrier()
        near = staged[stride * t]
        far = x[stride * t]
        out[t] = near + far

    x, out = np.arange(64 * 33, dtype=np.float32), np.zeros(64, np.float32)
    with lw.count_accesses() as counts:
        gather[1, 64](x, out, stride)
    assert np.array_equal(out, 1 + stride * np.arange(64))

    words = {stride * lane for lane in range(32)}  # The second warp's pattern is the same.
    conflicts = 2 * (max(Counter(word % 32 for word in words).values()) - 1)
    sectors, uncoalesced = 2 * len({word // 8 for word in words}), 2 * (stride > 1)
    lines = by_text(counts)
    fill, near = lines["staged[64 * row + t] = 1"], lines["near = staged[stride * t]"]
    far, store = lines["far = x[stride * t]"], lines["out[t] = near + far"]
    assert (fill.shared_requests, fill.bank_conflicts) == (66, 0)
    assert (near.shared_requests, near.bank_conflicts) == (2, conflicts)
    assert (far.global_requests, far.sectors, far.uncoalesced) == (2, sectors, uncoalesced)
    assert (store.global_requests, store.sectors, store.uncoalesced) == (2, 8, 0)
    assert (counts.bank_conflicts, counts.uncoalesced) == (conflicts, uncoalesced)
    assert f"{conflicts} bank conflicts in 2 shared requests" in str(counts)


@pytest.mark.parametrize(
    ("dtype", "width", "swizzle", "conflicts"),
    [
        (np.float32, 32, False, 31),  # The whole column is in one bank.
        (np.float32, 33, False, 0),
        (np.float32, 32, True, 3),  # The swizzle spreads 32 rows over 8 chunks.
        (np.float64, 1, False, 0),  # Two passes, but no fewer could carry 256 bytes.
        (np.float64, 16, False, 30),  # Each half warp takes 16 passes.
        (np.uint8, 1, False, 0),  # Four lanes share each word.
    ],
)
def test_the_bank_conflicts_of_a_column(simulated, dtype, width, swizzle, conflicts):
    @simulated
    def column():
        gpu.shared((32, width), dtype, swizzle=swizzle)[gpu.thread_id(0), 0] = 1

    with lw.count_accesses() as counts:
        column[1, 32]()
    column[1, 32]()  # This one is not counted.
    assert counts.bank_conflicts == conflicts
