"""Hands each ATen op of a capture to the importer."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

from boxwright import _native
from boxwright._capture import ties
from boxwright._capture.reshaping import IN_PLACE_VIEWS, InPlaceViews
from boxwright._capture.session import Session, Traced
from boxwright._errors import UnsupportedError

_Key = torch._C.DispatchKey

# Ops that give Python a number or change a tensor's attributes, and so have no rule in the importer.
ANSWERED_HERE = ("item", "_local_scalar_dense", "is_nonzero", "equal", "allclose", "detach_", *IN_PLACE_VIEWS)
_NAMESPACES = ("aten", "torchvision", "boxwright")  # Those whose ops the importer knows by name.
# Overloads that share only their name with a rule.
_OTHER_MEANINGS = {("view", "dtype"), ("view_copy", "dtype")}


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


class _Schema(NamedTuple):
    name: str
    has_rule: bool
    defaults: dict[str, Any]
    result_count: int
    returns_list: bool

    def named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return self.defaults | dict(zip(self.defaults, args, strict=False)) | kwargs


@functools.cache
def _schema_of(op: Any) -> _Schema:
    schema = op._schema
    namespace, _, name = schema.name.partition("::")
    # Of overloads that write to arguments, only the in-place and plain `out=` forms have a rule.
    written = [argument.name for argument in schema.arguments if argument.alias_info and argument.alias_info.is_write]
    known = namespace in _NAMESPACES and _native.supports(name) and written in ([], ["self"], ["out"])
    known = known and (name, op._overloadname) not in _OTHER_MEANINGS
    defaults = {argument.name: _default_of(argument) for argument in schema.arguments}
    returns_list = len(schema.returns) == 1 and isinstance(schema.returns[0].type, torch.ListType)
    return _Schema(name, known, defaults, len(schema.returns), returns_list)


def _default_of(argument: Any) -> Any:
    # A schema gives these defaults as bare numbers.
    if argument.name == "memory_format" and argument.default_value is not None:
        return torch.contiguous_format
    if argument.name == "dtype" and argument.default_value is not None:
        return torch.int64
    return argument.default_value


class Ops(TorchDispatchMode):
    def __init__(self, session: Session) -> None:
        TorchDispatchMode.__init__(self)
        self.session = session
        self._in_place_views = InPlaceViews(session)
        self._composites: list[Any] = []  # Those that PyTorch is decomposing, outermost first.

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # PyTorch would import Dynamo, which takes seconds, just to hide this class from it.

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            return self._record(op, args, kwargs or {})

    def _record(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        schema = _schema_of(op)
        name = schema.name
        if name in ("item", "_local_scalar_dense"):
            return self.session.item(args[0])
        if name == "is_nonzero":
            return bool(self.session.item(args[0]) != 0)
        if name == "equal":
            with pushed(self):
                return args[0].shape == args[1].shape and bool(args[0].eq(args[1]).all())
        if name == "allclose":
            with pushed(self):
                return bool(torch.isclose(*args, **kwargs).all())
        if name in ("lift_fresh", "lift_fresh_copy") and not isinstance(args[0], Traced):
            with paused():
                return self.session.add_constant(args[0])
        if name == "detach_" and isinstance(args[0], Traced):
            self.session.detach_in_place(args[0])
            return args[0]
        if name in IN_PLACE_VIEWS:
            self._reshape_in_place(name, schema.named(args, kwargs))
            return args[0]
        if op.namespace == "profiler":
            return op(*args, **kwargs)
        if name == "as_strided" and self._composites:
            # It would have been given the strides of a traced tensor, which mean nothing.
            raise self.session.fail(UnsupportedError(f"{self._composites[0]} is not supported"))
        if not schema.has_rule:
            return self._decompose(op, args, kwargs)

        arguments = schema.named(args, kwargs)
        if arguments.get("generator") is not None:
            raise self.session.fail(UnsupportedError(f"{name}: only PyTorch's default generator is compiled"))
        if name in ties.OPS:
            with paused():
                arguments["first_takes_ties"] = ties.first_takes_ties(name)
                arguments |= ties.bounds_in_range(arguments)
        results = self.session.call(name, arguments, torch.Tensor, op)
        self._in_place_views.notice(name, args, results)
        if schema.returns_list:
            return results
        if schema.result_count > 1:  # A rule leaves out the last results where eager's are None.
            return (*results, *[None] * (schema.result_count - len(results)))
        return results[0] if results else None

    def _reshape_in_place(self, name: str, arguments: dict[str, Any]) -> None:
        view = self._in_place_views.apply(name, arguments)
        with paused():
            arguments["self"].data = view  # The only way to give a tensor other symbolic sizes.

    def _decompose(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # The op's own method also counts kernels that only Python knows, and calling one of those so would crash.
        if not torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _Key.CompositeImplicitAutograd):
            raise self.session.fail(UnsupportedError(f"{op} is not supported"))
        self._composites.append(op)
        try:
            with pushed(self):
                return op._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs)
        finally:
            self._composites.pop()
