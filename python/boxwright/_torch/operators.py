"""What PyTorch declares about an operator, which kernels it has, and where Boxwright's own are defined."""

from __future__ import annotations

import functools
import weakref
from typing import Any, NamedTuple

import torch

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


class Schema(NamedTuple):
    """Of one overload, such as `torch.ops.aten.add.Tensor`."""

    namespace: str
    name: str
    overload: str
    defaults: dict[str, Any]  # Every argument in order, with None for one that has no default.
    written: list[str]  # The arguments that it writes to.
    result_count: int
    returns_list: bool

    @property
    def qualified_name(self) -> str:
        return f"{self.namespace}::{self.name}"

    def named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """All the arguments of a call, by name and in order."""
        return self.defaults | dict(zip(self.defaults, args, strict=False)) | kwargs


@functools.cache
def schema_of(op: Any) -> Schema:
    schema = op._schema
    namespace, _, name = schema.name.partition("::")
    defaults = {argument.name: _default_of(argument) for argument in schema.arguments}
    written = [argument.name for argument in schema.arguments if argument.alias_info and argument.alias_info.is_write]
    returns_list = len(schema.returns) == 1 and isinstance(schema.returns[0].type, torch.ListType)
    return Schema(namespace, name, op._overloadname, defaults, written, len(schema.returns), returns_list)


def _default_of(argument: Any) -> Any:
    # A schema gives these defaults as bare numbers.
    if argument.name == "memory_format" and argument.default_value is not None:
        return torch.contiguous_format
    if argument.name == "dtype" and argument.default_value is not None:
        return torch.int64
    return argument.default_value


@functools.cache
def returns_views(op: str) -> tuple[bool, bool]:
    """Whether any overload of the ATen op may return views, and whether it returns a list of them."""
    packet = getattr(torch.ops.aten, op, None)
    schemas = [getattr(packet, overload)._schema for overload in packet.overloads()] if packet else []
    results = [result for schema in schemas for result in schema.returns]
    views = [result for result in results if result.alias_info and not result.alias_info.is_write]
    return bool(views), any(isinstance(result.type, torch.ListType) for result in views)


def is_composite(op: Any) -> bool:
    """Whether PyTorch's C++ can compute it by calling other ops."""
    # The op's own method also counts kernels that only Python knows, and `decompose` would crash on one of those.
    name = op.name()
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(name, _COMPOSITE)


def decompose(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls the ops that a composite one is made of."""
    return op._op_dk(_COMPOSITE, *args, **kwargs)


def lasting_library(namespace: str) -> torch.library.Library:
    """PyTorch would take its operators away at exit, while daemon threads and other exit functions may call them."""
    library = torch.library.Library(namespace, "FRAGMENT")
    for reference in weakref.getweakrefs(library):
        if isinstance(reference.__callback__, weakref.finalize):
            reference.__callback__.atexit = False
    return library
