"""Runs a compiled model's other methods, such as `predict`: their own code in Python, and the network compiled."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import inspect
import types
from collections.abc import Callable, Generator, Iterator
from typing import Any

import torch
from torch.nn import Module

from boxwright._adapters import driving_of
from boxwright._agreement.eager_only import IS_EAGER_ONLY
from boxwright._capture.session import current_session
from boxwright._engine.engine import Engine
from boxwright._guards.code_kinds import is_machinery
from boxwright._guards.reachable import Reachable, names_in_code
from boxwright._locks import CAPTURE_LOCK
from boxwright._torch.modules import Arguments, Proceed, around_module_calls, module_of, plain_module_calls
from boxwright._torch.patching import Patch, patched, wrap_for_good

_MOST_COPIES = 3  # Training has a model and its running average, and `predict` a third.

_Route = Callable[[Module, bool], Engine | None]  # Takes a module, and whether its `forward` is called directly.
_route: contextvars.ContextVar[_Route | None] = contextvars.ContextVar("route", default=None)


class Methods:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.driving = driving_of(engine.target)
        # By a module's id, and whether it is for `forward` alone, which runs no hooks. The latest used comes last.
        self._engines: collections.OrderedDict[tuple[int, bool], Engine] = collections.OrderedDict()

    def forget(self) -> None:
        self._engines = collections.OrderedDict()

    def call(self, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function = _models_function(method)
        if function is None or function.__name__ in self.driving.eager_methods or current_session() is not None:
            return method(*args, **kwargs)
        owner = module_of(method)
        if owner is not None and _mentions_forward(type(owner), function):
            with CAPTURE_LOCK:
                wrap_for_good(type(owner), "forward", _routed_forward)
        route = functools.partial(self._engine_for, functools.cache(self._modules))
        with self._routing(route):
            result = method(*args, **kwargs)
        return self._routed_generator(result, route) if isinstance(result, types.GeneratorType) else result

    @contextlib.contextmanager
    def _routing(self, route: _Route) -> Iterator[None]:
        def call_module(module: Module, arguments: Arguments, proceed: Proceed) -> Any:
            engine = route(module, False) if _route.get() else None
            return proceed() if engine is None else _unrouted(engine, *arguments)

        in_eager = [Patch(owner, name, _unrouted) for owner, name in self.driving.eager_functions]
        with _routed_by(route), around_module_calls(call_module), patched(*in_eager):
            yield

    def _routed_generator(self, generator: Generator[Any, Any, Any], route: _Route) -> Generator[Any, Any, Any]:
        """The caller's own code between two items is left alone."""
        advance: Callable[[Any], Any] = generator.send
        given: Any = None
        while True:
            try:
                with self._routing(route):
                    item = advance(given)
            except StopIteration as end:
                return end.value
            try:
                advance, given = generator.send, (yield item)
            except GeneratorExit:
                generator.close()
                raise
            except BaseException as error:
                advance, given = generator.throw, error

    def _modules(self) -> tuple[dict[int, Module], set[type]]:
        """The model's own, by id; and the classes of the networks that a method may copy before it runs them."""
        target = self._engine.target
        own = module_of(target)
        modules = Reachable(target).modules if own is None else list(own.modules())
        networks = modules[:1] if own is None else [own, *own.children()]
        return {id(each): each for each in modules}, {
            type(each) for each in networks if any(True for _ in each.children())
        }

    def _engine_for(
        self, modules: Callable[[], tuple[dict[int, Module], set[type]]], module: Module, is_direct: bool
    ) -> Engine | None:
        whole, (own, copied) = self._engine, modules()
        if IS_EAGER_ONLY.get() or torch.jit.is_tracing() or torch.compiler.is_compiling():
            return None  # Another tracer would take a program's results for constants.
        if module is whole.target and not is_direct:
            return whole
        if id(module) not in own and type(module) not in copied:
            return None
        if type(module).__module__.startswith("torch.") and not any(True for _ in module.parameters()):
            return None  # Such as an activation, which is one op, and which other models may share.
        with CAPTURE_LOCK:
            key, engines = (id(module), is_direct), self._engines
            if key not in engines:
                strangers = [each for each in engines if each[0] not in own]
                for stranger in strangers[: max(len(strangers) + 1 - _MOST_COPIES, 0)]:
                    del engines[stranger]
                engines[key] = Engine(module.forward if is_direct else module, whole.settings, whole)
            engines.move_to_end(key)
            return engines[key]


@contextlib.contextmanager
def _routed_by(route: _Route | None) -> Iterator[None]:
    token = _route.set(route)
    try:
        yield
    finally:
        _route.reset(token)


def _unrouted(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with _routed_by(None), plain_module_calls():
        return function(*args, **kwargs)


def _models_function(method: Any) -> types.FunctionType | None:
    """Behind any decorators. None for one of PyTorch's, such as `eval`, which runs no network."""
    function = method.__func__ if isinstance(method, types.MethodType) else method
    function = inspect.unwrap(function) if isinstance(function, types.FunctionType) else None
    return (
        function
        if isinstance(function, types.FunctionType) and not is_machinery(function.__code__.co_filename)
        else None
    )


def _mentions_forward(kind: type, function: types.FunctionType) -> bool:
    """Itself, or through other methods of the class."""
    pending = [function]
    seen: set[str] = set()
    while pending and "forward" not in seen:
        names = set(names_in_code(pending.pop().__code__)) - seen
        seen |= names
        methods = (vars(base)[name] for base in kind.__mro__ for name in names & vars(base).keys())
        pending += filter(None, map(_models_function, methods))
    return "forward" in seen


def _routed_forward(original: Callable[..., Any]) -> Callable[..., Any]:
    """No hook shows a direct call of `forward`. The wrapper stays, as guards would see one that came and went."""
    current_route, unrouted = _route.get, _unrouted  # TorchScript needs the original's globals, so these are in cells.

    def forward(self: Module, /, *args: Any, **kwargs: Any) -> Any:
        route = current_route()
        # Otherwise it is a subclass's `forward` that is running, and has called this one.
        is_outermost = route is not None and getattr(self.forward, "__code__", None) is code
        engine = route(self, True) if route and is_outermost else None
        return original(self, *args, **kwargs) if engine is None else unrouted(engine, args, kwargs)

    code = forward.__code__.replace()
    return functools.wraps(original)(types.FunctionType(code, original.__globals__, closure=forward.__closure__))
