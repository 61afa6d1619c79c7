"""`boxwright.compile`, and the objects that it returns."""

from __future__ import annotations

import functools
import sys
import time
import types
from collections.abc import Callable, Mapping
from typing import Any

import torch

from boxwright import _native
from boxwright._engine import Stats
from boxwright._engine.arguments import check_model
from boxwright._engine.engine import Engine
from boxwright._engine.methods import Methods
from boxwright._engine.program import PROFILE
from boxwright._errors import UnsupportedError
from boxwright._profile import KernelTime, Profile
from boxwright._settings import Settings, settings_from
from boxwright._torch.compiler import given_to_torch_compile

_OWN_NAMES = ("_boxwright_engine", "_boxwright_router", "forward", "refresh", "__call__", "__class__", "__reduce_ex__")


def compile(
    model: Callable[..., Any],
    *,
    strict: bool = False,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """Returns `model` in a form that runs on Boxwright's kernels. It compiles on its first call, for every input size.

    Args:
        model: An `nn.Module` or a function.
        strict: Raise `UnsupportedError` if anything would have to run in PyTorch. Otherwise only that part runs in
            PyTorch, with one `FallbackWarning` for each reason.
        mode: With `"default"` or `None`, a cost model picks each layer's algorithm, and results repeat bit for bit.
            `"max-autotune"` times the candidates when it first meets a size, and keeps its choices on disk.
        options: `"threads"` fixes the number of threads, which otherwise follows `torch.get_num_threads()` within a
            container's CPU quota. `"codegen"` is `"native"` to compile fused loops with the system's C++ compiler,
            or `"bytecode"` to rule that out. `"lists"` is `"by-item"` to run a list's items one at a time on one
            program where that gives the same results, or `"by-length"` to compile for each length. By default, only
            a detector on a GPU and a list of 4-D tensors go by length.

    Returns:
        An object that is called like `model`. Its attributes and methods are the original's, so the two share their
            parameters. A method that runs the network, such as `predict`, runs it compiled. The one added method,
            `refresh()`, drops what has been compiled.
    """
    check_model("boxwright:", model)
    settings = settings_from(strict, mode, options)
    if isinstance(model, _Compiled):
        model = model._boxwright_engine.target
    return _wrap(model, settings)


def stats(compiled: object) -> Stats:
    """Says how often `compiled`, a result of `compile`, has compiled, how long that took, and what ran in PyTorch."""
    return _engine_of(compiled, "stats").stats()


def profile(compiled: object, /, *args: Any, **kwargs: Any) -> Profile:
    """Calls `compiled` twice with these arguments, once to warm up, and says where the second call's time went.

    Args:
        compiled: A result of `compile`.

    Raises:
        UnsupportedError: The whole call runs in PyTorch, so there is no kernel to time.
    """
    engine = _engine_of(compiled, "profile")
    call: Any = compiled
    call(*args, **kwargs)
    records: list[Any] = []
    token = PROFILE.set(records)
    try:
        start = time.perf_counter()
        call(*args, **kwargs)
        seconds = time.perf_counter() - start
    finally:
        PROFILE.reset(token)
    if not records and engine.reports.reasons():
        raise UnsupportedError("profile: the call runs in PyTorch, so it has no kernels; strict=True says why")
    peak = _native.measure_peak_flops(engine.runtime.cpu.threads)
    return Profile([KernelTime(*record) for record in records], seconds, peak)


def original_of(model: Any) -> Any:
    """What `boxwright.compile` or `torch.compile` was given, if `model` is the result of one."""
    if isinstance(model, _Compiled):
        return original_of(model._boxwright_engine.target)
    return given_to_torch_compile(model)


def _engine_of(compiled: object, caller: str) -> Engine:
    if not isinstance(compiled, _Compiled):
        raise TypeError(f"boxwright: {caller}: expected a result of boxwright.compile, got {type(compiled).__name__}")
    return compiled._boxwright_engine


def _wrap(model: Callable[..., Any], settings: Settings) -> CompiledModule | CompiledFunction:
    """Users' pickles name this function, `_BoundMethods` and `Settings`, so none of them may move."""
    kind = CompiledModule if isinstance(model, torch.nn.Module) else CompiledFunction
    return kind(Engine(model, settings))


class _Compiled:
    _boxwright_compiled = True  # Tells the guards of a model that holds this one to look through it.
    _boxwright_engine: Engine
    _boxwright_router: Methods

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._boxwright_router.driving.calls_a_method:
            return self._boxwright_router.call(self._boxwright_engine.target.__call__, args, kwargs)  # type: ignore[operator]
        return self._boxwright_engine(args, kwargs)

    def refresh(self) -> None:
        """Drops the programs, so that the next call compiles again. It is only needed after patching PyTorch itself."""
        self._boxwright_engine.refresh()
        self._boxwright_router.forget()

    def __reduce_ex__(self, _protocol: Any) -> str | tuple[Any, ...]:
        """A copy or a pickle holds the model and the settings, and compiles again."""
        engine = self._boxwright_engine
        return _wrap, (engine.target, engine.settings)


def _attribute_of(compiled: _Compiled, name: str) -> Any:
    model = compiled._boxwright_engine.target
    value = getattr(model, name)
    if not isinstance(value, types.MethodType) or not isinstance(value.__self__, torch.nn.Module | type(model)):
        return value

    @functools.wraps(value)
    def method(*args: Any, **kwargs: Any) -> Any:
        result = compiled._boxwright_router.call(value, args, kwargs)
        return compiled if result is model else result  # So that `fast.eval()` is still compiled.

    return method


class CompiledFunction(_Compiled):
    def __init__(self, engine: Engine) -> None:
        functools.update_wrapper(self, engine.target, updated=())
        self._boxwright_engine, self._boxwright_router = engine, Methods(engine)

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_boxwright")):
            raise AttributeError(name)
        return _attribute_of(self, name)

    def __reduce_ex__(self, protocol: Any) -> str | tuple[Any, ...]:
        """A decorated function's name leads here and not to the original, so it goes by that name."""
        name: str = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else super().__reduce_ex__(protocol)

    def __get__(self, instance: object, _owner: type | None = None) -> Any:
        """As a decorated method. The instance is part of the model, not an argument."""
        if instance is None:
            return self
        engine = self._boxwright_engine
        bound = vars(instance).setdefault("_boxwright_methods", _BoundMethods())
        if id(self) not in bound.by_function:
            bound.by_function[id(self)] = _wrap(types.MethodType(engine.target, instance), engine.settings)
        return bound.by_function[id(self)]


class _BoundMethods:
    """An instance's compiled methods. A copy of the instance starts without them."""

    def __init__(self) -> None:
        self.by_function: dict[int, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _BoundMethods, ()


class CompiledModule(_Compiled, torch.nn.Module):
    """Has no state of its own: every attribute and method but those named here is the original's."""

    def __init__(self, engine: Engine) -> None:
        object.__setattr__(self, "_boxwright_engine", engine)
        object.__setattr__(self, "_boxwright_router", Methods(engine))

    forward = _Compiled.__call__

    def __getattribute__(self, name: str) -> Any:
        if name in _OWN_NAMES:
            return object.__getattribute__(self, name)
        if name in ("__copy__", "__deepcopy__"):  # The original's would give a copy that is not compiled.
            raise AttributeError(name)
        return _attribute_of(self, name)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"'{type(self._boxwright_engine.target).__name__}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._boxwright_engine.target, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._boxwright_engine.target, name)

    def __dir__(self) -> list[str]:
        return [*dir(self._boxwright_engine.target), "refresh"]

    def __repr__(self) -> str:
        return f"boxwright.compile({self._boxwright_engine.target!r})"

    def __bool__(self) -> bool:
        return bool(self._boxwright_engine.target)

    def __len__(self) -> int:
        return len(self._boxwright_engine.target)  # type: ignore[arg-type]

    def __getitem__(self, key: Any) -> Any:
        return self._boxwright_engine.target[key]  # type: ignore[index]
