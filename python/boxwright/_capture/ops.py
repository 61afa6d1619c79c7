"""Hands each ATen op of a capture to the importer."""

from __future__ import annotations

import functools
from typing import Any

import torch

from boxwright import _native
from boxwright._capture.in_place_views import IN_PLACE_VIEWS, InPlaceViews
from boxwright._capture.new_tensors import from_numbers
from boxwright._capture.session import Session, Traced
from boxwright._errors import UnsupportedError
from boxwright._torch import clamps
from boxwright._torch.dispatch import OpHandler, pushed, without_modes, without_torch_function
from boxwright._torch.operators import decompose, is_composite, schema_of

# Ops that give Python a number, or read or change a tensor's attributes, and so have no rule in the importer.
ANSWERED_HERE = (
    *("item", "_local_scalar_dense", "is_nonzero", "equal", "allclose", "_shape_as_tensor", "detach_"),
    *IN_PLACE_VIEWS,
)
_NAMESPACES = ("aten", "torchvision", "boxwright")  # Those whose ops the importer knows by name.
# Overloads that share only their name with a rule.
_OTHER_MEANINGS = {("view", "dtype"), ("view_copy", "dtype")}


@functools.cache
def _has_rule(op: Any) -> bool:
    schema = schema_of(op)
    # Of overloads that write to arguments, only the in-place and plain `out=` forms have a rule.
    known = (
        schema.namespace in _NAMESPACES and _native.supports(schema.name) and schema.written in ([], ["self"], ["out"])
    )
    return known and (schema.name, schema.overload) not in _OTHER_MEANINGS


class Ops(OpHandler):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self._in_place_views = InPlaceViews(session)
        self._composites: list[Any] = []  # Those that PyTorch is decomposing, outermost first.

    def handle(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with without_torch_function():
            return self._record(op, args, kwargs)

    def _record(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        schema = schema_of(op)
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
        if name == "_shape_as_tensor":
            with pushed(self):
                return from_numbers(list(args[0].shape), torch.int64, "cpu")
        if name in ("lift_fresh", "lift_fresh_copy") and not isinstance(args[0], Traced):
            with without_modes():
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
        if not _has_rule(op):
            return self._decompose(op, args, kwargs)

        arguments = schema.named(args, kwargs)
        if arguments.get("generator") is not None:
            raise self.session.fail(UnsupportedError(f"{name}: only PyTorch's default generator is compiled"))
        if name in clamps.OPS:
            with without_modes():
                arguments["first_takes_ties"] = clamps.first_takes_ties(name)
                arguments |= clamps.bounds_in_range(arguments)
        results = self.session.call(name, arguments, torch.Tensor, op)
        self._in_place_views.notice(name, args, results)
        if schema.returns_list:
            return results
        if schema.result_count > 1:  # A rule leaves out the last results where eager's are None.
            return (*results, *[None] * (schema.result_count - len(results)))
        return results[0] if results else None

    def _reshape_in_place(self, name: str, arguments: dict[str, Any]) -> None:
        view = self._in_place_views.apply(name, arguments)
        with without_modes():
            arguments["self"].data = view  # The only way to give a tensor other symbolic sizes.

    def _decompose(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not is_composite(op):
            raise self.session.fail(UnsupportedError(f"{op} is not supported"))
        self._composites.append(op)
        try:
            with pushed(self):
                return decompose(op, args, kwargs)
        finally:
            self._composites.pop()
