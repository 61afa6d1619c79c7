"""Eager runs that are told some of what to do, so that they can be compared with another run."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from boxwright._agreement.decisions import CallPath, Decision, Tie
from boxwright._agreement.repeatable_call import are_equal, copy_of
from boxwright._agreement.watching import Watcher
from boxwright._capture.origin import Origins
from boxwright._errors import UnsupportedError
from boxwright._torch.generators import GeneratorStates
from boxwright._torch.hooks import has_forward_hooks
from boxwright._torch.modules import Arguments, Proceed
from boxwright._torch.trees import flatten
from boxwright._values.trees import Outline, rebuild

# By the call of a module, the tensors that it gave in the compiled model.
Given = Mapping[CallPath, list[Tensor]]

_PRODUCTS = ("aten::convolution", "aten::addmm", "aten::mm", "aten::bmm")
# Four times the RMS error of the coarsest Winograd tile, as a share of the RMS of a layer's result.
_SHAKE = 2e-5


@dataclasses.dataclass(frozen=True)
class Taken:
    path: CallPath
    arguments: Arguments
    places: list[int]  # Among the tensors of the module's result.


class Steered(Watcher):
    """Of the results of some modules, those that have no gradient are taken from the compiled model."""

    def __init__(self, model: object, origins: Origins, given: Given) -> None:
        super().__init__(model, origins)
        self.taken: list[Taken] = []
        self._given = given

    def call_module(self, path: CallPath, arguments: Arguments, proceed: Proceed) -> Any:
        if path not in self._given:
            return proceed()
        before = copy_of(arguments)
        tensors, outline = flatten(proceed())
        if len(tensors) == len(self._given[path]):
            places = [place for place, each in enumerate(tensors) if each.dim() and not each.requires_grad]
            self.taken.append(Taken(path, before, places))
            tensors = [self._given[path][i].clone() if i in places else each for i, each in enumerate(tensors)]
        return rebuild(outline, iter(tensors))


class Following(Steered):
    """Takes each decision as another run did."""

    def __init__(self, model: object, origins: Origins, given: Given, leader: Watcher) -> None:
        super().__init__(model, origins, given)
        self.has_strayed = False
        self._leader = leader

    def choice_for(self, decision: Decision) -> Tensor | None:
        theirs = self._leader.decisions.get(decision.key)
        self.has_strayed |= theirs is None or theirs.values.shape != decision.values.shape
        return None if theirs is None or self.has_strayed else theirs.choice


class Shaken(Following):
    """Moves each result of each layer a little, as rounding might. With the other sign, each moves the other way."""

    def __init__(self, model: object, origins: Origins, given: Given, leader: Watcher, sign: int) -> None:
        super().__init__(model, origins, given, leader)
        self._step = sign * _SHAKE
        self._generator = torch.Generator().manual_seed(0)

    def after_op(self, name: str, result: Any) -> Any:
        if name in _PRODUCTS and result.dtype == torch.float32 and result.numel():
            step = self._step * float(torch.linalg.vector_norm(result)) / result.numel() ** 0.5
            is_up = torch.empty_like(result, dtype=torch.bool, device="cpu").random_(generator=self._generator)
            result += torch.where(is_up.to(result.device), step, -step)
        return result


@dataclasses.dataclass(frozen=True)
class _Remembered:
    inputs: list[Tensor]
    outline: Outline
    result: Any
    decisions: dict[Hashable, Decision]

    def is_for(self, inputs: list[Tensor], outline: Outline) -> bool:
        return outline == self.outline and all(map(are_equal, inputs, self.inputs))


Memory = dict[CallPath, list[_Remembered]]


class Tipped(Steered):
    """Takes some ties the other way. With `memory`, a module that none of them can affect is not run again."""

    def __init__(
        self, model: object, origins: Origins, given: Given, ties: Iterable[Tie], memory: Memory | None
    ) -> None:
        super().__init__(model, origins, given)
        self._ties = collections.defaultdict(list)
        self._affected: set[CallPath] = set()
        for tie in ties:
            self._ties[tie.key].append(tie)
            self._affected.update(tie.path[: length + 1] for length in range(len(tie.path)))
        self._memory = memory

    def choice_for(self, decision: Decision) -> Tensor | None:
        return decision.decide(self._ties[decision.key]) if decision.selects or self._ties[decision.key] else None

    def call_module(self, path: CallPath, arguments: Arguments, proceed: Proceed) -> Any:
        memory = self._memory
        has_hooks = any(map(has_forward_hooks, path[-1].module.modules()))
        if memory is None or path in self._affected or has_hooks:
            return super().call_module(path, arguments, proceed)
        try:
            inputs, outline = flatten(arguments)
        except UnsupportedError:
            return proceed()
        entries = memory.setdefault(path, [])
        with self.paused():
            if entry := next((each for each in entries if each.is_for(inputs, outline)), None):
                self.decisions.update(entry.decisions)
                return copy_of(entry.result)

        copies, generator, earlier = copy_of(inputs), GeneratorStates().joined(), set(self.decisions)
        self._memory = None  # Its parts need no entries of their own.
        result = proceed()
        self._memory = memory
        try:
            decisions = {key: decision for key, decision in self.decisions.items() if key not in earlier}
            entry = _Remembered(copies, outline, copy_of(result), decisions)
            if entry.is_for(*flatten(arguments)) and torch.equal(generator, GeneratorStates().joined()):
                entries[1:] = [entry]
        except UnsupportedError:
            pass
        return result
