"""Says where in a model something happens: the module's name and the line of the user's code."""

from __future__ import annotations

import os
import traceback
from collections.abc import Iterable
from types import FrameType

import torch

_MACHINERY = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep)
_MODULE_CALL = torch.nn.Module._call_impl.__code__
_CAPTURE = os.path.join(os.path.dirname(__file__), "capture.py")


class Origins:
    def __init__(self, model: object) -> None:
        modules = model.named_modules() if isinstance(model, torch.nn.Module) else ()
        self._names = {id(module): name for name, module in modules}

    def of_frame(self, frame: FrameType) -> str:
        return self._describe(traceback.walk_stack(frame))

    def of_exception(self, error: BaseException) -> str:
        return self._describe(reversed(list(traceback.walk_tb(error.__traceback__))))

    def _describe(self, innermost_first: Iterable[tuple[FrameType, int]]) -> str:
        module = line = ""
        for frame, number in innermost_first:
            path = frame.f_code.co_filename
            if path == _CAPTURE or (module and line):
                break
            if not module and frame.f_code is _MODULE_CALL:
                module = self._names.get(id(frame.f_locals["self"]), "")
            elif not line and not path.startswith(_MACHINERY):
                line = f"{os.path.basename(path)}:{number}"
        return f"{module} ({line})" if module and line else module or line
