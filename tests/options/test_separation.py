"""Jobs with different settings share neither cache entries nor anything else."""

import math
import threading

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu
from lanewise.backends import backend_for
from lanewise.compiler import cache


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))


def body(x):
    x[gpu.global_id(0)] = math.floor(x[gpu.global_id(0)] * 0.1)


def compilations(**options):
    before = lw.cache_info().compiled
    lw.compile(lw.kernel(body, **options), lw.Array[lw.float32, 1], target="sm_80")
    return lw.cache_info().compiled - before


def test_jobs_that_differ_never_share_an_entry_even_where_their_code_is_equal(monkeypatch):
    table, hooks = lw.Overlays(), lw.Hooks()
    table.replace(math.tan)(math.cos)
    hooks.on_call(lambda call: None)
    settings = [{}, {"overlays": table}, {"hooks": hooks}, {"forbid": "print"}, {"inline_limit": 9}]
    assert [compilations(**each) for each in settings] == [1] * 5
    assert [compilations(**each) for each in settings] == [0] * 5
    monkeypatch.setattr(backend_for(lw.target("sm_80")), "version", "the next")
    assert compilations() == 1


def test_an_uncached_job():
    assert [compilations(cache=False), compilations(cache=False)] == [1, 1]
    assert not cache.entries()


def test_threads_get_what_each_would_get_alone():
    def settings(number, meeting):
        table, hooks = lw.Overlays(), lw.Hooks()
        table.replace(math.floor)(lambda x: x + number)
        hooks.on_call(lambda call: [meeting(), None][1])
        return {"overlays": table, "hooks": hooks, "literals": ("weak", "wide")[number]}

    def text(number, meeting):
        kernel = lw.kernel(body, **settings(number, meeting))
        return lw.compile(kernel, np.zeros(4, np.float32), target="sm_80").asm

    alone, together = [text(number, lambda: None) for number in (0, 1)], ["", ""]
    barrier = threading.Barrier(2, timeout=60)  # The two then take turns at every call.

    def work(number):
        together[number] = text(number, barrier.wait)

    threads = [threading.Thread(target=work, args=(number,)) for number in (0, 1)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert together == alone and alone[0] != alone[1]
