"""Keeps gradients from being dropped: only forward is compiled, so backward runs the model again in PyTorch."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from boxwright._errors import Error, UnsupportedError

# Runs the model in PyTorch on other inputs, and gives the leaves of its result. It raises under `strict=True`.
Recompute = Callable[[list[Tensor]], list[Any]]


def attach_backward(
    leaves: list[Any],
    differentiable: list[int],
    inputs: list[Tensor],
    overwritten: list[int],
    parameters: list[Tensor],
    recompute: Recompute,
) -> list[Any]:
    """`leaves`, with those at the places `differentiable` joined to the autograd graph.

    The last leaves are what the inputs at the places `overwritten` are about to hold.
    """

    def protected(tensors: list[Tensor]) -> list[Tensor]:
        return [tensor.clone() if place in overwritten else tensor for place, tensor in enumerate(tensors)]

    def recompute_all(given: list[Tensor]) -> list[Any]:
        copies = protected(given)
        return [*recompute(copies), *(copies[place] for place in overwritten)]

    first_places = {id(leaves[place]): place for place in reversed(differentiable)}
    places = sorted(first_places.values())
    results = _Recomputed.apply((leaves, places, len(inputs), recompute_all), *protected(inputs), *parameters)
    attached = {id(leaves[place]): result for place, result in zip(places, results, strict=True)}
    return [attached.get(id(leaf), leaf) for leaf in leaves]


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[list[Any], list[int], int, Recompute], *sources: Tensor) -> tuple[Tensor, ...]:
        leaves, ctx.places, ctx.input_count, ctx.recompute = call
        ctx.set_materialize_grads(False)
        ctx.sources = sources
        ctx.save_for_backward(*(tensor for tensor in sources if not tensor.is_inference()))
        # Aliases with no history, which would make a cycle. A leaf's version tells if the caller has changed it.
        ctx.leaves = [
            (leaf.detach(), leaf._version) if isinstance(leaf, Tensor) and not leaf.is_inference() else None
            for leaf in leaves
        ]
        return tuple(leaves[place].detach() for place in ctx.places)  # Autograd forbids writes to a view made here.

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise UnsupportedError("backward(create_graph=True) cannot go through a compiled model")
        _ = ctx.saved_tensors  # Raises if a weight or an input has been written since.
        inputs = [tensor.detach().requires_grad_(tensor.requires_grad) for tensor in ctx.sources[: ctx.input_count]]
        sources = [*inputs, *ctx.sources[ctx.input_count :]]
        with torch.enable_grad():
            leaves = ctx.recompute(inputs)
        _check_same(ctx.leaves, leaves)

        pairs = [(leaves[place], gradient) for place, gradient in zip(ctx.places, gradients, strict=True)]
        pairs = [(leaf, gradient) for leaf, gradient in pairs if gradient is not None and leaf.requires_grad]
        wanted = [tensor for tensor, needed in zip(sources, ctx.needs_input_grad[1:], strict=True) if needed]
        found: dict[int, Tensor | None] = {}
        if pairs:
            with _hooks_off(wanted):
                results = torch.autograd.grad([p[0] for p in pairs], wanted, [p[1] for p in pairs], allow_unused=True)
            found = dict(zip(map(id, wanted), results, strict=True))
        return None, *(found.get(id(tensor)) for tensor in sources)


@contextlib.contextmanager
def _hooks_off(tensors: list[Tensor]) -> Iterator[None]:
    """A parameter's gradient hooks will run when the result reaches it, and must not run on the way too."""
    saved = [(hooks, dict(hooks)) for tensor in tensors if (hooks := tensor._backward_hooks)]
    for hooks, _ in saved:
        hooks.clear()
    try:
        yield
    finally:
        for hooks, entries in saved:
            hooks.update(entries)


def _check_same(compiled: list[tuple[Tensor, int] | None], recomputed: list[Any]) -> None:
    same = len(compiled) == len(recomputed)
    for entry, theirs in zip(compiled, recomputed, strict=False):
        if entry is None:
            continue
        ours, version = entry
        if not isinstance(theirs, Tensor) or ours.shape != theirs.shape:
            same = False
        elif ours._version == version and ours.numel():
            same = same and _close(ours, theirs.detach())
    if not same:
        raise Error(
            "backward: PyTorch's recomputed result differs from the compiled one, so its gradients would belong to "
            "other detections or values. Either the model changed since the call, or two scores nearly tie"
        )


def _close(ours: Tensor, theirs: Tensor) -> bool:
    if not ours.is_floating_point():
        return torch.equal(ours, theirs)
    largest = float(theirs.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(ours, theirs, rtol=0, atol=0.01 + 1e-4 * largest, equal_nan=True)
