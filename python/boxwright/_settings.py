"""The settings of a compiled model, from the arguments of `boxwright.compile` or `torch.compile`."""

from __future__ import annotations

import dataclasses
import functools
import numbers
import threading
from collections.abc import Mapping
from typing import Any

from boxwright import _native

_MODES = ("default", "max-autotune")
_CHOICES = {"codegen": ("bytecode", "native"), "lists": ("by-item", "by-length")}


@dataclasses.dataclass(frozen=True)
class Settings:
    strict: bool
    autotune: bool
    threads: int | None
    codegen: str | None = None  # Without it, `autotune` decides.
    lists: str | None = None  # Without it, the device decides.


def settings_from(strict: object, mode: object, options: object) -> Settings:
    return _checked(strict, mode, _checked_options(options, ["codegen", "lists", "threads"]))


def backend_settings_from(mode: object, options: object) -> Settings:
    """`torch.compile` has no `strict`, and refuses `mode` beside `options`, so both are options here."""
    named = _checked_options(options, ["codegen", "lists", "mode", "strict", "threads"])
    return _checked(named.get("strict", False), named.get("mode", mode), named)


def _checked_options(options: object, valid: list[str]) -> Mapping[str, Any]:
    if options is not None and not isinstance(options, Mapping):
        raise TypeError(f"boxwright: options: expected a dict, got {options!r}")
    if unknown := [name for name in options or {} if name not in valid]:
        raise ValueError(f"boxwright: options: expected keys among {valid}, got {unknown}")
    return options or {}


def _checked(strict: object, mode: object, options: Mapping[str, Any]) -> Settings:
    if not isinstance(strict, bool):
        raise TypeError(f"boxwright: strict: expected True or False, got {strict!r}")
    if mode is not None and mode not in _MODES:
        raise ValueError(f"boxwright: mode: expected one of {list(_MODES)}, got {mode!r}")
    for name, choices in _CHOICES.items():
        if (choice := options.get(name)) is not None and choice not in choices:
            raise ValueError(f"boxwright: options['{name}']: expected one of {list(choices)}, got {choice!r}")
    threads = checked_threads(options.get("threads"), "options['threads']")
    return Settings(strict, mode == "max-autotune", threads, options.get("codegen"), options.get("lists"))


def checked_threads(threads: Any, name: str) -> int | None:
    if threads is not None and (type(threads) is not int or not 1 <= threads <= 4096):
        raise ValueError(f"boxwright: {name}: expected an integer from 1 to 4096, got {threads!r}")
    return None if threads is None else int(threads)


def checked_threshold(value: Any, name: str) -> float | None:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if value is not None and not (is_number and 0 <= value <= 1):
        raise ValueError(f"boxwright: {name}: expected a number from 0 to 1, got {value!r}")
    return None if value is None else float(value)


_cpu_quota = functools.cache(_native.cpu_quota)


def within_quota(threads: int) -> int:
    """PyTorch counts the machine's cores. In a container, threads beyond its quota only get all of them throttled."""
    return min(threads, _cpu_quota() or threads)


def on_main_thread() -> bool:
    """Only there does a call look out for Ctrl-C."""
    return threading.current_thread() is threading.main_thread()
