"""Replacements for library functions and builtins, in place only while a capture runs.

Other threads may be running the same code, so each replacement acts as the original for any thread but the capturing
one. Captures take turns, so no two set patches at once.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from boxwright._capture.session import Session, Traced, current_session
from boxwright._capture.symbols import SYMBOLIC_TYPES
from boxwright._errors import UnsupportedError

_ABSENT = object()


class Patch(NamedTuple):
    """`replacement(session, original, *args, **kwargs)` is called in place of `owner.name`.

    The owner is a class, a module or a module's globals. For a builtin, it is the module that uses it.
    """

    owner: Any
    name: str
    replacement: Callable[..., Any]


@contextlib.contextmanager
def applied(patches: Iterable[Patch]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for patch in patches:
            _apply(patch, undo)
        yield


def _apply(patch: Patch, undo: contextlib.ExitStack) -> None:
    owner, name, replacement = patch
    namespace = owner if isinstance(owner, dict) else vars(owner)
    previous = namespace.get(name, _ABSENT)
    original = getattr(builtins, name) if previous is _ABSENT else previous

    @functools.wraps(original, updated=())
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        session = current_session()
        return original(*args, **kwargs) if session is None else replacement(session, original, *args, **kwargs)

    assign = (
        functools.partial(setattr, owner, name)
        if isinstance(owner, type)
        else functools.partial(namespace.__setitem__, name)
    )
    undo.callback(
        functools.partial(namespace.pop, name, None) if previous is _ABSENT else functools.partial(assign, previous)
    )
    assign(dispatch)


def _extreme(symbolic: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """min or max as an expression. The builtins compare, which would tie the program to the outcome."""

    def replacement(_session: Session, original: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if options or not args:
            return original(*args, **options)
        items = list(args[0]) if len(args) == 1 else list(args)
        one_kind = any(
            all(isinstance(item, kind) for item in items) for kind in ((int, torch.SymInt), (float, torch.SymFloat))
        )
        if one_kind and any(isinstance(item, SYMBOLIC_TYPES) for item in items):
            return functools.reduce(symbolic, items)
        return original(items)

    return replacement


def _len(_session: Session, original: Callable[[Any], int], value: Any) -> Any:
    return value.shape[0] if isinstance(value, Traced) and value.dim() else original(value)


def _isinstance(_session: Session, original: Callable[[Any, Any], bool], value: Any, kinds: Any) -> bool:
    example = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}.get(type(value), value)
    return original(value, kinds) or (example is not value and original(example, kinds))


def _print(session: Session, *_call: Any, **_options: Any) -> None:
    raise session.fail(UnsupportedError("print() would run only while compiling, not on every call"))


def _grad_mode(session: Session, original: Callable[[], bool]) -> bool:
    """A capture has gradients on whatever its caller has; code that asks is told the caller's mode."""
    if sys._getframe(2).f_globals.get("__name__", "").startswith("torch.autograd"):
        return original()
    session.reads_grad_mode = True
    if original is torch._C.is_grad_enabled:
        return original() and session.grad_enabled
    return original() or session.inference_mode


def language_patches(namespaces: Iterable[dict[str, Any]]) -> Iterator[Patch]:
    """For every capture. `namespaces` are the globals of the model's own code."""
    yield Patch(torch, "is_grad_enabled", _grad_mode)
    yield Patch(torch, "is_inference_mode_enabled", _grad_mode)
    shadows: dict[str, Callable[..., Any]] = {
        "min": _extreme(torch.sym_min),
        "max": _extreme(torch.sym_max),
        "len": _len,
        "isinstance": _isinstance,
        "print": _print,
    }
    for namespace in namespaces:
        yield from (Patch(namespace, name, shadow) for name, shadow in shadows.items() if name not in namespace)
