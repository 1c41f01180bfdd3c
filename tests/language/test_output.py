"""print, assert and raise."""

import ml_dtypes
import numpy as np
import pytest
from language_checks import assert_assembles, define, run

import lanewise as lw
from lanewise import gpu


def printing(x, z, n):
    print()
    print("plain", 1, 2.5, None, (1, "a"), "100% {braces} é")
    print(x[0], x[1], n, n > 2, x[0] > 2, z[0], x.shape, (n, (x[0], "s")), x.dtype)
    print(f"{x[0]:.3f}|{n:>6}|{n:#x}|{x[1]!r}|{n=}|{x[0]:{n}.{n - 3}e}|{z[0]:.1f}")
    print(n, -n, sep=", ", end=";\n")
    print("a" + str(n) + f"{np.uint64(n) - np.uint64(1)}", np.int8(-n), np.float16(x[0]), n / 3)
    for k in range(n - 3):
        print(f"trip {k}", format(k / 2, "05.1f"))


def test_print_gives_what_python_prints(place, capsys):
    arguments = np.array([0.1, -np.inf], np.float32), np.array([1 - 2j], np.complex64), 5
    printing(*arguments)
    expected = capsys.readouterr().out
    run(place, printing, *arguments)
    assert capsys.readouterr().out == expected
    assert_assembles(printing, *arguments)


def test_each_thread_prints_whole_lines(place, capsys):
    @lw.kernel
    def f(x):
        i = gpu.global_id(0)
        if i % 3 == 0:
            print(f"{i}: {x[i]:.1f}")

    f.on(place).over(100)(np.arange(100).astype(ml_dtypes.bfloat16))
    lines = capsys.readouterr().out.splitlines()
    assert sorted(lines) == sorted(f"{i}: {i}.0" for i in range(0, 100, 3))


class TooLargeError(ValueError):
    pass


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("assert n < 3", "AssertionError"),
        ("assert n < 3 or x[0], f'n is {n}'", "AssertionError: n is 7"),
        ("if n > 3: raise KeyError", "KeyError"),
        ("if n > 3: raise TooLargeError(f'{n / 2} > 1') from None", "TooLargeError: 3.5 > 1"),
        ("if n > 3: raise ValueError('bad', n)", "ValueError: ('bad', 7)"),
        ("x[0] = 2 ** (2 - n)", "ValueError: an integer cannot be raised to the negative power -5"),
    ],
)
def test_a_failing_thread_reports_its_line_and_ends(place, statement, message):
    f = define(f"def f(x, n):\n    {statement}\n    x[1] = n", TooLargeError=TooLargeError)
    x = np.zeros(2)
    with pytest.raises(lw.KernelError) as caught:
        run(place, f, x, 7)
    assert (caught.value.message, caught.value.location.chain()[-1].line) == (message, 2)
    assert x[1] == 0
    run(place, f, x, 2)
    assert x[1] == 2
