"""What Python sees of a tensor besides its elements: its type, and the attributes that were set on it.

A traced tensor is an instance of the type that eager's would have. An argument's attributes are looked up when the code
asks, so that a program depends on those that it read, and not on a canvas size that it only passed on.
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import torch
from torch import Tensor

from boxwright._errors import UnsupportedError
from boxwright._torch.dispatch import is_torch_function_on, without_subclass_functions, without_torch_function
from boxwright._torch.tensors import PLAIN_TYPES, SUBCLASSES
from boxwright._torch.trees import flatten
from boxwright._values.absent import ABSENT
from boxwright._values.trees import rebuild

if TYPE_CHECKING:
    from boxwright._capture.session import Session, Traced

_MAY_RETURN_THEIR_ARGUMENT = ("contiguous", "to", "flatten")
_dict_of = vars(Tensor)["__dict__"].__get__


class Assumption(NamedTuple):
    """The program is only for calls where this holds for the inputs, followed by the parameters."""

    holds: Callable[[list[Tensor]], bool]
    otherwise: str


class TypeAndAttributes(NamedTuple):
    """How a result differs from a plain tensor, but for the attributes that the call computed."""

    kind: type[Tensor]
    passed_on: Mapping[str, int]  # Attributes, each with the input that it is taken from.

    def given_to(self, tensor: Tensor, attributes: dict[str, Any], inputs: list[Tensor]) -> Tensor:
        result = tensor if type(tensor) is self.kind else tensor.as_subclass(self.kind)
        vars(result).update(
            {name: getattr(inputs[place], name) for name, place in self.passed_on.items()}, **attributes
        )
        return result


class TensorObjects:
    """Of one capture. Its methods take the session, which holds this."""

    def __init__(self) -> None:
        self.assumptions: dict[object, Assumption] = {}
        self.values_read: dict[tuple[int, str], tuple[object, object]] = {}  # A copy of each, and its outline.
        self._settings = _subclass_settings()

    def notice(self, kind: type) -> None:
        """Of any tensor that the capture meets."""
        if kind in SUBCLASSES:
            holds = functools.partial(_settings_are, self._settings)
            self.assumptions["settings"] = Assumption(holds, "ops on a tensor subclass now return another type")

    def attribute(self, session: Session, tensor: Traced, name: str) -> Any:
        """One that the traced tensor does not have itself."""
        place = tensor._passed_on.get(name, tensor._argument)
        if place is not None:
            value = self._read(session, place, name)
            if value is not ABSENT:
                return value
        elif (view := tensor.view_of) and view.op.name in _MAY_RETURN_THEIR_ARGUMENT and hasattr(view.source, name):
            cause = f"the result of {view.op.name}() has the attribute '{name}' only for some strides"
            raise session.fail(UnsupportedError(cause))
        raise AttributeError(f"'{tensor._eager_type.__name__}' object has no attribute '{name}'")

    def is_a_contiguous_parameter(self, session: Session, tensor: Traced, order: torch.memory_format) -> bool:
        """Of an argument. `contiguous()` then gives the `Parameter` itself, and otherwise a plain tensor."""
        place = tensor._argument
        if place is None or not isinstance(tensor, torch.nn.Parameter):
            return False
        with without_torch_function():
            found = session.inputs[place].is_contiguous(memory_format=order)
        self.assumptions[place, order] = Assumption(
            lambda inputs: inputs[place].is_contiguous(memory_format=order) == found,
            "contiguous() is called on a Parameter argument, whose strides changed",
        )
        return found

    def are_one_tensor(self, session: Session, first: Tensor, second: Tensor) -> bool:
        """`first is second` in eager, for two objects of the capture."""
        for tensor, other in ((first, second), (second, first)):
            if getattr(tensor, "_is_a_choice", False):
                raise session.fail(UnsupportedError("`is` between tensors depends on the way that a branch has gone"))
            view = getattr(tensor, "view_of", None)
            if view and view.source is other and view.op.name in _MAY_RETURN_THEIR_ARGUMENT:
                cause = f"the result of {view.op.name}() is the tensor itself only for some strides"
                raise session.fail(UnsupportedError(cause))
        get_first, get_second = _getter_of(first), _getter_of(second)
        if not (get_first and get_second):
            return False
        are_one = functools.partial(_are_one, get_first, get_second)
        answer = are_one(session.inputs)
        otherwise = "the code asks whether an argument is another tensor, and the answer changed"
        self.assumptions[are_one] = Assumption(lambda inputs: are_one(inputs) == answer, otherwise)
        return answer

    def check_arguments(self, arguments: list[Traced]) -> None:
        """At the end of the capture."""
        changed = [name for tensor in arguments for name in attributes_of(tensor)]
        changed += [name for (_, name), (copy, outline) in self.values_read.items() if flatten(copy)[1] != outline]
        if changed:
            raise UnsupportedError(f"the call changes the attribute '{changed[0]}' of a tensor that it was given")

    def _read(self, session: Session, place: int, name: str) -> object:
        key = place, name
        if key not in self.values_read:
            try:
                outline = _outline_at(key, session.inputs)
            except UnsupportedError:
                cause = f"the attribute '{name}' of a tensor argument is not a plain value; pass it as an argument"
                raise session.fail(UnsupportedError(cause)) from None
            holds = functools.partial(_has_outline, key, outline)
            self.assumptions[key] = Assumption(holds, f"the attribute '{name}' of a tensor argument changed")
            if outline is ABSENT:
                return ABSENT
            self.values_read[key] = rebuild(outline, iter(())), outline
        return self.values_read[key][0]


def _getter_of(tensor: Tensor) -> Callable[[list[Tensor]], Tensor | None] | None:
    """Finds what it stands for in a call, unless the call computes that."""
    if not hasattr(type(tensor), "_argument"):
        held = weakref.ref(tensor)
        return lambda _inputs: held()
    place = cast("Traced", tensor)._argument
    return None if place is None else operator.itemgetter(place)


def _are_one(first: Any, second: Any, inputs: list[Tensor]) -> bool:
    return first(inputs) is second(inputs)


def _subclass_settings() -> object:
    return is_torch_function_on(), any(each.is_always_kept() for each in SUBCLASSES.values())


def _settings_are(settings: object, _inputs: list[Tensor]) -> bool:
    return _subclass_settings() == settings


def _outline_at(key: tuple[int, str], inputs: list[Tensor]) -> Any:
    value = vars(inputs[key[0]]).get(key[1], ABSENT)
    if value is ABSENT:
        return ABSENT
    leaves, outline = flatten(value)
    if leaves:
        raise UnsupportedError(f"the attribute '{key[1]}' of a tensor argument holds a tensor")
    return outline


def _has_outline(key: tuple[int, str], outline: object, inputs: list[Tensor]) -> bool:
    return bool(_outline_at(key, inputs) == outline)


def is_taken(name: str, tensor: Traced) -> bool:
    """Whether tracing has its own use for an attribute of this name."""
    return name in ("handle", "detached") or hasattr(type(tensor), name)


def attributes_of(tensor: Traced) -> dict[str, Any]:
    """Those that the call has set."""
    return {name: value for name, value in _dict_of(tensor).items() if not is_taken(name, tensor)}


def alias_as(session: Session, tensor: Traced, kind: type) -> Traced:
    """`Tensor.as_subclass`."""
    kind = getattr(kind, "_eager_type", kind)
    if kind not in PLAIN_TYPES:
        raise session.fail(UnsupportedError(f"the tensor subclass {kind.__name__} is not compiled"))
    return cast("Traced", session.call("alias", {"self": tensor}, kind)[0])


def call_on_subclass(session: Session, kind: type, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """The `__torch_function__` of each of `SUBCLASSES`, but that it passes metadata on without reading it."""
    rules = SUBCLASSES[kind]
    if not all(issubclass(kind, getattr(each, "_eager_type", each)) for each in types):
        return NotImplemented
    if rules.is_always_kept():
        raise session.fail(UnsupportedError(f"ops are not compiled while they are set to return a {kind.__name__}"))
    with without_subclass_functions():
        result = function(*args, **kwargs)
        if function not in rules.kept_by or not isinstance(args[0], kind):
            return result.as_subclass(Tensor) if isinstance(result, kind) else result  # type: ignore[attr-defined]
        if isinstance(result, kind):
            return result
        source, kept = args[0], alias_as(session, result, kind)
    argument, earlier = getattr(source, "_argument", None), getattr(source, "_passed_on", {})
    passed_on = {}
    for name in rules.metadata:
        place = earlier.get(name, argument)
        if name in _dict_of(source) or place is None:
            setattr(kept, name, getattr(source, name))
        else:
            passed_on[name] = place
    kept._passed_on = passed_on
    return kept
