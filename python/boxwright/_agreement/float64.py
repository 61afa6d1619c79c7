"""Runs a model's code in float64. `model.double()` would miss its casts, its constants and a function's tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from boxwright._torch.tensors import HALVES

_NARROW = (torch.float32, *HALVES)
_CASTS = (Tensor.float, Tensor.half, Tensor.bfloat16)
# What these draw depends on the dtype, so they draw in the model's.
_DRAWS = ("rand", "randn", "normal", "rand_like", "randn_like", "uniform_", "normal_")


class Float64(TorchFunctionMode):
    """Every narrower float that an op is given or makes is widened. The code is still told that it has float32."""

    def __init__(self, drawn_as: torch.dtype) -> None:
        super().__init__()
        self._drawn_as = drawn_as
        self._twins: dict[int, tuple[Tensor, Tensor]] = {}

    def stand_in(self, tensor: Tensor) -> Tensor:
        return self._twins.get(id(tensor), (tensor, tensor))[1]

    def __torch_function__(self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name in _DRAWS:
            return self._draw(function, name, args, kwargs)
        if name == "view" and any(isinstance(each, torch.dtype) for each in args):
            raise TypeError("the model reads the bits of a float")
        function = Tensor.double if function in _CASTS else function
        result = function(*self._wide(args, self._twin), **self._wide(kwargs, self._twin))
        return torch.float32 if result is torch.float64 else self._wide(result, Tensor.double)

    def _draw(self, function: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        first = args[0] if args else None
        if not isinstance(first, Tensor) or not first.is_floating_point():
            return self._wide(function(*args, **kwargs), Tensor.double)
        drawn = function(first.to(self._drawn_as, copy=True), *args[1:], **kwargs)
        return self._wide(first, self._twin).copy_(drawn) if name.endswith("_") else drawn.double()

    def _twin(self, tensor: Tensor) -> Tensor:
        """It takes the writes that were meant for `tensor`, and passes gradients on to it."""
        if id(tensor) not in self._twins:
            with torch.enable_grad():
                self._twins[id(tensor)] = tensor, tensor.double()
        return self.stand_in(tensor)

    def _wide(self, value: Any, widen: Callable[[Tensor], Tensor]) -> Any:
        if isinstance(value, Tensor):
            return widen(value) if value.dtype in _NARROW else value
        if isinstance(value, torch.dtype):
            return torch.float64 if value in _NARROW else value
        if type(value) in (list, tuple):
            return type(value)(self._wide(item, widen) for item in value)
        if type(value) is dict:
            return {key: self._wide(item, widen) for key, item in value.items()}
        return value
