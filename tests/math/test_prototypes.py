"""A library function is traced once for each type, and its copies mean what the original does."""

import math

import numpy as np

import lanewise as lw
from lanewise import gpu
from lanewise.frontend import calls
from lanewise.language.math import trigonometric


def waves(x, y, out):
    i = gpu.global_id(0)
    total = 0.0
    for k in range(3):
        total += math.sin(x[i] + k) * math.cos(y[i]) + math.sin(np.float32(k)) + x[i] ** x[i]
        total += math.pow(x[i], y[i]) - math.pow(y[i], x[i]) + math.sin(np.float32(x[i]))
    out[i] = total


def test_each_copy_has_its_own_arguments(place):
    x, y = np.random.default_rng(0).uniform(0.5, 3, (2, 64))
    out, single = np.zeros(64), np.float32
    lw.kernel(waves).on(place).over(64)(x, y, out)
    trips = [np.sin(x + k) * np.cos(y) + np.sin(single(k)) + x**x for k in range(3)]
    expected = sum(trips) + 3 * (x**y - y**x + np.sin(single(x)))
    np.testing.assert_allclose(out, expected, rtol=0, atol=2e-6)


def test_one_walk_for_each_type(monkeypatch):
    walked, inline = [], calls.inline

    def counted(tracer, body, arguments):
        walked.append(body.source.function)
        return inline(tracer, body, arguments)

    monkeypatch.setattr(calls, "inline", counted)
    lw.compile(waves, *np.ones((3, 4)))
    assert walked.count(trigonometric.sincos.__name__) == 2


def test_a_copy_has_the_line_of_its_own_call():
    def twice(x):
        x[0] = math.exp(x[0])
        x[1] = math.exp(x[1])

    ops = lw.compile(twice, np.ones(2)).trace.module.walk()
    lines = [op.location.chain()[-1].line for op in ops if op.kind.name == "fma"]
    first = twice.__code__.co_firstlineno + 1
    assert lines.count(first) == lines.count(first + 1) == len(lines) // 2 > 0
