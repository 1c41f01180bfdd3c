"""Runs LLVM: optimises text, makes assembly or an object, and loads an object into this process."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

VERSION = llvmlite.__version__
_lock = threading.Lock()  # A target machine serves one compilation at a time.
_loaded: list[Any] = []
_library_numbers = itertools.count()


class Machine(NamedTuple):
    """What LLVM generates code for, and how hard it tries."""

    triple: str
    processor: str
    features: str
    level: int = 3
    unroll: bool = True
    vectorize: bool = False
    passes: str = ""  # These alone, by llvmlite's names, in place of the pipeline of the level.
    for_linker: bool = False  # Whether its objects go into others' programs and shared libraries.


@cache
def host() -> Machine:
    return Machine(
        llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    )


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # VectorCombine aborts when it splits a loaded vector that is read twice at one variable lane.
    # If it may not look past the load, it never finds a second reader.
    llvm.set_option("", "-vector-combine-max-scan-instrs=0")


@cache
def _target_machine(machine: Machine) -> Any:
    _initialize()
    # The loader may put an object's code and its constants gigabytes apart, and it ends the process
    # if a reference cannot reach that far.
    model = "large" if machine.triple == host().triple else "default"
    target = llvm.Target.from_triple(machine.triple)
    placing = ("pic", "small") if machine.for_linker else ("default", model)
    return target.create_target_machine(
        machine.processor, machine.features, machine.level, *placing
    )


def _listed_passes(names: str) -> Any:
    passes = llvm.create_new_module_pass_manager()
    for name in names.split():
        getattr(passes, f"add_{name}_pass")()
    return passes


def _optimize(module: Any, generator: Any, machine: Machine) -> None:
    tuning = llvm.create_pipeline_tuning_options(speed_level=machine.level)
    tuning.loop_unrolling = machine.unroll
    tuning.loop_interleaving = tuning.loop_vectorization = machine.vectorize
    tuning.slp_vectorization = machine.vectorize
    builder = llvm.create_pass_builder(generator, tuning)
    passes = _listed_passes(machine.passes) if machine.passes else builder.getModulePassManager()
    passes.run(module, builder)
    # llvmlite's own method is hidden by an empty one, and the passes hold about 100 KB.
    llvm.newpassmanagers.NewPassManager._dispose(passes)
    passes.detach()


def _generate(text: str, machine: Machine, emit: str) -> Any:
    with _lock:
        generator = _target_machine(machine)
        heading = f'target triple = "{machine.triple}"\n'
        heading += f'target datalayout = "{generator.target_data}"\n'
        # A context of its own, since a context never frees the types and constants that it has
        # seen. It is closed here, since Python discards a Ctrl-C that lands in a finaliser.
        with (
            llvm.create_context() as context,
            llvm.parse_assembly(heading + text, context) as module,
        ):
            module.verify()
            _optimize(module, generator, machine)
            return getattr(generator, emit)(module)


def assembly(text: str, machine: Machine) -> str:
    return str(_generate(text, machine, "emit_assembly"))


def object_code(text: str, machine: Machine) -> bytes:
    return bytes(_generate(text, machine, "emit_object"))


@cache
def _linker() -> Any:
    _initialize()
    return llvm.create_lljit_compiler()


def link(code: bytes, symbols: Sequence[str]) -> Any:
    """Link an object against this process, until the result is closed or dropped.

    The result has the address of each of `symbols`, by name.
    """
    with _lock:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in symbols:
            builder.export_symbol(name)
        return builder.link(_linker(), f"lanewise{next(_library_numbers)}")


def load(code: bytes, symbols: Sequence[str]) -> list[int]:
    """Link an object for good, and give the address of each of `symbols`."""
    _loaded.append(library := link(code, symbols))
    return [library[name] for name in symbols]
