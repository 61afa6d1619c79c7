"""The modules that are compiled on their own when their model cannot be, and their engines."""

from __future__ import annotations

import collections
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch

from boxwright._guards.reachable import Reachable
from boxwright._torch.modules import module_of

Engine = TypeVar("Engine")

_IDLE_CALLS = 16  # After which a part that is no submodule of its model is let go.


class Submodules(Generic[Engine]):
    def __init__(self, target: Callable[..., Any]) -> None:
        self._target = target
        self._engines: dict[int, Engine] = {}
        self._tree: dict[int, torch.nn.Module] = {}  # The target's own modules in the last call, by id.
        # Those that it reaches in other ways, such as by a closure. One that is made for a call dies with it.
        self._others: weakref.WeakValueDictionary[int, torch.nn.Module] | None = None
        self._idle_calls: collections.Counter[int] = collections.Counter()

    def modules(self, reached: list[torch.nn.Module]) -> dict[int, torch.nn.Module]:
        """Begins a call, and gives the modules that are older than it, by id."""
        if self._others is None:
            self._others = weakref.WeakValueDictionary({id(each): each for each in Reachable(self._target).modules})
        own = module_of(self._target)
        before, self._tree = self._tree, {id(each): each for each in (own.modules() if own is not None else ())}
        self._others.update({id(each): each for each in reached})
        for key in list(self._engines):
            self._idle_calls[key] += 1
            if key not in self._tree and (key in before or self._idle_calls[key] > _IDLE_CALLS):
                self._engines.pop(key, None)
                self._idle_calls.pop(key, None)
        return dict(self._others) | self._tree

    def notice(self, module: torch.nn.Module) -> None:
        """If it is still there in the next call, it is compiled then."""
        if self._others is not None:
            self._others[id(module)] = module

    def engine_for(self, module: torch.nn.Module, make: Callable[[], Engine]) -> Engine:
        self._idle_calls[id(module)] = 0
        return self._engines.get(id(module)) or self._engines.setdefault(id(module), make())

    def clear(self) -> None:
        self._engines = {}
