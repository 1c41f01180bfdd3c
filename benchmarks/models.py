"""GPT-2 and BERT in bfloat16 under `torch.compile`: our back end against Inductor and eager mode.

Each model, size and compiler has its own process, which waits once Dynamo has made its graph. The
compilers then have the machine in turn, each for all its cases at once. Calls are timed one at a
time, in turns. With BENCHMARK_DISPATCHES=1, the time of each kernel and a profile of compiling go
to standard error.
"""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from functools import partial

from benchmarks import table
from benchmarks.measuring import interleaved

MODELS = "GPT-2", "BERT"
SIZES = {(1, 128): (1.3, 2), (16, 512): (0.95, 1.25)}  # With the floor and the goal.
COMPILERS = "lanewise", "default", "reduce-overhead"
CACHES = "LANEWISE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"
ROUNDS, SECONDS_TO_COMPILE, SECONDS_TO_ANSWER = 5, 115, 15


class Failed(Exception):
    pass


class Process:
    """One of `model_process`, with caches of its own."""

    def __init__(self, stack, *arguments):
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        self.name = " ".join(map(str, arguments))
        self._process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.model_process", *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {name: os.path.join(folder, name) for name in CACHES},
            bufsize=0,
            start_new_session=True,
        )
        stack.callback(self.end)

    def answer(self, seconds):
        replies = self._process.stdout
        if not select.select([replies], [], [], max(seconds, 0))[0]:
            self.end()
            raise Failed(f"{self.name} took too long")
        if not (line := replies.readline()):
            raise Failed(f"{self.name} failed")
        return json.loads(line)

    def tell(self, request):
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{request}\n".encode())

    def ask(self, request):
        self.tell(request)
        return self.answer(SECONDS_TO_ANSWER)

    def end(self):
        """Inductor's workers end with it."""
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


def _megabytes(size):
    return f"{size / 1e6:,.2f} MB"


def rows(title, processes, facts, floor, goal):
    """`facts` has what each process that compiled has said of itself."""
    ours = processes["lanewise"]
    timers = {name: partial(processes[name].ask, "compiled") for name in facts}
    times = interleaved(timers | {"eager": partial(ours.ask, "eager")}, ROUNDS)
    own, mine = times.pop("lanewise"), facts["lanewise"]
    marks = {"default": (floor, goal), "reduce-overhead": (None, 1 if floor > 1 else None)}
    for name, theirs in times.items():
        peer = "eager" if name == "eager" else f"torch.compile, {name}"
        yield table.comparison(title, own, peer, theirs, *marks.get(name, ()))
    if "default" in facts:
        for span, name, *least in ("own", "the back end", 2, 5), ("total", "with AOTAutograd"):
            taken, theirs = (each["compiling"][span] for each in (mine, facts["default"]))
            yield table.comparison(f"{title}, compiling, {name}", taken, "Inductor", theirs, *least)
    if mine["peaks"]:
        used, most = mine["peaks"]
        yield table.comparison(f"{title}, peak memory", used, "eager", most, 1, show=_megabytes)


def measure(device="cuda", models=MODELS, sizes=SIZES, compilers=COMPILERS):
    failures, deadline = [], time.monotonic() + SECONDS_TO_COMPILE
    in_detail = os.environ.get("BENCHMARK_DISPATCHES")

    @contextlib.contextmanager
    def going_on():
        try:
            yield
        except Failed as failure:
            print(failure, file=sys.stderr, flush=True)
            failures.append(str(failure))

    with contextlib.ExitStack() as stack:
        cases = {
            (model, size): {name: Process(stack, device, model, *size, name) for name in compilers}
            for model in models
            for size in sizes
        }
        last = models[-1], [*sizes][-1]
        profiled = Process(stack, device, last[0], *last[1], "profiled") if in_detail else None
        every = [each for processes in cases.values() for each in processes.values()]
        for process in filter(None, [*every, profiled]):
            with going_on():
                process.answer(deadline - time.monotonic())
        facts = {case: {} for case in cases}
        for name in compilers:
            for processes in cases.values():
                processes[name].tell("compile")
            for case, processes in cases.items():
                with going_on():
                    facts[case][name] = processes[name].answer(deadline - time.monotonic())
        for (model, size), processes in cases.items():
            if "lanewise" in (known := facts[model, size]):
                with going_on():
                    title = f"{model}, {size[0]} x {size[1]} tokens"
                    yield from rows(title, processes, known, *sizes[size])
        if profiled:
            for name in ("lanewise", "default"):
                for case in (case for case in cases if name in facts[case]):
                    with going_on():
                        print(cases[case][name].ask("kernels"), file=sys.stderr, flush=True)
            with going_on():
                profiled.ask("compile")
                print(profiled.ask("profile"), file=sys.stderr, flush=True)
    if failures:
        raise AssertionError("; ".join(failures))
