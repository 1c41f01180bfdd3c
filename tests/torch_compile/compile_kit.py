"""Runs a function compiled and in eager mode, and compares all that a user could see."""

import copy
import warnings

import torch
from torch.utils import _pytree as pytree

from lanewise.integrations.torch_compile import report


def compiled(function, **settings):
    return torch.compile(function, backend="lanewise", fullgraph=True, **settings)


def long_strides(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def check(function, *arguments, stays=(), **settings):
    """`stays` has the operators that are expected to stay in PyTorch. Gives the report."""
    ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
    with report() as found, warnings.catch_warnings():
        warnings.filterwarnings("error", ".* stay in PyTorch")
        torch.manual_seed(1)
        results = compiled(function, **settings)(*ours)
    torch.manual_seed(1)
    expected = function(*theirs)
    torch.testing.assert_close((results, ours), (expected, theirs), equal_nan=True)
    for result, own in zip(*map(pytree.tree_leaves, (results, expected)), strict=True):
        assert long_strides(result) == long_strides(own)
    assert {each.name.split(".")[1] for each in found.fallbacks} == set(stays)
    return found


def error(result, exact):
    return float((result.double() - exact).norm() / exact.double().norm())


def require_as_accurate(model, given, dtype, pick=lambda results: results[0], **named):
    """Against eager mode in a wider type. Gives the report.

    In float32 the order of sums decides the error, so that is bounded in roundings. A narrow type's
    is bounded by that of eager mode in the same type.
    """
    wide = torch.float64 if dtype is torch.float32 else torch.float32

    def typed(kind):
        return given.to(kind) if given.is_floating_point() else given

    with torch.no_grad():
        exact = pick(model.eval().to(dtype).to(wide)(typed(wide), **named))
        eager = pick(model.to(dtype)(typed(dtype), **named))
        with report() as found:
            ours = pick(torch.compile(model, backend="lanewise")(typed(dtype), **named))
    assert ours.dtype is dtype and ours.shape == eager.shape
    bound = 16 * torch.finfo(dtype).eps if dtype is torch.float32 else 1.5 * error(eager, exact)
    assert error(ours, exact) <= bound
    return found
