"""Says where in a model something happens: the module's name and the line of the user's code."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

import torch

from boxwright._guards.code_kinds import is_machinery
from boxwright._torch.modules import module_called_in, module_of


def place_of(module: str, path: str, line: int) -> str:
    source = f"{os.path.basename(path)}:{line}" if path else ""
    return f"{module} ({source})" if module and source else module or source


def call_from(place: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """For code that stands for the user's: what `function` does is put down to `place`, not to any caller."""
    return function(*args, **kwargs)


def _stack_from(frame: FrameType | None) -> Iterator[tuple[FrameType, None]]:
    """Finding a frame's line is slow, and only one is needed."""
    while frame is not None:
        yield frame, None
        frame = frame.f_back


class Origins:
    def __init__(self, model: object) -> None:
        root = module_of(model)
        self._names: dict[int, str] = (
            {id(module): name for name, module in root.named_modules()} if root is not None else {}
        )

    def of_frame(self, frame: FrameType) -> str:
        return self._describe(_stack_from(frame))

    def of_exception(self, error: BaseException) -> str:
        return self._describe(reversed(list(traceback.walk_tb(error.__traceback__))))

    def of_definition(self, target: Any) -> str:
        """Where a module's `forward`, or a function, begins."""
        function = target.forward if isinstance(target, torch.nn.Module) else target
        while hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        code, name = getattr(function, "__code__", None), self._names.get(id(target), "")
        if code is None or is_machinery(code.co_filename):
            return name
        return place_of(name, code.co_filename, code.co_firstlineno)

    def _describe(self, innermost_first: Iterable[tuple[FrameType, int | None]]) -> str:
        module, path, line = "", "", 0
        for frame, number in innermost_first:
            code = frame.f_code
            if module and path:
                break
            if code is call_from.__code__:
                return place_of(module, path, line) or str(frame.f_locals["place"])
            if not module and (called := module_called_in(frame)) is not None:
                module = self._names.get(id(called), "")
            elif not path and not is_machinery(code.co_filename):
                path, line = code.co_filename, number or frame.f_lineno
        return place_of(module, path, line)
