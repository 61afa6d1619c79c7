"""Checks the model and the arguments that a public function is given, and names them for an error message."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from boxwright._adapters import driving_of
from boxwright._torch.tensors import is_strided

_MOST_SHOWN = 16


def check_model(prefix: str, model: object) -> None:
    if not callable(model) or isinstance(model, type):
        raise TypeError(f"{prefix} model: expected an nn.Module or a function, got {model!r}")


def check_call(function: str, model: object, args: object, kwargs: object) -> None:
    prefix = f"boxwright: {function}:"
    check_model(prefix, model)
    engine = getattr(model, "_boxwright_engine", None)
    if driving_of(target := engine.target if engine else model).calls_a_method:
        kind = type(target).__name__
        raise TypeError(f"{prefix} model: a {kind} is more than its network; pass boxwright.detector(model)")
    if not isinstance(args, tuple):
        raise TypeError(f"{prefix} args: expected a tuple of arguments, such as ([image],), got {type(args).__name__}")
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise TypeError(f"{prefix} kwargs: expected a dict, got {type(kwargs).__name__}")


def describe_arguments(target: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """Such as "images[0]: float32[3, 427, 640], images[1]: uint8[427, 640]"."""
    try:
        function = target.forward if isinstance(target, torch.nn.Module) else target
        named = inspect.signature(function).bind(*args, **kwargs).arguments
    except (TypeError, ValueError):
        named = {"args": args, **kwargs}
    parts = itertools.chain.from_iterable(_parts(name, value, 0) for name, value in named.items())
    shown = list(itertools.islice(parts, _MOST_SHOWN + 1))
    return ", ".join(shown if len(shown) <= _MOST_SHOWN else [*shown[:-1], "..."])


def _parts(name: str, value: object, depth: int) -> Iterator[str]:
    if isinstance(value, torch.Tensor):
        place = "" if value.device.type == "cpu" else f" on {value.device}"
        shape = list(value.shape) if is_strided(value) else ""
        yield f"{name}: {str(value.dtype).removeprefix('torch.')}{shape}{place}"
    elif isinstance(value, (list, tuple, dict)) and depth < 4:
        if not value:
            yield f"{name}: an empty {type(value).__name__}"
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _parts(f"{name}[{key!r}]", item, depth + 1)
    else:
        yield f"{name}: {value!r}" if isinstance(value, (type(None), int, float)) else f"{name}: {type(value).__name__}"
