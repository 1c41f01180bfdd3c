"""`lanewise export --target wasm`: its files, run in node, against NumPy and plain Python."""

import inspect
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from lanewise.cli.main import main
from tests.wasm import exported

LIKES = [
    "BIAS=100",
    "values=int32[3], factor=int",
    "pixels=float32[7, 6]",
    "pixels=float64[2, 6]",
    "source=float32[4], target=float32[4], indices=int32[4]",
]
PRELUDE = """
const k = await (await import(process.argv[1])).load();
const range = (n, Class = Float32Array) => Class.from({ length: n }, (_, i) => i);
const refusal = (run) => { try { run(); } catch (e) { return `${e.name}: ${e.message}`; } };
const plain = (_, item) =>
  ArrayBuffer.isView(item) ? [...item] : typeof item === "bigint" ? `${item}` : item;
const lines = [], write = console.log;
console.log = (line) => lines.push(line);
"""
HEADER = "import numpy as np\nimport lanewise as lw\nW = np.ones(3)\n"


def export(what, folder, *likes):
    described = (part for like in likes for part in ("--like", like))
    return main(["export", str(what), "--target", "wasm", "-o", str(folder), *described])


def run_in_node(script, body):
    if shutil.which("node") is None:
        pytest.skip("needs node")
    text = f"{PRELUDE}write(JSON.stringify(await (async () => {{ {body} }})(), plain));"
    command = ["node", "--input-type=module", "-e", text, script.as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "a folder #1"
    assert export(exported.__file__, folder, *LIKES) == 0
    return folder / "exported.js"


@pytest.fixture
def node(script):
    return lambda body: run_in_node(script, body)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function.function)
    return first + next(number for number, line in enumerate(lines) if text in line)


def test_a_simple_kernel_is_small_and_names_no_folder(tmp_path):
    assert export(f"{exported.__file__}:saxpy", tmp_path) == 0
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert files.keys() == {"saxpy.wasm", "saxpy.js", "saxpy.d.ts", "package.json"}
    assert len(files["saxpy.wasm"]) < 20_000
    assert not any(str(Path(exported.__file__).parent).encode() in each for each in files.values())


def test_thread_kernels_run_over_an_extent_or_a_grid(node):
    y, sums = node("""
        const x = range(103), y = range(104).subarray(1), sums = new BigInt64Array(3);
        k.saxpy({ over: 50 }, 0.5, x, y);
        k.saxpy({ grid: 4, block: [32] }, 2, { data: x, shape: [103] }, y);
        k.saxpy({ over: 0 }, 9, x, y);
        k.saxpy({ grid: 1, block: 8 }, 9, range(0), range(0));
        const wide = BigInt64Array.from(range(15), (n) => BigInt(n) << 55n);
        k.block_sums({ grid: 3, block: 5, sharedBytes: 40 }, wide, sums);
        return [y, sums];""")
    x = np.arange(103)
    assert y == (x + 1 + 0.5 * x * (x < 50) + 2 * x).tolist()
    assert list(map(int, sums)) == (np.arange(15) << 55).reshape(3, 5).sum(axis=1).tolist()


def test_a_tile_kernel_takes_shapes(node):
    found = node("""
        const y = { data: new Float32Array(190), shape: [19, 10] };
        k.transpose({ grid: [2, 3] }, { data: range(190), shape: [10, 19] }, y);
        return y.data;""")
    assert found == np.arange(190).reshape(10, 19).T.ravel().tolist()


def test_constants_defaults_and_every_sort_of_number(node):
    first, second, out, wide = node("""
        const first = new Uint8ClampedArray(8), second = Buffer.alloc(4);
        k.lookup({ grid: 2 }, first, -3);
        k.lookup({ grid: 1, block: 4 }, second, 1n, 2);
        const out = new Float64Array(4), wide = { data: new BigUint64Array(1), shape: [] };
        k.numbers({ over: 1 }, out, wide, false, { re: 0.1, im: 2 }, 0.3, 2n ** 64n - 1n);
        return [first, [...second], out, wide.data];""")
    assert first == (exported.SQUARES[:8] + 97).astype(np.uint8).tolist()
    assert second == (exported.SQUARES[:8:2] + 101).astype(np.uint8).tolist()
    assert out == [-float(np.float32(0.1)), -2, 0.3, 0] and wide == [str(2**64 - 2)]


@pytest.mark.parametrize("make", ["range(80)", "k.alloc(Float32Array, 80).data.fill(0)"])
def test_overlapping_arrays_behave_as_in_python(node, make):
    places = [(0, 1), (1, 0), (3, 3), (0, 39), (0, 40)]
    found = node(f"""
        return {json.dumps(places)}.map(([from, to]) => {{
          const all = {make};
          all.set(range(80));
          k.running({{ over: 1 }}, all.subarray(from, from + 40), all.subarray(to, to + 40));
          return [...all];
        }});""")
    for (source, target), own in zip(places, found, strict=True):
        expected = np.arange(80, dtype=np.float32)
        exported.running.function(expected[source:][:40], expected[target:][:40])
        assert own == expected.tolist()


def test_resident_arrays_outlive_growth_and_their_memory_is_used_again(node):
    y, stale, freed, offsets, zeros, huge = node("""
        const y = k.alloc(Float32Array, 4), old = y.data;
        old.fill(1);
        k.saxpy({ over: 4 }, 2, new Float32Array(6e7).fill(3), old);
        const stale = refusal(() => k.saxpy({ over: 4 }, 2, range(4), old));
        k.saxpy({ over: 4 }, 2, range(4), y);
        const [a, b, c, last] = [8, 8, 8, 8].map((n) => k.alloc(Int32Array, [n]));
        const offset = a.data.byteOffset;
        b.data.fill(5);
        [a, c, b, b].forEach((each) => each.free());
        const joined = k.alloc(Int32Array, [3, 8]).data;
        return [y.data, stale, refusal(() => a.data), [offset, joined.byteOffset], joined,
                refusal(() => k.alloc(Float64Array, 2 ** 29))];""")
    assert y == [7, 9, 11, 13] and offsets[0] == offsets[1] and zeros == [0] * 24
    assert stale.startswith("TypeError: saxpy: y has a detached buffer")
    assert "has been freed" in freed and huge.startswith("RangeError: There is no room")


def test_bad_arguments_are_refused(node):
    call = "k.saxpy({ over: 4 }, "
    shaped = "k.transpose({ grid: 1 }, m, "
    cases = {
        call + "2, x)": "TypeError: saxpy takes (a, x, y), and was given 2",
        call + "2, x, x, x)": "TypeError: saxpy takes (a, x, y), and was given 4",
        call + "'2', x, x)": "TypeError: saxpy: a must be a number, and is a string",
        call + "2, [1], x)": "TypeError: saxpy: x must be of type Float32Array, and is an Array",
        call + "2, x, null)": "TypeError: saxpy: y must be of type Float32Array, and is null",
        call + "2, range(4, Int32Array), x)": "TypeError: saxpy: x must be of type Float32Array",
        call + "2, m, x)": "TypeError: saxpy: x must have rank 1, not 2",
        call + "2, gone, x)": "TypeError: saxpy: x has a detached buffer",
        shaped + "x)": "TypeError: transpose: y must have rank 2, not 1",
        shaped + "{ data: x })": "TypeError: transpose: y.shape must be an Array",
        shaped + "{ data: x, shape: [-2, -2] })": "TypeError: transpose: y.shape must be",
        shaped + "{ data: x, shape: [2, 3] })": "RangeError: transpose: y has shape [2,3], which",
        "k.lookup({ grid: 1 }, bytes, 128)": "RangeError: lookup: function is 128, which does not",
        "k.lookup({ grid: 1 }, bytes, 0.5)": "TypeError: lookup: function must be an integer",
        "k.lookup({ grid: 1 }, bytes, 0, 2n ** 63n)": "RangeError: lookup: größe is 92233",
        "k.lookup({ grid: 1 }, bytes, 0, 2 ** 60)": "RangeError: lookup: größe is too large",
        "k.lookup({ grid: 1, block: 2 }, bytes, 0)": "RangeError: lookup works only in blocks of",
        "k.saxpy(2, x, x)": "TypeError: The first argument of saxpy must be { over } or { grid,",
        "k.saxpy({ grid: 2 }, 2, x, x)": "TypeError: The first argument of saxpy",
        "k.saxpy({ over: 1.5 }, 2, x, x)": "TypeError: saxpy: over must be an integer",
        "k.saxpy({ over: -1 }, 2, x, x)": "RangeError: saxpy: over cannot be [-1]",
        "k.saxpy({ grid: 1, block: 0 }, 2, x, x)": "RangeError: saxpy: block cannot be [0]",
        "k.saxpy({ grid: 1, block: [64, 64] }, 2, x, x)": "RangeError: saxpy: a block can have",
        "k.saxpy({ grid: 2 ** 31, block: 1 }, 2, x, x)": "RangeError: saxpy: a grid can have",
        "k.saxpy({ grid: 1, block: 1, sharedBytes: 1e9 }, 2, x, x)": "RangeError: saxpy: shared",
        "k.block_sums({ over: 4 })": "TypeError: The first argument of block_sums must be { grid,",
        "k.transpose({ grid: 1, block: 1 }, m, m)": "TypeError: The first argument of transpose",
        "k.layer(m, 1)": "RangeError: No form of layer takes these arguments",
        "k.reuse(range(5), x)": "RangeError: reuse: source was exported for shape [4], and has",
        "k.reuse(x, x)": "RangeError: reuse uses source after writing target, and the two overlap",
        "k.alloc(Array, 4)": "TypeError: alloc takes a class such as Float32Array",
        "k.alloc(Int8Array, [2, -1])": "RangeError: alloc cannot make the shape [2,-1]",
    }
    *found, x = node(f"""
        const x = range(4), m = {{ data: x, shape: [2, 2] }}, bytes = new Uint8Array(4);
        const gone = range(4);
        structuredClone(gone, {{ transfer: [gone.buffer] }});
        return [{"".join(f"refusal(() => {each})," for each in cases)} x];""")
    assert [str(text)[: len(start)] for text, start in zip(found, cases.values(), strict=True)] == [
        *cases.values()
    ]
    assert x == [0, 1, 2, 3]


def test_a_fault_names_its_line_and_leaves_the_module_usable(node):
    (error, text), assertion, raised, gathered, y = node("""
        const y = range(4);
        let error;
        try { k.saxpy({ over: 4 }, 0, range(3), y); } catch (e) { error = [e, e.message]; }
        const others = [7, 0].map((x) => refusal(() => k.speak({ over: 1 }, x, 0, 7 - x)));
        const gathered = refusal(() => k.shift(range(4), range(4), Int32Array.of(0, 1, 9, 2)));
        k.saxpy({ over: 4 }, 1, range(4), y);
        return [error, ...others, gathered, y];""")
    line = line_of(exported.saxpy, "y[i] +=")
    assert (error["name"], error["exception"], error["line"]) == ("KernelError", "IndexError", line)
    assert text.splitlines()[:3] == [
        "IndexError: index 3 is out of bounds for axis 0 of an array with shape (3,)",
        f'  File "exported.py", line {line}, in saxpy',
        "    y[i] += a * x[i]",
    ]
    assert assertion.startswith("KernelError: AssertionError: x is 7.0\n")
    assert raised.startswith("KernelError: ValueError: seven\n")
    assert "index 9" in gathered and f"line {line_of(exported.shift, 'source[')}" in gathered
    assert y == [0, 2, 4, 6]


def test_print_gives_what_python_gives(node, capsys):
    floats = [0.0, -0.0, 0.5, 2.5, -0.125, 0.1, 1e-4, 1e-5, 999.9996, 1234567.0, 1e16, 1e22, -0.01]
    floats += [3e38, 1e-40, np.inf, -np.inf, np.nan]
    floats += (np.random.default_rng(0).standard_normal(22) * 10.0 ** np.arange(-9, 13)).tolist()
    cases = list(zip(floats, [0, -1, 255, 1234567, -(2**52)] * 8, strict=True))
    for x, n in cases:
        exported.speak.function(x, np.float32(x), n)
    found = node(f"""
        for (const [x, n] of {json.dumps(cases)}) k.speak({{ over: 1 }}, x, x, n);
        return lines;""")
    assert found == capsys.readouterr().out.splitlines()


@pytest.mark.parametrize(("kind", "rows"), [("Float32Array", 7), ("Float64Array", 2)])
def test_a_fused_function_returns_its_results(node, kind, rows):
    centred, rest = node(f"""
        const pixels = {{ data: range({6 * rows}, {kind}).map(Math.sin), shape: [{rows}, 6] }};
        k.layer(pixels, 3);
        return k.layer(pixels, 0.5);""")
    wanted, others = exported.layer.function(np.sin(np.arange(6 * rows)).reshape(rows, 6), 0.5)
    np.testing.assert_allclose(np.reshape(centred["data"], centred["shape"]), wanted, atol=1e-5)
    assert rest["__proto__"] == 1
    assert rest["summary"]["total"] == pytest.approx(others["summary"].total, rel=1e-5)
    assert list(map(int, rest["summary"]["best"])) == others["summary"].best.tolist()


def test_any_callable_takes_its_numbers_at_the_call(node):
    found = node("return [-7, 2n].map((factor) => k.scaled(range(3, Int32Array), factor));")
    assert found == [exported.affine(10, np.arange(3), factor).tolist() for factor in (-7, 2)]


def test_a_fused_function_reads_an_overlapping_argument_first(node):
    found, is_same = node("""
        const all = range(5), target = all.subarray(1), indices = Int32Array.of(0, 1, -2, 3);
        return [all, k.shift(all.subarray(0, 4), target, indices) === target];""")
    expected = np.arange(5)
    exported.shift.function(expected[:4], expected[1:], [0, 1, -2, 3])
    assert found == expected.tolist() and is_same


def test_load_takes_bytes_and_refuses_those_of_another_export(script, tmp_path):
    assert export(f"{exported.__file__}:running", tmp_path) == 0
    body = f"""
        const {{ load }} = await import(process.argv[1]), fs = await import("node:fs");
        const bytes = fs.readFileSync({json.dumps(str(script.with_suffix(".wasm")))});
        const own = await load(new Response(bytes));
        const other = load({json.dumps(str(tmp_path / "running.wasm"))});
        return [typeof own.saxpy, await other.catch((error) => error.message)];"""
    assert run_in_node(script, body) == [
        "function",
        "This is not the exported.wasm that was exported with this script.",
    ]


@pytest.mark.parametrize(
    ("source", "likes", "status", "message"),
    [
        ("@lw.kernel\ndef f(x, y): pass", [], 1, "no type is given for x, y"),
        ("@lw.kernel\ndef f(N: lw.Const[int]): pass", [], 1, "without the value of `N`"),
        ("@lw.kernel\ndef f(): W[0] = 1", [], 1, "This writes to `W`"),
        ("@lw.kernel\ndef f(z: complex): print(z)", [], 1, "cannot show this complex128"),
        ("@lw.kernel\ndef f(x): pass", ["y=int"], 1, "`y`, which is no parameter"),
        ("@lw.kernel\ndef f(x): pass", ["x=1", "x=2"], 1, "the same arguments"),
        ("@lw.kernel\ndef f(x): pass", ["x=float32[-1]"], 2, "does not describe arguments"),
        ("@lw.kernel\ndef f(x): pass", ["x=flaot32[1]"], 2, "flaot32"),
        ("@lw.kernel\ndef then(): pass", [], 1, "exported as `then`"),
        ("def f(): pass", [], 2, "defines no kernel or fused function"),
        ("@lw.fuse\ndef f(x: lw.Array[lw.int8, 1]): return -x", [], 1, '--like "x=int8[64]"'),
        ("@lw.fuse\ndef f(): W[0] = 2", [], 1, "This writes to `W`"),
        ("@lw.fuse\ndef f(n: int): return W[:n]", [], 1, "depends on the value of `n`"),
        ("@lw.fuse\ndef f(t: float): return W if t > 0 else -W", [], 1, "the value of `t`"),
        ("@lw.fuse\ndef f(t: float): return W * t**0.5", [], 1, "this uses `t`"),
    ],
)
def test_a_refused_export_explains_and_writes_nothing(
    tmp_path, capsys, source, likes, status, message
):
    (file := tmp_path / "refused.py").write_text(HEADER + source)
    assert export(file, tmp_path / "out", *likes) == status
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_bad_names_folders_and_targets(tmp_path, capsys):
    saxpy = f"{exported.__file__}:saxpy"
    (tmp_path / "saxpy.js").mkdir()
    (tmp_path / "file").touch()
    for what, folder, message in [
        (tmp_path / "missing.py:f", tmp_path, "there is no file"),
        (f"{saxpy},axpy", tmp_path, "has no kernel or fused function named axpy"),
        (saxpy, tmp_path / "file", "it is a file"),
        (saxpy, tmp_path, "saxpy.js is a folder"),
    ]:
        assert export(what, folder) == 2 and message in capsys.readouterr().err
    assert main(["export", saxpy, "--target", "gfx942", "-o", str(tmp_path)]) == 1
    assert "Nothing can be exported for gfx942" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "saxpy.js"]
