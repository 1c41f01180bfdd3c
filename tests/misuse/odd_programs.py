"""Seeded programs that are mostly wrong: mutants of valid ones, and odd calls of every builtin."""

import ast
import builtins
import cmath
import functools
import inspect
import itertools
import math
import operator
import random
import re
import warnings
from typing import NamedTuple

import numpy as np
from valid_programs import PROGRAMS

import lanewise as lw
from lanewise import amdgpu, cuda, gpu, nvgpu, tile, types
from lanewise.frontend.context import Macro
from lanewise.fusion.numpy_api.operands import FUNCTIONS
from lanewise.fusion.tracing.values import Traced
from lanewise.language import registry


class Pair(NamedTuple):
    low: int
    high: float


NAMES = {
    **{each.__name__.rpartition(".")[2]: each for each in (amdgpu, cuda, gpu, nvgpu, tile, types)},
    **{each.__name__: each for each in (cmath, itertools, math, operator, Pair)},
    **{"lw": lw, "np": np, "RECORD": np.dtype([("a", "f4"), ("b", "i2", 3)])},
}
CONSTANTS = """
0; 1; 2; 3; -1; 7; 8; 16; 33; 64; 128; 1000; -9; 2**31; 2**63; 2**64; -2**63; 10**30; 0.0; 0.5; 2.0;
1e300; math.inf; math.nan; 1j; True; False; None; ...; ''; 'a'; 'c'; 'add'; 'float32'; b'a'; ();
(0,); (1,); (0, 0); (1, 0); (8, 8); (16, 16); (3, 5); (-1, 2); (0, 0, 0); (16, 16, 16);
(2**40, 2**40); (1,) * 40; ((1, 2), 3); (None, 1); (0.5, 1); ('a', 'b'); {}; {'a': 1}; {1};
slice(1, None); range(3); range(0); np.float32(2); np.int8(-1); np.uint64(1); np.bool_(True);
np.timedelta64(1, 's'); int; float; str; object; lw.bool_; lw.int8; lw.uint16; lw.int64; lw.float16;
lw.bfloat16; lw.float64; lw.float8_e4m3fn; lw.complex64; RECORD; 'M8[s]'; 'U3'; np.add; max; math;
Pair(1, 2); lambda: 0; lambda a: a; lambda a, b: a + b; lambda a, b: None; lambda a, b: (a, b)
"""
VALUES = """
x; m; h; q; u; z; n; s; n; s; n > 1; (n, n); (n, s); x[0]; q[0]; h[0, 0]; u[0, 0, 0]; z[0]; x[:0];
x[::-1]; m.T; m[0]; h[:16, :16]; u[0]; x[None]; q[:4]; x[0, ...]; (x, x); (x, m); x.shape; h.dtype
"""
IN_KERNELS = """
gpu.thread_id(0); q[gpu.thread_id(0)]; x[gpu.global_id(0)]; lw.bfloat16(s); lw.uint64(n);
lw.int8(n); lw.float8_e5m2(s); lw.float64(s); range(n); f'{n}'; (k for k in x); zip(x, q);
slice(n, None); gpu.shared(64, lw.float32); gpu.shared((16, 16), lw.float16);
gpu.local(4, lw.int32); gpu.shared((64, 64), lw.float16, swizzle=True); gpu.local((), lw.float64);
gpu.shared(0, lw.int8); gpu.dynamic_shared(lw.int32); gpu.local(2, RECORD); gpu.local(2, RECORD)[0];
gpu.local(3, 'U3')[n]; gpu.local(3, 'm8[s]')[n]; x if n else gpu.shared(4, lw.float32);
gpu.shared(4, lw.bool_); x.sum; gpu.zero_fragment((16, 16), lw.float32); ValueError('a');
gpu.barrier()
"""
IN_TILES = """
tile.arange(8); tile.arange(8) > n; tile.load(x, (0,), (8,)); tile.load(m, (0, 0), (8, 8));
tile.load(h, (0, 0), (16, 16)); tile.load(z, (0,), (5,)); tile.load(u, (0, 0, 0), (1, 3, 2));
tile.zeros((1, 1), lw.bfloat16); tile.load(q, (n,), (8,)); (tile.arange(8),);
tile.load(x, (0,), (1,)); (tile.arange(8)[:, None], tile.arange(8));
tile.load(m, (0, 0), (8, 8)) > 0; tile.arange(8).sum()
"""
IN_GRAPHS = "x > 0; m > 0; x.sum(); m[:0]; np.ones(3); np.zeros((0, 2)); [1, 2]; [x, x]; q[:, None]"
STATEMENTS = """
return; return $; break; continue; pass; del x; global n2; import math; yield $; raise $;
assert $, $; a, b = $; $[$] = $; $.real = $; x[$] += $; v = $; [$ for k in $]; *a, b = $;
print($, end=$); for k in $: $; while $: $; if $: return; with $: pass; class C: pass; f'{$:{$}}';
v: $ = $; for k in range(n): x = $; for k in range(n): n = $; x[0] = $ if n else $; $(*$, **$);
gpu.barrier()
"""
WRAPPERS = """
-@; ~@; not @; @[$]; @[$:$:$]; @($); (@, $); @.T; @.real; @.shape; @.astype($); @.view($); @ @ $;
@ if n else $; @ and $; $ < @ < $; @ in $; @ is $; @ ** $; @ // $; $ << @; @ * $; @.reshape($);
(*@,)
"""
ENCLOSURES = [
    *(f"if {test}:\n $" for test in ("n", "x[0] > 0", "gpu.thread_id(0) % 3", "x.size > 9")),
    *(
        f"for _ in {items}:\n $"
        for items in ("range(n)", "(0, 1)", "range(0)", "range(q[gpu.lane_id()])")
    ),
    "for _ in range(n):\n $\n if q[_]: break",
    "while q[gpu.global_id(0)]:\n $\n if s: return",
    "while True:\n $",
    "while gpu.atomic_load(q, 0):\n $",
    "def g(k):\n $\n if k: g(k - 1)\ng(n)",
    "if n:\n $\n raise ValueError(n)",
    "if q[gpu.thread_id(0)]: return\nif n > 1:\n $\nelse:\n assert s",
]
OPTIONS = """
fastmath=True; opt_level=0; opt_level=1; lineinfo=True; max_registers=32; forbid={'float64'}
"""
OF_KERNELS = """
boundscheck=False; exceptions=False; recursion_limit=3; unroll_limit=2; frozen=True; cluster=2
"""
OF_KIND = {
    "tiles": """
    warps=1; warps=3; warps=8; warps=32; stages=1; stages=7; matrix='warp'; matrix='scalar';
    copy='async'; copy='plain'; store='plain'; late_stores=True; persistent=True; multicast=True;
    occupancy=16; blocks=1
    """,
    "numba": "fastmath=True; debug=True, opt=False; lineinfo=True; launch_bounds=64",
    "fused": "strategy='Distribute'; strategy='VectorDistribute'; strategy='TileAndFuse'",
}
OF_THREADS = """
literals='wide'; literals='narrow'; integers='wide'; block=48; block=(8, 2, 4); dependent=True;
simd='loops'; launch_bounds=(128, 4); merge=4
"""
DTYPES = """
bool; lw.int8; lw.uint16; lw.int32; lw.uint32; lw.int64; lw.uint64; lw.float16; lw.bfloat16;
lw.float32; lw.float64; lw.float8_e4m3fn; lw.float8_e5m2fnuz; lw.complex64; lw.complex128; 'm8[s]';
'S2'; RECORD
"""
LAYOUTS = """
@; @; @; @; @; @; @.T; @[::-1]; @[..., ::2]; @[1:]; @[..., 1:]; @[:0]; @[:1]; @[None]; @[0, ...];
np.broadcast_to(@[:1], @.shape)
"""


def _split(*texts):
    return [each.strip() for text in texts for each in text.split(";")]


class Case(NamedTuple):
    kind: str
    body: str
    options: str = ""  # The decorator's.
    arguments: str = ""  # Keywords that replace some of the usual ones.


class _Odd:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.kind = self.pick(["threads", "tiles", *PROGRAMS])
        own = {"tiles": IN_TILES, "fused": IN_GRAPHS}.get(self.kind, IN_KERNELS)
        self.pools = [_split(each) for each in (CONSTANTS, VALUES, own)]

    def text(self):
        return f"({self.pick(self.pick(self.pools))})"

    def filled(self, template):
        first, *rest = template.split("$")
        return first + "".join(self.text() + each for each in rest)

    def expression(self, text=None):
        return ast.parse(text or self.text(), mode="eval").body

    def instead_of(self, node, others):
        odds = self.random.random()
        if isinstance(node, ast.Constant) and type(node.value) is int and odds < 0.6:
            sizes = 0, 1, -1, node.value + 1, node.value - 1, node.value * 2, node.value * 64
            return ast.Constant(self.pick(sizes))
        if isinstance(node, ast.Call) and odds < 0.3:
            return self.changed_call(node)
        if isinstance(node, ast.Attribute) and odds < 0.7:
            owner = NAMES.get(ast.unparse(node.value))
            names = getattr(owner, "__all__", None) or _methods(self.kind)
            return ast.Attribute(node.value, self.pick(sorted(names)), ast.Load())
        if isinstance(node, ast.BinOp) and odds < 0.5:
            return ast.BinOp(node.left, self.pick(ast.operator.__subclasses__())(), node.right)
        if odds < 0.7:
            return self.expression()
        if odds < 0.85:
            return self.expression(ast.unparse(self.pick(others)))
        wrapper = self.filled(self.pick(_split(WRAPPERS)))
        return self.expression(wrapper.replace("@", f"({ast.unparse(node)})", 1))

    def option(self):
        own = OF_KIND.get(self.kind, OF_THREADS)
        more = {"numba": [], "fused": [OPTIONS]}.get(self.kind, [OPTIONS, OF_KERNELS])
        option = self.pick(_split(own, own, *more))
        is_odd = self.random.random() < 0.1
        return f"{option.partition('=')[0]}=({self.pick(self.pools[0])})" if is_odd else option

    def arguments(self, body):
        used = sorted(set(re.findall(r"\b[xmhquzns]\b", body)) | {"x"})
        dtype, given = self.pick(_split(DTYPES)), []
        for name in self.random.sample(used, self.random.randint(1, len(used))):
            dtype = self.pick([dtype, dtype, self.pick(_split(DTYPES))])
            if name in "ns":
                item = self.pick([f"np.ones((), {dtype})[()]"] * 3 + [self.pick(self.pools[0])])
            else:
                item = self.pick(_split(LAYOUTS)).replace("@", f"np.ones({name}.shape, {dtype})")
            given.append(f"{name}=({item})")
        return ", ".join(given)

    def changed_call(self, call):
        arguments = list(call.args)
        if self.random.random() < 0.4:
            self.random.shuffle(arguments)
        elif arguments and self.random.random() < 0.5:
            arguments.remove(self.pick(arguments))
        else:
            arguments.append(self.expression())
        return ast.Call(call.func, arguments, call.keywords)

    def enclose(self, tree):
        """Put some statements under odd control, perhaps with those of another program."""
        kinds = [self.kind] * 2 + ["threads", "nvidia", "amd"] * (self.kind != "fused")
        if self.random.random() < 0.4:
            other = ast.parse(self.pick(PROGRAMS[self.pick(kinds)])).body
            position = self.random.randrange(len(tree.body) + 1)
            tree.body[position:position] = other
        first, last = sorted(self.random.sample(range(len(tree.body) + 1), 2))
        text = "\n".join(map(ast.unparse, tree.body[first:last])).replace("\n", "\n ")
        tree.body[first:last] = ast.parse(self.pick(ENCLOSURES).replace("$", text)).body

    def mutate(self, tree):
        if self.random.random() < 0.3:
            self.enclose(tree)
            return
        if self.random.random() < 0.2:
            bodies = [node.body for node in ast.walk(tree) if hasattr(node, "body")]
            body = self.pick([each for each in bodies if isinstance(each, list)])
            own = ast.unparse(self.pick(tree.body))
            new = ast.parse(self.pick([own, self.filled(self.pick(_split(STATEMENTS)))])).body
            position = self.random.randrange(len(body))
            body[position : position + self.pick([0, 1])] = new
            return
        nodes = [node for node in ast.walk(tree) if _is_read(node)]
        old = self.pick(nodes)
        _Replacing(old, self.instead_of(old, nodes)).visit(tree)


class _Replacing(ast.NodeTransformer):
    def __init__(self, old, new):
        self.old, self.new = old, new

    def visit(self, node):
        return self.new if node is self.old else self.generic_visit(node)


def _is_read(node):
    is_module = isinstance(node, ast.Name) and node.id in NAMES
    is_written = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
    is_part = isinstance(node, ast.Slice | ast.Starred | ast.FormattedValue)
    return isinstance(node, ast.expr) and not (is_module or is_written or is_part)


def mutant(seed):
    """A valid program with a change or two. The result is always Python."""
    odd = _Odd(seed)
    while True:
        tree = ast.parse(odd.pick(PROGRAMS[odd.kind]))
        try:
            for _ in range(odd.pick([1, 1, 1, 2, 3])):
                odd.mutate(tree)
            body = ast.unparse(ast.fix_missing_locations(tree))
            with warnings.catch_warnings(action="ignore"):
                compile(source_of(body), "<mutant>", "exec")
        except (SyntaxError, ValueError, IndexError):
            continue
        if odd.kind != "fused" or "while" not in body:  # Python itself runs that loop.
            return Case(odd.kind, body)


def odd_setting(seed):
    """A valid program, with other options or other sorts of arguments."""
    odd = _Odd(seed)
    body = odd.pick(PROGRAMS[odd.kind])
    options = {each.partition("=")[0]: each for each in (odd.option() for _ in range(seed % 4))}
    arguments = odd.arguments(body) if odd.random.random() < 0.8 else ""
    return Case(odd.kind, body, ", ".join(options.values()), arguments)


def source_of(body):
    return "def f(x, m, h, q, u, z, n, s):\n    " + body.replace("\n", "\n    ") + "\n"


def _public(name):
    owner = eval(name, dict(NAMES))
    names = getattr(owner, "__all__", dir(owner))
    return {f"{name}.{each}": getattr(owner, each, None) for each in names if each[0] != "_"}


@functools.cache
def _methods(kind):
    if kind == "fused":
        return [name for name in dir(Traced) if hasattr(np.ndarray, name) and name[0] != "_"]
    tables = registry.ARRAY_ATTRIBUTES, registry.NUMBER_ATTRIBUTES
    return sorted(registry.TILE_ATTRIBUTES if kind == "tiles" else {*tables[0], *tables[1]})


@functools.cache
def builtins_of(kind):
    """What can be called there, with the parameters that have names. `$` stands for an owner."""
    python = {name: item for name, item in vars(builtins).items() if name != "breakpoint"}
    for module in ("np", "np.linalg", "math", "cmath", "operator", "itertools"):
        python |= _public(module)
    known = registry.TILE_IMPLEMENTATIONS if kind == "tiles" else registry.IMPLEMENTATIONS
    if kind == "fused":
        known = {*map(id, FUNCTIONS), *(id(f) for f in python.values() if isinstance(f, np.ufunc))}
    python = {name: item for name, item in python.items() if id(item) in known}
    modules = {
        "threads": ["gpu", "lw.random"],
        "nvidia": ["nvgpu"],
        "amd": ["amdgpu"],
        "tiles": ["tile", "lw.random"],
        "numba": ["cuda", "cuda.atomic", "cuda.fp16", "cuda.shared", "cuda.local", "cuda.const"],
    }.get(kind, [])
    own = {name: item for module in modules for name, item in _public(module).items()}
    own = {name: item for name, item in own.items() if kind != "numba" or isinstance(item, Macro)}
    if kind in ("nvidia", "amd"):
        return own
    return own | python | {f"$.{name}": None for name in _methods(kind)}


def odd_call(seed):
    """One call of a builtin. The seeds go through all of them in turn."""
    odd = _Odd(seed)
    callees = builtins_of(odd.kind)
    name = sorted(callees)[seed % len(callees)]
    callee = registry.IMPLEMENTATIONS.get(id(callees[name]), callees[name])
    try:
        parameters = list(inspect.signature(callee).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    required = sum(each.default is each.empty and each.kind < 2 for each in parameters)
    count = getattr(callees[name], "nin", required or odd.pick([0, 1, 1, 2]))
    arguments = [odd.text() for _ in range(count + odd.pick([0] * 6 + [1, 1, -1]))]
    optional = [each.name for each in parameters if each.default is not each.empty]
    if odd.random.random() < 0.4:
        arguments.append(
            f"{odd.pick(optional or ['axis', 'dtype', 'out', 'keepdims'])}={odd.text()}"
        )
    own = f"({odd.pick(odd.pick(odd.pools[1:]))})"
    if odd.kind in ("tiles", "fused") and arguments and "=" not in arguments[0] and "$" not in name:
        arguments[0] = odd.pick([arguments[0], own, own])
    call = f"{name.replace('$', own)}({', '.join(arguments)})"
    return Case(odd.kind, f"return {call}" if odd.kind == "fused" else f"keep(x, {call})")


def keep(x, item):
    """Store what can be stored, so that the code for it is generated."""
    if isinstance(item, tuple):
        for each in item:
            keep(x, each)
    elif isinstance(item, np.ndarray):
        keep(x, item.sum())
    elif isinstance(item, (int, float, complex, np.generic)):
        x[gpu.block_id(0)] += abs(item)


NAMES["keep"] = keep
