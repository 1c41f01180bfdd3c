"""The compiled forms of one kernel, and finding or making the one that is right for a launch."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Hashable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from lanewise.backends.protocols import Device, Loaded
from lanewise.compiler.pipeline import Compiled, Job
from lanewise.diagnostics import CompileError, LaunchError
from lanewise.frontend import annotations
from lanewise.frontend.options import Options
from lanewise.frontend.reads import Check, Read
from lanewise.passes.facts import Clause
from lanewise.runtime import arrays, places, record
from lanewise.runtime.arrays import View
from lanewise.runtime.binding import Binding
from lanewise.runtime.configuration import Configuration
from lanewise.targets import launch_record

_MOST_VARIANTS = 256
_MOST_ATTEMPTS = 32
# How often a number may change before it is passed at run time. A field of an argument is given
# longer, since a frozen dataclass is often a set of compile-time choices.
_PATIENCE, _PATIENCE_WITH_ARGUMENTS = 1, 4


class Call(NamedTuple):
    configuration: Configuration
    arguments: Sequence[Any]
    keywords: tuple[str, ...]
    place: str | None

    @property
    def form(self) -> Hashable:
        return len(self.arguments), self.keywords, self.configuration.exact_axes


class Variant:
    def __init__(self, compiled: Compiled, form: Hashable, doubts: frozenset[Clause]) -> None:
        self.compiled = compiled
        self.form = form
        self.doubts = doubts
        self.facts = record.encode_facts(compiled.facts)
        self.size = compiled.facts.first_derived + len(compiled.facts.quotients)
        self.used = {parameter.word for parameter in compiled.program.parameters}
        self.loaded: dict[str, Loaded] = {}

    def on(self, device: Device) -> Loaded:
        if device.name not in self.loaded:
            compiled = self.compiled
            self.loaded[device.name] = device.load(
                compiled.code, compiled.program, compiled.shared.static_bytes
            )
        return self.loaded[device.name]

    def limits(self, device: Device, exact_axes: int, threads: int) -> list[int]:
        program, target = self.compiled.program, device.target
        spare = device.shared_bytes - self.compiled.shared.static_bytes
        return [
            exact_axes,
            program.first_axis,
            program.folds_rows,
            threads,
            spare,
            *target.block_limits,
            *target.grid_limits,
        ]

    def check_geometry(self, device: Device, words: list[int], limits: list[int]) -> None:
        problem, target = record.complete_geometry(words, limits), device.target
        grid, block = (
            tuple(words[at : at + 3]) for at in (launch_record.GRID, launch_record.BLOCK)
        )
        if problem == record.BLOCK_TOO_LARGE and limits[record.MOST_THREADS] < target.block_threads:
            raise LaunchError(
                f"A block of {block} threads needs more registers than {device.name} has.",
                f"This kernel can have {limits[record.MOST_THREADS]} threads in a block.",
            )
        if problem == record.BLOCK_TOO_LARGE:
            raise LaunchError(
                f"A block of {block} threads is too large. {device.name} allows "
                f"{target.block_threads} in all, and {target.block_limits} along the axes.",
                "Use more, smaller blocks. The order is kernel[grid, block].",
            )
        if problem == record.GRID_TOO_LARGE:
            raise LaunchError(
                f"A grid of {grid} blocks is too large. {device.name} allows {target.grid_limits}.",
                "Put the longest axis first, or let each thread loop.",
            )
        if problem == record.TOO_MUCH_SHARED:
            dynamic = words[launch_record.DYNAMIC_SHARED]
            raise LaunchError(
                *self.compiled.shared.too_large(dynamic, device.shared_bytes, device.name)
            )

    def failing_facts(self, words: list[int]) -> list[Clause]:
        clauses, failing, number = list(self.compiled.facts.clauses), [], -1
        while (number := record.failing_fact(words, self.facts, number + 1)) >= 0:
            failing.append(clauses[number])
        return failing

    def arrays(self, binding: Binding) -> dict[Read, View]:
        """The arguments, and the captured arrays whose memory the kernel touches."""
        return {
            read: view
            for read, view in binding.views.items()
            if read.parent is None or read.word in self.used
        }


class Choice(NamedTuple):
    variant: Variant
    binding: Binding
    device: Device


class Variants:
    def __init__(self, function: FunctionType, options: Options) -> None:
        self.function = function
        self.options = options
        self.warned: set[Hashable] = set()
        self._all: list[Variant] = []
        self._changes: Counter[Hashable] = Counter()
        self._changing: set[Hashable] = set()
        self._needed_constant: set[Hashable] = set()
        self._lock = threading.RLock()

    def choose(self, call: Call) -> Choice:
        """The first variant whose reads and facts all hold, compiled now if there is none."""
        with self._lock:
            search = _Search(call)
            for variant in self._all:
                if variant.form == call.form and (choice := search.consider(variant)):
                    return choice
            for _ in range(_MOST_ATTEMPTS):
                self._note_changes(search, call)
                variant = self._compile(call, search)
                choice = search.consider(variant)
                # One that failed only a guess about bounds is not worth compiling for a later launch.
                if choice or (
                    search.failed and all(map(variant.compiled.facts.clauses.get, search.failed))
                ):
                    self._all = [*self._all[1 - _MOST_VARIANTS :], variant]
                if choice:
                    return choice
        raise CompileError(
            "Something that the kernel reads is different each time that it is read.",
            "Pass it as an argument.",
        )

    def _note_changes(self, search: _Search, call: Call) -> None:
        hints = annotations.hints(self.function) if search.changed else {}
        for read in search.changed or ():
            root = read
            while root.parent is not None:
                root = root.parent
            if not (read.from_argument and annotations.is_const(hints.get(root.name))):
                self._changes[read.path] += 1
                if self._changes[read.path] >= (
                    _PATIENCE_WITH_ARGUMENTS if read.from_argument else _PATIENCE
                ):
                    self._changing.add(read.path)
        search.changed = None

    def _compile(self, call: Call, search: _Search) -> Variant:
        doubts = frozenset(search.doubts)
        device = search.device or _likely_device(call)
        job = Job(
            self.function,
            call.arguments,
            arrays.signature_of,
            device.target,
            self.options,
            call.keywords,
            call.configuration.exact_axes,
            frozenset(self._changing - self._needed_constant),
            doubts,
        )
        try:
            return Variant(Compiled(job), call.form, doubts)
        except CompileError:
            if not job.changing:
                raise
        # Some of those numbers must stay constants. Find out which, one at a time.
        wanted, job = job.changing, job._replace(changing=frozenset())
        compiled = Compiled(job)
        for path in sorted(wanted, key=repr):
            try:
                compiled = Compiled(looser := job._replace(changing=job.changing | {path}))
                job = looser
            except CompileError:
                self._needed_constant.add(path)
        return Variant(compiled, call.form, doubts)


def _likely_device(call: Call) -> Device:
    """Where the arguments alone say to run. Arrays that the kernel captures may say otherwise."""
    pending = list(call.arguments)
    while pending:
        item = pending.pop()
        if isinstance(item, tuple):
            pending += item
        elif (view := arrays.view_of(item)) is not None and view.place:
            return places.device(view.place)
    return places.choose(call.place, {}, {})


class _Search:
    """What the variants that do not fit a call say about the one that would."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.device: Device | None = None
        self.doubts: set[Clause] = set()
        self.failed: list[Clause] = []  # By the variant considered last.
        self.changed: list[Read] | None = None  # Compared with the closest variant.

    def consider(self, variant: Variant) -> Choice | None:
        compiled, configuration = variant.compiled, self.call.configuration
        binding = Binding(compiled.trace.reads, self.call.arguments, variant.size)
        self.failed = []
        if not binding.matches:
            if binding.changed and len(binding.changed) <= len(self.changed or binding.changed):
                self.changed = [read for read in binding.changed if read.check == Check.VALUE]
            return None
        self.changed = None
        views = variant.arrays(binding).items()
        passed, captured = (
            {r.name: v for r, v in views if r.from_argument == wanted} for wanted in (True, False)
        )
        self.device = device = places.choose(self.call.place, passed, captured)
        if device.target is not compiled.target:
            return None
        words = binding.words
        words[: len(configuration.words)] = configuration.words
        variant.check_geometry(
            device,
            words,
            variant.limits(device, configuration.exact_axes, device.target.block_threads),
        )
        self.failed = variant.failing_facts(words)
        self.doubts.update(variant.doubts if self.failed else (), self.failed)
        return None if self.failed else Choice(variant, binding, device)
