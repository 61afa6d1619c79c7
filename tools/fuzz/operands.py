"""Chooses the operands of one statement."""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_SLICES = (":", ":", "1:", ":-1", "::2", "1::2", "1:3", "-2:", "2::3", ":1", "0", "-1", "None")


def _broadcasts(first: Tensor, second: Tensor) -> bool:
    return all(a == b or 1 in (a, b) for a, b in zip(first.shape[::-1], second.shape[::-1], strict=False))


def _fits(target: Tensor, value: Tensor) -> bool:
    sizes = zip(target.shape[::-1], value.shape[::-1], strict=False)
    return value.dim() <= target.dim() and all(size in (room, 1) for room, size in sizes)


def share_memory(first: Tensor, second: Tensor) -> bool:
    return bool(first.untyped_storage()._cdata == second.untyped_storage()._cdata)


class Operands:
    """Each method fills the field of its name, in source. A field that occurs twice is the same both times."""

    def __init__(
        self,
        choose: random.Random,
        calls: list[dict[str, Any]],
        names: Sequence[str],
        exact: Sequence[str],
        dtypes: Sequence[torch.dtype],
        add_weight: Callable[[list[int], torch.dtype], str],
        writes: bool,
    ) -> None:
        """`calls` holds the variables of each call. Operands come from `names`, and conditions from `exact`."""
        self._choose = choose
        self._calls = calls
        self._names = names
        self._exact = exact
        self._dtypes = dtypes
        self._add_weight = add_weight
        self._writes = writes
        self._filled: dict[str, str] = {}
        # Recent values are preferred, which makes chains long.
        self.subject = names[-1 - min(int(choose.expovariate(0.5)), len(names) - 1)]
        self._tensor: Tensor = calls[0][self.subject]
        self._axis = choose.randrange(max(self._tensor.dim(), 1))

    def __getitem__(self, field: str) -> str:
        if field not in self._filled:
            self._filled[field] = str(getattr(self, f"_{field}")())
        return self._filled[field]

    def _operand(self, names: Sequence[str], suits: Callable[[Tensor, Tensor], bool], otherwise: str) -> str:
        suitable = [name for name in names if all(suits(call[self.subject], call[name]) for call in self._calls)]
        name = self._choose.choice([name for name in suitable if name != self.subject] or suitable or [""])
        # Eager's result is not defined if a write overlaps what it reads.
        if name and self._writes and any(share_memory(call[self.subject], call[name]) for call in self._calls):
            return f"{name}.clone()"
        return name or otherwise

    def _x(self) -> str:
        return self.subject

    def _y(self) -> str:
        return self._operand(self._names, _broadcasts, self.subject)

    def _any(self) -> str:
        return self._choose.choice(self._names)

    def _fitting(self) -> str:
        return self._operand(self._names, _fits, self.subject)

    def _joinable(self) -> str:
        def others(tensor: Tensor) -> list[int]:
            return [size if axis != self._axis else 0 for axis, size in enumerate(tensor.shape)]

        return self._operand(self._names, lambda x, y: others(x) == others(y), self.subject)

    def _mask(self) -> str:
        source = self._operand(self._exact, _fits, "torch.arange({x}.numel()).view({x}.shape) % 3".format_map(self))
        return f"({source} > {self._choose.choice([0, 0, 1, 99])}).expand_as({self.subject})"

    def _line_mask(self) -> str:
        """Along the axis d."""
        source = self._operand(self._exact, lambda _x, y: y.numel() > 0, "torch.ones(1)")
        return f"{source}.flatten()[torch.arange({self['x']}.shape[{self['d']}]) % {source}.numel()] > 0"

    def _count(self) -> str:
        return f"({self._choose.choice(self._exact)} > 0).sum() % 5"

    def _index(self) -> str:
        """Along the axis d, with repeats."""
        size = f"{self.subject}.shape[{self['d']}]"
        if self._choose.random() < 0.5:
            return f"(torch.arange({size}) * {self._choose.randint(1, 3)} // 3)"
        return f"({self._choose.choice(self._exact)}.flatten()[: 40 * min({size}, 1)].long() % max({size}, 1))"

    def _indices(self) -> str:
        """One for each element of x, along the axis d."""
        source = self._operand(self._exact, _fits, f"torch.arange({self.subject}.shape[-1])")
        return f"({source}.long() % max({self.subject}.shape[{self['d']}], 1)).expand_as({self.subject})"

    def _d(self) -> int:
        return self._axis - self._choose.choice([0, self._tensor.dim()])

    def _e(self) -> int:
        return self._choose.choice([axis for axis in range(self._tensor.dim()) if axis != self._axis] or [0])

    def _colons(self) -> str:
        return ":, " * self._axis

    def _order(self) -> list[int]:
        return self._choose.sample(range(self._tensor.dim()), self._tensor.dim())

    def _slice(self) -> str:
        return self._choose.choice(_SLICES)

    def _slices(self) -> str:
        return ", ".join(self._choose.choices(_SLICES, k=self._axis + 1)) if self._tensor.dim() else "..."

    def _float(self) -> torch.dtype:
        return self._choose.choice([dtype for dtype in self._dtypes if dtype.is_floating_point])

    def _dtype(self) -> torch.dtype:
        return self._choose.choice(self._dtypes)

    def _one_of(self, *values: object) -> object:
        return self._choose.choice(values)

    _end = functools.partialmethod(_one_of, 0, -1)
    _n = functools.partialmethod(_one_of, 1, 2, 3)
    _integer = functools.partialmethod(_one_of, -1, 0, 1, 2)
    _number = functools.partialmethod(_one_of, 0, 1, 2, -1, 0.5, -1.5, True)
    _flag = functools.partialmethod(_one_of, False, True)

    def _weight(self, axis: int, times: int, *more: int) -> str:
        """Its first `times` sizes are that of x along `axis`."""
        size = self._tensor.shape[axis] if times else 1
        if size > 64 or any(times and call[self.subject].shape[axis] != size for call in self._calls):
            raise ValueError("a weight needs a small size that is the same in every call")
        return self._add_weight([*[size] * times, *more], self._tensor.dtype)

    _scalar = functools.partialmethod(_weight, 0, 0)
    _row = functools.partialmethod(_weight, -1, 1)
    _matrix = functools.partialmethod(_weight, -1, 2)
    _channels = functools.partialmethod(_weight, 1, 1)
    _filters = functools.partialmethod(_weight, 1, 2, 3, 3)
