"""Checks the model and the call that every tool is given."""

from __future__ import annotations

from collections.abc import Mapping


def check_call(tool: str, model: object, args: object, kwargs: object) -> None:
    prefix = f"boxwright: {tool}:"
    if not callable(model) or isinstance(model, type):
        raise TypeError(f"{prefix} model: expected an nn.Module or a function, got {model!r}")
    if not isinstance(args, tuple):
        raise TypeError(f"{prefix} args: expected a tuple of arguments, such as ([image],), got {type(args).__name__}")
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise TypeError(f"{prefix} kwargs: expected a dict, got {type(kwargs).__name__}")
