"""Members of enums that are chosen at run time. The oracle is plain Python."""

import enum

import numpy as np
import pytest
from language_checks import assert_like_python, define, refusal, run

import lanewise as lw


class Light(enum.Enum):
    RED = 7
    AMBER = -2
    GREEN = 40
    STOP = 7

    def following(self):
        return Light.GREEN if self is Light.RED else Light.AMBER if self.goes else Light.RED

    @property
    def goes(self):
        return self == Light.GREEN


class Coin(enum.Enum):
    SMALL = (1.5, 3)
    LARGE = (2.25, 8)

    def __init__(self, radius, weight):
        self.radius = radius

    def __lt__(self, other):
        return self.radius < other.radius


class Level(enum.IntEnum):
    LOW = 7
    HIGH = 300


class Access(enum.Flag):
    READ, WRITE, RUN = 1, 2, 4


def plain(n, start):
    light = start
    for _ in range(n):
        light = light.following()
    listed = (Light.RED, Light.GREEN)[n % 2]
    tests = light is Light.STOP, light != listed, light in (Light.AMBER, listed), light == 7
    others = light == Level.LOW, light is None, bool(light), isinstance(light, Light)
    return light.value, tests, others, Light(light.value).goes


def with_any_values(n):
    coin = Coin.LARGE if n % 3 else Coin.SMALL
    return coin.value, coin.radius, coin == Coin.SMALL, coin < Coin.LARGE


def integers(n):
    level = Level.HIGH if n % 2 else Level.LOW
    mixed = level if n % 3 else 5
    tests = level is Level.LOW, level == 7, level > n
    return level, level.value, level + n, mixed, tests, level.bit_length(), np.int16(level)


def flags(n):
    access = Access(n % 8)
    if n % 3:
        access |= Access.WRITE
    return access.value, Access.WRITE in access, bool(access & Access.RUN), access == Access(3)


@pytest.mark.parametrize("function", [with_any_values, integers, flags])
def test_gives_what_python_gives(place, function):
    assert_like_python(place, function)


def test_a_state_machine_that_starts_from_an_argument(place):
    for start in (Light.RED, Light.AMBER):
        assert_like_python(place, plain, start)


def test_a_value_that_no_member_has(place):
    def look_up(x):
        x[0] = Light(x[0]).value

    with pytest.raises(lw.KernelError, match="ValueError: 8 is not a Light"):
        run(place, look_up, np.array([8]))


@pytest.mark.parametrize(
    "line, words",
    [
        ("x[0] = m", "A number is needed here, and this is a member of Light"),
        ("x[0] = m < Light.RED", "does not take a member of Light"),
        ("print(m.name)", "must be known at compile time"),
        ("x[0] = (m if x[1] else Coin.SMALL).value", "a member of Coin on another"),
    ],
)
def test_refusals(line, words):
    text = f"def f(x):\n    m = Light.RED if x[0] else Light.GREEN\n    {line}"
    assert words in refusal(define(text, Light=Light, Coin=Coin), np.zeros(2)).message
