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
_loaded: list[Any] = []  # Code stays for good: a thread may be running it at any time.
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


def _optimized(text: str, machine: Machine) -> tuple[Any, Any]:
    generator = _target_machine(machine)
    heading = f'target triple = "{machine.triple}"\ntarget datalayout = "{generator.target_data}"\n'
    # A context of its own, since a context never frees the types and constants that it has seen.
    module = llvm.parse_assembly(heading + text, llvm.create_context())
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=machine.level)
    tuning.loop_unrolling = machine.unroll
    tuning.loop_interleaving = tuning.loop_vectorization = machine.vectorize
    tuning.slp_vectorization = machine.vectorize
    builder = llvm.create_pass_builder(generator, tuning)
    passes = _listed_passes(machine.passes) if machine.passes else builder.getModulePassManager()
    passes.run(module, builder)
    return generator, module


def assembly(text: str, machine: Machine) -> str:
    with _lock:
        generator, module = _optimized(text, machine)
        return str(generator.emit_assembly(module))


def object_code(text: str, machine: Machine) -> bytes:
    with _lock:
        generator, module = _optimized(text, machine)
        return bytes(generator.emit_object(module))


@cache
def _linker() -> Any:
    _initialize()
    return llvm.create_lljit_compiler()


def load(code: bytes, symbols: Sequence[str]) -> list[int]:
    """Link an object against this process, and give the address of each of `symbols`."""
    with _lock:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in symbols:
            builder.export_symbol(name)
        _loaded.append(builder.link(_linker(), f"lanewise{next(_library_numbers)}"))
        return [_loaded[-1][name] for name in symbols]
