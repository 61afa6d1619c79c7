"""One call of a model, which can be run again and again from the same state, and leaves no trace."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from boxwright._agreement.eager_only import eager_only
from boxwright._agreement.named_results import Leaves, leaves_of, map_tensors
from boxwright._agreement.python_state import PythonState
from boxwright._errors import UnsupportedError
from boxwright._guards.reachable import Reachable
from boxwright._torch.generators import GeneratorStates
from boxwright._torch.modules import Arguments
from boxwright._torch.tensors import is_strided
from boxwright._torch.trees import flatten
from boxwright._values.trees import rebuild

Function = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Outcome:
    """It is on the CPU, where it is judged."""

    results: Leaves
    written: dict[str, Tensor]  # What the call left in the buffers and arguments that it changed.
    gradients: dict[str, Tensor | None]
    generator: Tensor  # The state of PyTorch's, afterwards.


def with_tensors(value: Any, function: Callable[[Any], Any]) -> Any:
    """A copy of `value` with `function` applied to each tensor. Raises UnsupportedError if it cannot be taken apart."""
    tensors, outline = flatten(value)
    made = {key: function(tensor) for key, tensor in {id(tensor): tensor for tensor in tensors}.items()}
    return rebuild(outline, (made[id(tensor)] for tensor in tensors))


def copy_of(value: Any) -> Any:
    """Without history, but wanting a gradient where `value` did."""
    return with_tensors(value, lambda tensor: tensor.detach().clone().requires_grad_(tensor.requires_grad))


def are_equal(first: Tensor, second: Tensor) -> bool:
    if first.shape != second.shape:
        return False
    second = second.to(first.device)
    return torch.equal(first, second) or bool(((first == second) | (first.isnan() & second.isnan())).all())


class RepeatableCall:
    def __init__(self, model: Function, arguments: Arguments, names: dict[int, str], differentiates: bool) -> None:
        """`names` has those of the model's tensors, by id."""
        self.model = model
        self.arguments = arguments
        self.differentiates = differentiates

        given = {**leaves_of(arguments[0], "args"), **leaves_of(arguments[1], "kwargs")}
        names = {id(leaf): name for name, leaf in given.items()} | names
        self._tensors = {
            names.get(id(tensor), f"tensor {number}"): tensor
            for number, tensor in enumerate(self._tensors_at_risk())
            if is_strided(tensor) and not tensor.is_meta
        }
        self.originals = {name: tensor.detach().to("cpu", copy=True) for name, tensor in self._tensors.items()}

    def compiled(self, function: Function, backward: bool = True) -> Outcome:
        return self._run(function, contextlib.nullcontext(), backward, lambda tensor: tensor)

    def eager(
        self,
        watching: contextlib.AbstractContextManager[Any],
        backward: bool = True,
        stand_in: Callable[[Tensor], Tensor] = lambda tensor: tensor,
    ) -> Outcome:
        """`watching` is around the forward call. `stand_in` gives what that call wrote to in the place of a tensor."""
        with eager_only():
            return self._run(self.model, watching, backward, stand_in)

    def _run(
        self,
        function: Function,
        watching: contextlib.AbstractContextManager[Any],
        backward: bool,
        stand_in: Callable[[Tensor], Tensor],
    ) -> Outcome:
        with self._from_the_start(), torch.set_grad_enabled(self.differentiates):
            with watching:
                args, kwargs = self._fresh_arguments()
                result = function(*args, **kwargs)
            generator, results = self._state_of_generators(), leaves_of(result, "output")
            gradients = self._gradients_of(results) if backward and self.differentiates else {}
            now = {name: stand_in(tensor).detach() for name, tensor in self._tensors.items()}
            written = {name: each.clone() for name, each in now.items() if not are_equal(each, self.originals[name])}
            # A result may be a view of something that is about to be put back.
            results = map_tensors(lambda tensor: tensor.detach().clone() if written else tensor.detach(), results)
            return Outcome(
                map_tensors(Tensor.cpu, results),
                map_tensors(Tensor.cpu, written),
                map_tensors(Tensor.cpu, gradients),
                generator,
            )

    def _fresh_arguments(self) -> Arguments:
        """Autograd would refuse a write to a leaf, and would remember one to any other tensor."""
        if self.differentiates:
            with contextlib.suppress(UnsupportedError):
                fresh: Arguments = with_tensors(
                    self.arguments, lambda each: each.clone() if each.requires_grad else each
                )
                return fresh
        return self.arguments

    def _gradients_of(self, results: Leaves) -> dict[str, Tensor | None]:
        """Of the sum of the losses. Any other result is weighted at random, as a norm's output has a constant sum."""
        sources = {name: tensor for name, tensor in self._tensors.items() if tensor.requires_grad}
        outputs = [leaf for leaf in results.values() if isinstance(leaf, Tensor) and leaf.requires_grad]
        if not outputs or not sources:
            return dict.fromkeys(sources)
        generator = torch.Generator().manual_seed(0)
        weights = [
            torch.randn(each.shape, generator=generator, dtype=torch.float32).to(each)
            if each.dim()
            else torch.ones_like(each)
            for each in outputs
        ]
        found = torch.autograd.grad(outputs, list(sources.values()), weights, allow_unused=True)
        return {name: each if each is None else each.to_dense() for name, each in zip(sources, found, strict=True)}

    @contextlib.contextmanager
    def _from_the_start(self) -> Iterator[None]:
        self._put_back_state()
        try:
            yield
        finally:
            self._put_back_state()
            for name, tensor in self._tensors.items():
                if not are_equal(tensor.detach(), self.originals[name]):
                    with torch.inference_mode(tensor.is_inference()):
                        tensor.detach().copy_(self.originals[name])

    def _tensors_at_risk(self) -> Sequence[Tensor]:
        """Also notes the rest of what `_put_back_state` restores."""
        reachable = Reachable((self.model, self.arguments))
        self._python, self._generators = PythonState(reachable), GeneratorStates()
        return reachable.tensors

    def _state_of_generators(self) -> Tensor:
        return GeneratorStates().joined()

    def _put_back_state(self) -> None:
        self._generators.restore()
        self._python.restore()
