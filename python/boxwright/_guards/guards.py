"""The reads that a capture made, as a list that each call runs through."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from boxwright import _native
from boxwright._guards.categories import are_equal
from boxwright._torch.memory import headers_of, likeness_test
from boxwright._torch.tensors import is_strided
from boxwright._values.absent import ABSENT


class Guard(NamedTuple):
    """Fetches a value from that of an earlier guard, and checks it. So a list of them follows routes from the model.

    An object may then be replaced by another that reads the same, and nothing that was replaced is kept alive.
    """

    fetch: _native.Fetch
    source: int
    operand: Any
    check: _native.Check
    expected: Any
    label: str  # The nearest name on the route.


class State(NamedTuple):
    """What the routes lead to now."""

    tensors: list[Tensor]
    locks: list[Any]  # Those that the code holds while it computes.
    training: bool  # Whether the code found any module in train mode.


_FORM = operator.attrgetter("dtype", "device", "shape")


def form_of(tensor: Tensor) -> object:
    """All that a graph assumes of a parameter."""
    if not is_strided(tensor):
        return tensor.dtype, tensor.device
    return _FORM(tensor), tensor.is_contiguous(), tensor.is_neg()


def _never(*_tensors: Tensor) -> bool:
    return False


def _quick_test(tensors: list[Tensor]) -> Callable[..., bool]:
    """That tensors are still like these. It is stricter than their forms, and far quicker."""
    return likeness_test(tensors) if all(map(is_strided, tensors)) else _never


class Guards:
    def __init__(
        self, guards: list[Guard], forms: dict[int, object], modules: list[int], locks: list[int], catches: bool
    ) -> None:
        """`forms` are those of the tensors, by the number of their guard. The lists number guards too."""
        self.catches = catches  # Whether the model's code has an `except` clause, which a program does not.
        self._guards = guards
        self._native = _native.Guards(guards, ABSENT, are_equal)
        self._tensors = list(forms)
        self._forms = list(forms.values())
        self._as_last_time: Callable[..., bool] = _never
        self._headers = _native.Spans([])
        self._modules = modules
        self._locks = locks
        self._training = any(guard.label == "training" and guard.expected is True for guard in guards)

    def state(self) -> State | None:
        """None if the code would now read something else."""
        self._headers.prefetch()  # The kernels have driven them out of the cache.
        tensors = self._native.evaluate(self._tensors)
        if isinstance(tensors, int):
            return None
        if not self._as_last_time(*tensors):
            if list(map(form_of, tensors)) != self._forms:
                return None
            self._as_last_time, self._headers = _quick_test(tensors), headers_of(tensors)
        locks = self._native.evaluate(self._locks) if self._locks else []
        return None if isinstance(locks, int) else State(tensors, locks, self._training)

    def first_difference(self) -> str | None:
        """The name of something that the code would now find changed."""
        tensors = self._native.evaluate(self._tensors)
        if isinstance(tensors, int):
            return self._guards[tensors].label
        changed = (
            at for at, tensor, form in zip(self._tensors, tensors, self._forms, strict=True) if form_of(tensor) != form
        )
        return next((self._guards[at].label for at in changed), None)

    def modules(self) -> list[torch.nn.Module]:
        """Those that the code reached, or none if the state has changed."""
        modules = self._native.evaluate(self._modules)
        return [] if isinstance(modules, int) else modules
