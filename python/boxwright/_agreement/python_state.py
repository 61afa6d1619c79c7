"""Puts a model's Python state back between the runs that `verify` compares."""

from __future__ import annotations

import itertools
import operator
import random
from typing import Any

import numpy as np

from boxwright._guards.categories import classify, items_of
from boxwright._guards.reachable import Reachable, entry_of


class PythonState:
    def __init__(self, reachable: Reachable) -> None:
        self._containers = [(container, _copy_of(container)) for container in reachable.containers]
        self._cells = [(cell, cell.cell_contents) for cell in reachable.cells]
        self._names = [(owner, name, entry_of(owner, name)) for owner, name in reachable.names]
        self._generators = random.getstate(), np.random.get_state()

    def restore(self) -> None:
        for container, items in self._containers:
            now = _copy_of(container)
            if len(now) != len(items) or not all(map(operator.is_, now, items)):
                _refill(container, items)
        for cell, value in self._cells:
            cell.cell_contents = value
        for owner, name, value in self._names:
            if entry_of(owner, name) is not value:
                (operator.setitem if isinstance(owner, dict) else setattr)(owner, name, value)
        random.setstate(self._generators[0])
        np.random.set_state(self._generators[1])


def _copy_of(container: Any) -> tuple[Any, ...]:
    items = items_of(container)
    if not isinstance(container, dict):
        return items
    return tuple(itertools.chain.from_iterable((key, dict.get(container, key)) for key in items))


def _refill(container: Any, items: tuple[Any, ...]) -> None:
    base = classify(container).base
    base.clear(container)
    if isinstance(container, dict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            base.__setitem__(container, key, value)
    else:
        (base.update if base is set else base.extend)(container, items)
