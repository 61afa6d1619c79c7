"""Takes a known detector from Dynamo whole. Tracing one, Dynamo makes dozens of graphs and takes minutes.

The `forward` of each class that an adapter names is wrapped, for good. The wrapper acts only when `torch.compile`
is at work for Boxwright, and otherwise calls the original. Dynamo never compiles it as a frame of its own, so it has no
guards and no recompile limit. Where Dynamo inlines it, it breaks the graph, or under `fullgraph=True` becomes one node.
"""

from __future__ import annotations

import dataclasses
import functools
import types
import weakref
from collections.abc import Callable
from typing import Any

import torch

from boxwright._adapters import subclasses_of, whole_models
from boxwright._dynamo import routing, single_node
from boxwright._engine.engine import Engine
from boxwright._locks import CAPTURE_LOCK
from boxwright._settings import Settings
from boxwright._torch.patching import wrap_for_good

Forward = Callable[..., Any]

_ATTRIBUTE = "_boxwright_engines"
_all_engines: weakref.WeakSet[_Engines] = weakref.WeakSet()


class _Engines:
    """A model's engines. The model holds them, so that they die with it."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.model = model
        self.by_use: dict[tuple[Forward, Settings], Engine] = {}
        _all_engines.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()  # A copy starts without them, and a pickle needs no Boxwright.


def engines_of(model: torch.nn.Module) -> dict[tuple[Forward, Settings], Engine]:
    with CAPTURE_LOCK:
        held = vars(model).get(_ATTRIBUTE)
        if not isinstance(held, _Engines) or held.model is not model:
            held = vars(model)[_ATTRIBUTE] = _Engines(model)
        return held.by_use


def forget_programs() -> None:
    for engines in list(_all_engines):
        engines.by_use.clear()


def wrap_known_classes() -> None:
    with CAPTURE_LOCK:
        for kind in {each: None for model in whole_models() for each in (model, *subclasses_of(model))}:
            wrap_for_good(kind, "forward", _wrapped)


def _wrapped(original: Forward) -> Forward:
    # TorchScript compiles the original's source in the wrapper's globals. So the wrapper is given the original's, and
    # finds its own helpers in its closure.
    is_tracing, active_callback = torch.compiler.is_dynamo_compiling, routing.active_callback
    route, settings_behind, run, as_one_node = _route, _settings_behind, _run, single_node.trace

    def forward(self: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            way, *fields = route()
            if way == "node":
                return as_one_node(original, self, args, kwargs)
        else:
            callback = active_callback()
            way, *fields = settings_behind(callback) if callback else ("elsewhere",)
        if way == "elsewhere":
            return original(self, *args, **kwargs)
        return run(fields, original, self, args, kwargs)

    code = forward.__code__.replace()
    routing.never_compile(code)
    return functools.wraps(original)(types.FunctionType(code, original.__globals__, closure=forward.__closure__))


def _way(settings: Settings | None, way: str) -> tuple[Any, ...]:
    """As plain constants, which Dynamo can carry."""
    return ("elsewhere",) if settings is None else (way, *dataclasses.astuple(settings))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _route() -> tuple[Any, ...]:
    return _way(routing.settings_while_tracing(), "whole" if routing.may_break_graph() else "node")


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _settings_behind(callback: object) -> tuple[Any, ...]:
    return _way(routing.settings_behind(callback), "whole")


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _run(fields: list[Any], original: Forward, model: torch.nn.Module, args: Any, kwargs: Any) -> Any:
    settings = Settings(*fields)
    engines = engines_of(model)
    if (original, settings) not in engines:
        engines.setdefault((original, settings), Engine(types.MethodType(original, model), settings))
    routing.count_compiled_frame()
    return engines[original, settings](args, kwargs)
