"""Calls that are made on the model's behalf, with other arguments than it gave."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any


def with_wrapped_arguments(
    function: Callable[..., Any], wrappers: Mapping[int | str, Callable[[Any], Any]], /, *args: Any, **kwargs: Any
) -> Any:
    """`wrappers` go by an argument's position or name."""
    return function(
        *[wrappers[at](arg) if at in wrappers else arg for at, arg in enumerate(args)],
        **{name: wrappers[name](arg) if name in wrappers else arg for name, arg in kwargs.items()},
    )


def without_first(function: Callable[..., Any], _first: object, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Nothing takes the place of `function` here."""
    return function(*args, **kwargs)
