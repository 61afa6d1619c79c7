"""Hands each ATen op of a capture to the importer."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

from boxwright import _native
from boxwright._capture.session import Session, Traced
from boxwright._errors import UnsupportedError

_Key = torch._C.DispatchKey


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Within a capture, lets tensor ops on real tensors run."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


@contextlib.contextmanager
def pushed(mode: TorchDispatchMode) -> Iterator[None]:
    # Entering the mode the usual way also sets flags that every thread sees.
    _push_mode(mode)
    try:
        yield
    finally:
        _pop_mode()


@functools.cache
def _schema_of(op: Any) -> tuple[str, bool, tuple[tuple[str, Any], ...], bool]:
    schema = op._schema
    namespace, _, name = schema.name.partition("::")
    # Of overloads that write to arguments, only the in-place and plain `out=` forms have a rule.
    written = [argument.name for argument in schema.arguments if argument.alias_info and argument.alias_info.is_write]
    known = namespace in ("aten", "torchvision") and _native.supports(name) and written in ([], ["self"], ["out"])
    known = known and (name, op._overloadname) != ("view", "dtype")
    defaults = tuple((argument.name, _default_of(argument)) for argument in schema.arguments)
    return name, known, defaults, len(schema.returns) == 1 and isinstance(schema.returns[0].type, torch.ListType)


def _default_of(argument: Any) -> Any:
    # A schema gives these defaults as bare numbers.
    if argument.name == "memory_format" and argument.default_value is not None:
        return torch.contiguous_format
    return argument.default_value


class Ops(TorchDispatchMode):
    def __init__(self, session: Session) -> None:
        TorchDispatchMode.__init__(self)
        self.session = session

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # PyTorch would import Dynamo, which takes seconds, just to hide this class from it.

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            return self._record(op, args, kwargs or {})

    def _record(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name, known, defaults, returns_list = _schema_of(op)
        if name in ("item", "_local_scalar_dense"):
            return self.session.item(args[0])
        if name == "is_nonzero":
            return bool(self.session.item(args[0]) != 0)
        if name in ("lift_fresh", "lift_fresh_copy") and not isinstance(args[0], Traced):
            with paused():
                return self.session.add_constant(args[0])
        if name == "detach_" and isinstance(args[0], Traced):
            args[0].detached = True
            return args[0]
        if op.namespace == "profiler":
            return op(*args, **kwargs)

        if known:
            named = dict(defaults)
            named.update(zip(named.copy(), args, strict=False), **kwargs)
            results = self.session.call(name, named)
            return results if returns_list else results[0] if len(results) == 1 else tuple(results)
        # The op's own method also counts kernels that only Python knows, and calling one of those so would crash.
        if not torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _Key.CompositeImplicitAutograd):
            raise self.session.fail(UnsupportedError(f"{op} is not supported"))
        with pushed(self):
            return op._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs)
