"""The compiled forms of one kernel, and finding or making the one that is right for a launch."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from lanewise.backends.protocols import Device, Loaded
from lanewise.compiler.pipeline import Compiled, Job
from lanewise.diagnostics import CompileError, LaunchError, Location, Span
from lanewise.forks import fork_safe
from lanewise.frontend import annotations as annotated
from lanewise.frontend.captures import Kept
from lanewise.frontend.options import Options
from lanewise.frontend.reads import Read
from lanewise.frontend.source import definition_of
from lanewise.kernels import blame
from lanewise.passes.facts import Clause
from lanewise.runtime import places, record
from lanewise.runtime.arrays import View, Views
from lanewise.runtime.binding import Binding
from lanewise.runtime.configuration import Configuration, of_brackets, of_extent, of_grid
from lanewise.targets import launch_record

_MOST_VARIANTS = 256
_MOST_ATTEMPTS = 32
_MANY_BLOCKS = 1 << 16  # More than any device holds at once.
# How often a number may change before it is passed at run time. A field of an argument is given
# longer, since a frozen dataclass is often a set of compile-time choices.
_PATIENCE, _PATIENCE_WITH_ARGUMENTS = 1, 4
# One for all kernels, since Python and LLVM each compile only one at a time anyway.
COMPILING = fork_safe(threading.RLock())


class Call(NamedTuple):
    configuration: Configuration
    arguments: Sequence[Any]
    keywords: tuple[str, ...]
    place: str | None

    @property
    def positional(self) -> int:
        return len(self.arguments) - len(self.keywords)

    @property
    def form(self) -> Hashable:
        return len(self.arguments), self.keywords, self.configuration.exact_axes


class Variant:
    def __init__(
        self,
        compiled: Compiled,
        form: Hashable,
        doubts: frozenset[Clause],
        changing: frozenset[Hashable] = frozenset(),
    ) -> None:
        self.compiled = compiled
        self.form = form
        self.doubts = doubts
        self.changing = changing
        self.facts = record.encode_facts(compiled.facts)
        self.size = compiled.facts.first_derived + len(compiled.facts.quotients)
        self.used = {parameter.word for parameter in compiled.program.parameters}
        self.used |= {word for word, _ in compiled.program.described}
        self.loaded: dict[str, Loaded] = {}
        self._resident: dict[str, int] = {}  # How many blocks each device holds.

    def on(self, device: Device) -> Loaded:
        if device.name not in self.loaded:
            with COMPILING:
                compiled = self.compiled
                code = b"" if device.runs_ir else compiled.code
                self.loaded[device.name] = device.load(
                    code, compiled.program, compiled.shared.static_bytes
                )
        return self.loaded[device.name]

    def limits(self, device: Device, exact_axes: int, kernel: Loaded | None = None) -> list[int]:
        """Only once it is loaded as `kernel` is it known what registers and linked code take."""
        program, target = self.compiled.program, device.target
        schedule, resident = self.compiled.schedule, 0
        most = min((target.block_threads, *self.compiled.options.launch_bounds[:1]))
        spare = device.shared_bytes - self.compiled.shared.static_bytes
        if schedule and not target.register_bytes:
            spare = 0  # Its tiles are in ordinary memory, and it asks for no more.
        if schedule and schedule.persistent:
            if kernel and device.name not in self._resident:
                self._resident[device.name] = device.resident_blocks(kernel, schedule.block, 0)
            resident = min(self._resident.get(device.name) or _MANY_BLOCKS, schedule.most_blocks)
        return [
            exact_axes,
            program.first_axis,
            program.folds_rows,
            min(most, kernel.block_threads) if kernel else most,
            spare - kernel.linked_shared_bytes if kernel else spare,
            schedule.block if schedule else 0,
            resident,
            target.warp_size,
            *target.block_limits,
            *target.grid_limits,
        ]

    def check_geometry(self, device: Device, words: list[int], limits: list[int]) -> None:
        problem, target = record.complete_geometry(words, limits), device.target
        if problem == record.FITS:
            return
        grid, block = (
            tuple(words[at : at + 3]) for at in (launch_record.GRID, launch_record.BLOCK)
        )
        if problem == record.BLOCK_TOO_LARGE and limits[record.MOST_THREADS] < target.block_threads:
            is_bound = self.compiled.options.launch_bounds[:1] == (limits[record.MOST_THREADS],)
            raise LaunchError(
                f"A block of {block} threads is more than the launch_bounds allow."
                if is_bound
                else f"A block of {block} threads needs more registers than {device.name} has.",
                f"This kernel can have {limits[record.MOST_THREADS]} threads in a block.",
            )
        if problem == record.BLOCK_TOO_LARGE:
            raise LaunchError(
                f"A block of {block} threads is too large. {device.name} allows "
                f"{target.block_threads} in all, and {target.block_limits} along the axes.",
                "Use more, smaller blocks. The order is kernel[grid, block].",
            )
        if problem == record.GRID_TOO_LARGE and limits[record.PERSISTENT_BLOCKS]:
            raise LaunchError(
                f"A grid of {tuple(words[launch_record.WORK :][:3])} blocks is too large. A "
                "persistent kernel allows fewer than 2**31 in all.",
                "Use larger tiles, or persistent=False.",
            )
        if problem == record.GRID_TOO_LARGE and (axes := limits[record.EXACT_AXES]):
            raise LaunchError(
                f"An extent of {tuple(words[launch_record.EXTENT :][:axes])} is too large for "
                f"{device.name}, whose grids have at most {target.grid_limits} blocks.",
                "Use fewer axes, or let each thread loop.",
            )
        if problem == record.GRID_TOO_LARGE:
            raise LaunchError(
                f"A grid of {grid} blocks is too large. {device.name} allows {target.grid_limits}.",
                "Put the longest axis first, or let each thread loop.",
            )
        dynamic, layout = words[launch_record.DYNAMIC_SHARED], self.compiled.shared
        if linked := device.shared_bytes - layout.static_bytes - limits[record.MOST_DYNAMIC_SHARED]:
            layout = layout._replace(
                static_bytes=layout.static_bytes + linked,
                arrays=[*layout.arrays, ("the static arrays of linked code", linked, None)],
            )
        raise LaunchError(*layout.too_large(dynamic, device.shared_bytes, device.name))

    def failing_facts(self, words: list[int]) -> list[Clause]:
        failing, number = [], -1
        while (number := record.failing_fact(words, self.facts, number + 1)) >= 0:
            failing.append(list(self.compiled.facts.clauses)[number])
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
    arrays: dict[Read, View]
    limits: list[int]
    rivals: list[Variant]  # They assume more, and would have been chosen if that had held.

    def load(self) -> Loaded:
        """The kernel on its device. The launch is checked against the limits that this reveals."""
        kernel = self.variant.on(self.device)
        limits = self.variant.limits(self.device, self.limits[record.EXACT_AXES], kernel)
        if limits != self.limits:
            self.limits[:] = limits
            self.variant.check_geometry(self.device, self.binding.words, limits)
        return kernel


class Variants:
    def __init__(self, function: FunctionType, options: Options) -> None:
        self.function = function
        self.options = options
        self.warned: set[Hashable] = set()
        self._all: list[Variant] = []
        self._changes: Counter[Hashable] = Counter()
        self._changing: set[Hashable] = set()
        self._needed_constant: set[Hashable] = set()
        self._kept: Kept = {}

    def compile(self, job: Job, device: Device) -> Compiled:
        """A subclass may change the job."""
        return Compiled(job._replace(kept=self._kept))

    def add(self, variant: Variant) -> None:
        self._all = [*self._all[1 - _MOST_VARIANTS :], variant]

    def location(self) -> Location:
        """The line of the kernel's `def`."""
        node, source = definition_of(self.function).syntax(self.options.decompiles)
        return Location(source, Span(node.lineno))

    def call(
        self,
        subscript: Any,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
        place: str | None,
        exact: bool = False,
    ) -> Call:
        """A launch as the user wrote it. If it is `exact`, `subscript` is the arguments of over."""
        parse = of_extent if exact else of_brackets if self.options.tiles is None else of_grid
        return Call(parse(subscript), (*arguments, *keywords.values()), tuple(keywords), place)

    def choose(self, call: Call) -> Choice:
        """The first variant whose reads and facts all hold, compiled now if there is none."""
        if call.configuration.exact_axes and self.options.tiles is not None:
            raise LaunchError(
                ".over() launches threads, and this is a tile kernel.",
                "Launch it as kernel[grid](...).",
            )
        if call.configuration.exact_axes and (self.options.block or self.options.cluster):
            raise LaunchError(
                ".over() chooses the blocks itself, so it refuses a kernel that has block= or "
                "cluster=.",
                "Launch it as kernel[grid, block](...).",
            )
        search, known = _Search(call), self._all
        if choice := search.among(known):
            return choice
        # Before the lock, since an array may wait for a program of JAX's that has to compile.
        names = annotated.parameter_names(self.function, call.positional, call.keywords)
        arguments = list(zip(names, call.arguments, strict=True))
        blame.look_at_arrays(arguments, search.views)
        with COMPILING:
            newer = [variant for variant in self._all if variant not in known]
            try:
                return search.among(newer) or self._make(call, search, arguments)
            finally:
                # The front end leaves cycles that reach this, and an array must not wait for them.
                search.views.seen.clear()

    def _make(self, call: Call, search: _Search, arguments: blame.Arguments) -> Choice:
        for _ in range(_MOST_ATTEMPTS):
            self._note_changes(search)
            try:
                variant = self._compile_where_likely(call, search)
            except CompileError as error:
                raise blame.explained(error, self.function, arguments) from error.__cause__
            choice = search.consider(variant)
            # One that failed only a guess about bounds is not worth keeping for a later launch.
            specialised = variant.compiled.facts.clauses.get
            if choice or (search.failed and all(map(specialised, search.failed))):
                self.add(variant)
            if choice:
                return choice._replace(rivals=[each for each in choice.rivals if each in self._all])
        raise CompileError(
            "Something that the kernel reads is different each time that it is read.",
            "Pass it as an argument.",
        )

    def _note_changes(self, search: _Search) -> None:
        hints = annotated.hints(self.function) if search.changed else {}
        for read in search.changed or ():
            root = read
            while root.parent is not None:
                root = root.parent
            if not (read.from_argument and annotated.is_const(hints.get(root.name))):
                self._changes[read.path] += 1
                if self._changes[read.path] >= (
                    _PATIENCE_WITH_ARGUMENTS if read.from_argument else _PATIENCE
                ):
                    self._changing.add(read.path)
        search.changed = None

    def _compile_where_likely(self, call: Call, search: _Search) -> Variant:
        device = search.likely_device()
        try:
            return self._compile(call, search, device)
        except CompileError:
            # Compiling may have come upon a device array, captured or inside an argument.
            if search.likely_device() is device:
                raise
        return self._compile(call, search, search.likely_device())

    def _compile(self, call: Call, search: _Search, device: Device) -> Variant:
        doubts = frozenset(search.doubts)
        job = Job(
            self.function,
            call.arguments,
            search.views.signature_of,
            device.target,
            self.options,
            call.keywords,
            call.configuration.exact_axes,
            frozenset(self._changing - self._needed_constant),
            doubts,
            extent=call.configuration.extent,
        )
        try:
            return Variant(self.compile(job, device), call.form, doubts, job.changing)
        except CompileError:
            if not job.changing:
                raise
        # Some of those numbers must stay constants. Find out which, one at a time.
        wanted, job = job.changing, job._replace(changing=frozenset())
        compiled = self.compile(job, device)
        for path in sorted(wanted, key=repr):
            try:
                compiled = self.compile(
                    looser := job._replace(changing=job.changing | {path}), device
                )
                job = looser
            except CompileError:
                self._needed_constant.add(path)
        return Variant(compiled, call.form, doubts, job.changing)


class _Search:
    """What the variants that do not fit a call say about the one that would."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.views = Views()
        self.device: Device | None = None
        self.doubts: set[Clause] = set()
        self.failed: list[Clause] = []  # By the variant considered last.
        self.changed: list[Read] | None = None  # Compared with the closest variant.
        self._refuted: list[Variant] = []

    def likely_device(self) -> Device:
        """Where the launch will run, as far as the arrays that have been seen so far tell."""
        if self.device is not None:
            return self.device
        place = self.views.place()
        return places.device(place) if place else places.choose(self.call.place, {}, {})

    def among(self, variants: Sequence[Variant]) -> Choice | None:
        form = self.call.form
        for variant in variants:
            if variant.form == form and (choice := self.consider(variant)):
                return choice
        return None

    def consider(self, variant: Variant) -> Choice | None:
        compiled, configuration = variant.compiled, self.call.configuration
        binding = Binding(compiled.trace.reads, self.call.arguments, variant.size, self.views)
        self.failed = []
        if not binding.matches:
            if binding.changed and len(binding.changed) <= len(self.changed or binding.changed):
                self.changed = binding.changed
            return None
        self.changed = None
        arrays, passed, captured = variant.arrays(binding), dict[str, View](), dict[str, View]()
        for read, view in arrays.items():
            (passed if read.from_argument else captured)[read.name] = view
        self.device = device = places.choose(self.call.place, passed, captured)
        if device.target is not compiled.target:
            return None
        words = binding.words
        words[: len(configuration.words)] = configuration.words
        limits = variant.limits(device, configuration.exact_axes)
        variant.check_geometry(device, words, limits)
        self.failed = variant.failing_facts(words)
        if self.failed:
            self.doubts.update(variant.doubts, self.failed)
            self._refuted.append(variant)
            return None
        # Only variants that pass the same numbers at run time lay out their records alike.
        rivals = [each for each in self._refuted if each.changing == variant.changing]
        return Choice(variant, binding, device, arrays, limits, rivals)
