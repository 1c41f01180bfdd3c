"""All that a package needs in order to extend Lanewise. See docs/extending.md and backends.md.

Whatever is not here, or in `lanewise` itself, is private and may change with any release.
"""

# ruff: noqa: I001

# Hooks and new ops.
from lanewise.frontend.hooks import STAGES as STAGES
from lanewise.frontend.hooks import Call as Call
from lanewise.frontend.hooks import Hooks as Hooks
from lanewise.language.operations import Operation as Operation

# Declaring a back end.
from lanewise.targets.plugins import NumberedPlace as NumberedPlace
from lanewise.targets.plugins import Place as Place
from lanewise.targets.plugins import Plugin as Plugin
from lanewise.targets.records import Target as Target
from lanewise.targets.registry import register as register

# Compiling.
from lanewise.backends.protocols import Backend as Backend
from lanewise.backends.protocols import Cached as Cached
from lanewise.backends.protocols import Linkage as Linkage
from lanewise.backends.protocols import Outputs as Outputs
from lanewise.backends.protocols import Program as Program
from lanewise.backends.protocols import Request as Request
from lanewise.backends.protocols import Resources as Resources
from lanewise.backends.lazy import concurrent_property as concurrent_property
from lanewise.frontend.options import Options as Options
from lanewise.frontend.overlays import Overlays as Overlays
from lanewise.version import __version__ as __version__

# Running.
from lanewise.backends.protocols import Device as Device
from lanewise.backends.protocols import DeviceWithMemory as DeviceWithMemory
from lanewise.backends.protocols import Driver as Driver
from lanewise.backends.protocols import Gpu as Gpu
from lanewise.backends.protocols import Loaded as Loaded
from lanewise.backends import channels as channels
from lanewise.targets import launch_record as launch_record

# Exporting.
from lanewise.backends import exports as exports
from lanewise.backends import messages as messages
from lanewise.diagnostics.sites import Field as Field
from lanewise.diagnostics.sites import Formatted as Formatted
from lanewise.diagnostics.sites import Site as Site
from lanewise.diagnostics.sites import Template as Template
from lanewise.frontend.dtypes import DType as DType

# Errors.
from lanewise.diagnostics import CompileError as CompileError
from lanewise.diagnostics import KernelError as KernelError
from lanewise.diagnostics import LaunchError as LaunchError
from lanewise.diagnostics import Location as Location

# The IR and its dialects.
from lanewise.ir import Builder as Builder
from lanewise.ir import Constant as Constant
from lanewise.ir import Effect as Effect
from lanewise.ir import Function as Function
from lanewise.ir import Module as Module
from lanewise.ir import Op as Op
from lanewise.ir import OpKind as OpKind
from lanewise.ir import Parameter as Parameter
from lanewise.ir import Region as Region
from lanewise.ir import Value as Value
from lanewise.ir import types as types
from lanewise.ir.printer import show as show
from lanewise.dialects import amdgpu as amdgpu
from lanewise.dialects import core as core
from lanewise.dialects import gpu as gpu
from lanewise.dialects import nvgpu as nvgpu
from lanewise.dialects import simd as simd
from lanewise.dialects.verifier import verify as verify

# Passes.
from lanewise.passes.rewriting import Rewriter as Rewriter
from lanewise.passes.closures import close_functions as close_functions
from lanewise.passes.dead_code import remove_dead_code as remove_dead_code
from lanewise.passes.grid_barriers import lower_grid_barriers as lower_grid_barriers
from lanewise.passes.masks import add_masks as add_masks
from lanewise.passes.reports import lower_reports as lower_reports

# What overlays replace, and the types of the kernel language.
from lanewise.language import narrow_floats as narrow_floats
from lanewise.language import primitives as primitives
from lanewise.language.math import coefficients as coefficients
from lanewise.language.math import double_word as double_word
from lanewise.language.math import error_function as error_function
from lanewise.language.math import exponential as exponential
from lanewise.language.math import formats as formats
from lanewise.language.math import hyperbolic as hyperbolic
from lanewise.language.math import inverse_trigonometric as inverse_trigonometric
from lanewise.language.math import logarithm as logarithm
from lanewise.language.math import powers as powers
from lanewise.language.math import trigonometric as trigonometric
from lanewise.frontend.context import current as current
from lanewise.frontend.context import macro as macro

# LLVM.
from lanewise.llvm import machine as machine
from lanewise.llvm import operations as operations
from lanewise.llvm.emitter import Emitter as Emitter
from lanewise.llvm.emitter import Lowering as Lowering
from lanewise.llvm.generators import Generator as Generator
from lanewise.llvm.generators import generator_for as generator_for
from lanewise.llvm.machine import Machine as Machine

# A whole back end for any processor that LLVM knows.
from lanewise.backends.strands.backend import StrandBackend as StrandBackend
from lanewise.backends.strands.emitter import StrandEmitter as StrandEmitter
from lanewise.backends.strands.native import native_function as native_function
from lanewise.backends.strands.scheduler import resident_blocks as resident_blocks
from lanewise.backends.strands.host_device import HostDevice as HostDevice
from lanewise.backends.strands.outcomes import check_outcome as check_outcome
from lanewise.backends.strands.outputs import ObjectOutputs as ObjectOutputs
