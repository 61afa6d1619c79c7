"""Compares gradients with those of eager autograd."""

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import boxwright
from support import assert_same, compilations


def differentiated(function, parameters=()):
    """A function that gives the gradients of `function`'s arguments and of `parameters`, for seeded cotangents.

    Only arguments that require a gradient count. It also tells which results require one, and which inputs got none.
    """

    def as_leaf(x):
        return x.detach().requires_grad_(x.requires_grad)

    @torch.enable_grad()
    def gradients(*args, **kwargs):
        args, kwargs = tree_map_only(torch.Tensor, as_leaf, (args, kwargs))
        inputs = [x for x in (*_tensors_in((args, kwargs)), *parameters) if x.requires_grad]
        results = _tensors_in(function(*args, **kwargs))
        outputs = [y for y in results if y.requires_grad]
        generator = torch.Generator().manual_seed(len(outputs))
        # Sixteenths are exact in every dtype, so a run in a finer one has the same cotangents.
        cotangents = [(torch.randn(y.shape, generator=generator) * 8).ceil().to(y.dtype) / 8 + 1 / 16 for y in outputs]
        found = torch.autograd.grad(outputs, inputs, cotangents, allow_unused=True) if outputs else []
        return {
            "differentiable": [y.requires_grad for y in results],
            "unused": [gradient is None for gradient in found],
            "gradients": [gradient for gradient in found if gradient is not None],
        }

    return gradients


def _tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def relative_error(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    return ((found.double() - expected.double()).norm() / expected.double().norm().clamp(min=1e-30)).item()


def _both_gradients(function, calls, graphs):
    parameters = list(function.parameters()) if isinstance(function, torch.nn.Module) else []
    fast = boxwright.compile(function, strict=True)
    for args in calls:
        wanting = tree_map_only(torch.Tensor, lambda x: x.detach().requires_grad_(x.is_floating_point()), args)
        yield differentiated(fast, parameters)(*wanting), differentiated(function, parameters)(*wanting)
    assert graphs is None or compilations(fast) == graphs


def check_gradients(function, *calls, graphs=1, tolerance=2e-5):
    """Element by element, for each tuple of arguments. NaN must be just where eager's is."""
    for found, expected in _both_gradients(function, calls, graphs):
        assert_same(found, expected, tolerance)


def check_gradient_norms(function, *calls, graphs=1, tolerance=1e-4):
    """By the relative L2 error of each gradient, which suits long sums."""
    for found, expected in _both_gradients(function, calls, graphs):
        assert expected["gradients"]
        errors = [relative_error(*pair) for pair in zip(found.pop("gradients"), expected.pop("gradients"), strict=True)]
        assert found == expected
        assert all(error <= tolerance for error in errors), errors
