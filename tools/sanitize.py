"""Runs the tests that use an NVIDIA GPU under compute-sanitizer.

    python -m tools.sanitize memcheck memcheck.log
    python -m tools.sanitize --processes 4 racecheck racecheck.log tests/tiles

Further arguments go to pytest. Tests that are in the log already are left out, so a run can be
resumed. One that takes too long stays there as "unfinished". This is a plugin of pytest's too.
"""

import argparse
import faulthandler
import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

LOG_VARIABLE, SHARE_VARIABLE = "LANEWISE_SANITIZED", "LANEWISE_SANITIZED_SHARE"
MOST_SECONDS = int(os.environ.get("LANEWISE_SANITIZED_SECONDS", "600"))  # For one test.
OTHERS_KERNELS = "^_Z|^nvjet|^triton_|^cupy_|xmma|cutlass|cudnn"
OPTIONS = {
    # Some tests make the driver fail on purpose. A bad access must not fail all the later tests.
    "memcheck": ["--report-api-errors=no", "--destroy-on-device-error=kernel", "--padding=512"],
    "racecheck": ["--racecheck-num-workers=2"],
}
ON_THE_GPU = re.compile(r"cuda|launched|ptx:\w+")
ELSEWHERE = re.compile(r"cpu|wasm|compiled|sim:\w+")
CHOOSE_THEIR_OWN_PLACE = "cuda", "examples", "exports"
# memcheck takes cp.async to read a whole run, even where it is told to fill the end with zeros.
MISJUDGED = {"test_cp_async_with_groups"}
NEEDS_THE_CACHE = re.compile(r"CUDAGraph|cuda\.graph|reduce-overhead|Recordings|OutOfMemory")


def uses_the_gpu(item):
    if item.originalname in MISJUDGED:
        return False
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    names = [value for value in values if isinstance(value, str)]
    if {"fake", "fake_hip"} & {*item.fixturenames}:
        return False
    if {"cuda", "gpu_place"} & {*item.fixturenames} or any(map(ON_THE_GPU.fullmatch, names)):
        return True
    is_placed = any(map(ELSEWHERE.fullmatch, names))
    return item.path.parent.name in CHOOSE_THEIR_OWN_PLACE and not is_placed


def logged():
    """The last that is known of each test that has begun."""
    lines = Path(os.environ[LOG_VARIABLE]).read_text().splitlines()
    return {test: outcome for outcome, _, test, _ in (line.split("\t") for line in lines)}


def pytest_collection_modifyitems(config, items):
    done, (own, count) = logged(), map(int, os.environ[SHARE_VARIABLE].split())
    wanted = list(filter(uses_the_gpu, items))[own::count]
    wanted = [item for item in wanted if item.nodeid not in done]
    config.hook.pytest_deselected(items=list({*items} - {*wanted}))
    items[:] = wanted


@pytest.fixture(autouse=True)
def exact_allocations(request, monkeypatch):
    """An overrun that stays inside a block of a caching allocator would go unseen."""
    from lanewise.runtime import pools

    # An atomic operation on fewer than 4 bytes takes the whole aligned word, as the hardware must.
    monkeypatch.setattr(pools, "_rounded", lambda size: size + -size % 4)
    if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
        torch.cuda.init()
        needs_the_cache = NEEDS_THE_CACHE.search(inspect.getsource(request.module))
        torch.cuda.memory.caching_allocator_enable(bool(needs_the_cache))
    faulthandler.dump_traceback_later(MOST_SECONDS, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


def record(outcome, seconds, test, details):
    with open(os.environ[LOG_VARIABLE], "a") as log:
        print(outcome, f"{seconds:.1f}", test, repr(details), sep="\t", file=log)


def pytest_runtest_logstart(nodeid):
    record("unfinished", 0, nodeid, "")


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        reason = report.longreprtext.strip()[-400:] if report.failed else ""
        record(report.outcome, report.duration, report.nodeid, reason)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("tool", choices=OPTIONS)
    parser.add_argument("log", type=Path)
    parser.add_argument("for_pytest", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    if (sanitizer := shutil.which("compute-sanitizer")) is None:
        parser.error("compute-sanitizer, which comes with the CUDA toolkit, is not on the PATH")
    given.log.touch()
    os.environ[LOG_VARIABLE] = str(given.log.resolve())
    command = [sanitizer, f"--tool={given.tool}", *OPTIONS[given.tool], "--error-exitcode=1"]
    command += [
        f"--kernel-name-exclude=regex={OTHERS_KERNELS}",
        "--target-processes=application-only",
    ]
    command += ["--print-limit=1000", sys.executable, "-m", "pytest", "-p", "tools.sanitize"]
    command += ["--place=cuda", *given.for_pytest]
    shares = ({SHARE_VARIABLE: f"{k} {given.processes}"} for k in range(given.processes))
    processes = [subprocess.Popen(command, env=os.environ | each) for each in shares]
    statuses = [each.wait() for each in processes]
    outcomes = list(logged().values())
    print(", ".join(f"{outcomes.count(each)} {each}" for each in sorted({*outcomes})))
    return "unfinished" in outcomes or any(
        each not in (0, pytest.ExitCode.NO_TESTS_COLLECTED) for each in statuses
    )


if __name__ == "__main__":
    sys.exit(main())
