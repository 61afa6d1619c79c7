"""Python versions of steps that C would take unseen. These run under watch, as the model's own code does."""

from __future__ import annotations

import string
from collections.abc import Callable, Iterable, Iterator
from typing import Any


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def call_and_read(read: Callable[[Any], object], function: Callable[..., Any], /, *args: Any) -> Any:
    result = function(*args)
    read(result)
    return result


def read_each(read: Callable[[Any], object], items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        read(item)
        yield item


def listed(items: Iterable[Any]) -> list[Any]:
    found = []
    for item in items:
        found.append(item)
    return found


def summed(items: Iterable[Any], /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def get_attributes(paths: tuple[str, ...], owner: object) -> Any:
    found = []
    for path in paths:
        value = owner
        for name in path.split("."):
            value = getattr(value, name)
        found.append(value)
    return found[0] if len(found) == 1 else tuple(found)


def get_items(keys: tuple[Any, ...], container: Any) -> Any:
    found = [container[key] for key in keys]
    return found[0] if len(found) == 1 else tuple(found)


def call_method(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], owner: object) -> Any:
    return getattr(owner, name)(*args, **kwargs)


def format_fields(template: str, /, *args: Any, **kwargs: Any) -> str:
    return string.Formatter().vformat(template, args, kwargs)


def format_from(template: str, mapping: Any) -> str:
    return string.Formatter().vformat(template, (), mapping)
