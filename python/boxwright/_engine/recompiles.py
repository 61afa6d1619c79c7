"""Why a model was compiled again, for `explain`, and the warning when that keeps happening."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from boxwright._capture.call import Call
from boxwright._engine.arguments import describe_arguments
from boxwright._engine.lists.items import lists_in
from boxwright._engine.outcomes import Miss, NeedsWholeList
from boxwright._engine.reports import warn
from boxwright._errors import RecompileWarning
from boxwright._guards.guards import Guards
from boxwright._torch.autocast import autocast_state
from boxwright._values.trees import Carried, Constant, Container, Outline

_COMPILATIONS_BEFORE_WARNING = 16


@dataclasses.dataclass(frozen=True)
class Recompile:
    reason: str
    origin: str  # The guard that failed, or else the module or function that was compiled.
    arguments: str


class Circumstances(NamedTuple):
    """What tells one program's calls from another's, apart from its sizes and values."""

    guards: Guards
    outline: Outline
    tensors: list[str]
    settings: dict[str, object]
    wanted: int  # A bit for each tensor that wants a gradient.

    @classmethod
    def of(cls, guards: Guards, call: Call, wanted: int, minds_layout: bool) -> Circumstances:
        tensors = [
            f"{type(each).__name__} of {each.dtype} with {each.dim()} axes"
            + ("" if each.is_cpu else f" on {each.device}")
            + (", not contiguous" if minds_layout and not each.is_contiguous() else "")
            for each in call.inputs[: len(call.inputs) - call.has_sides]
        ]
        settings: dict[str, object] = {
            "autocast": " and ".join(
                f"{dtype}{' on CUDA' * (kind == 'cuda')}" for kind, dtype in autocast_state().items()
            )
            or False,
            "the default dtype": torch.get_default_dtype(),
        }
        return cls(guards, call.outline, tensors, settings, wanted)


class RecompileLog:
    """Of one function or module. Each compilation is compared with the one before it."""

    def __init__(self, target: Callable[..., Any], record: Callable[[Recompile], None]) -> None:
        self._target = target
        self._record = record
        self._compilations = 0
        self._last: Circumstances | None = None
        self.needs_whole_list: NeedsWholeList | None = None  # Why the latest list that had to was not run item by item.

    def add(self, now: Circumstances, call: Call, miss: Miss | None, place: Callable[[], str]) -> None:
        """`miss` is why the last of the programs for such calls refused this one, if there are any."""
        last, self._last = self._last, now
        self._compilations += 1
        if last is None:
            return
        reason = miss.cause if miss else "; ".join(_changes(last, now))
        arguments = describe_arguments(self._target, *call.arguments(call.inputs))
        origin = miss.origin if miss else ""
        if not miss and self.needs_whole_list and _length_of_list(last) != _length_of_list(now):
            reason += f"; each length needs a program, since {self.needs_whole_list.cause}"
            origin = self.needs_whole_list.origin
        origin = origin or place()
        self._record(Recompile(reason or "its program had been dropped to make room for others", origin, arguments))
        if self._compilations == _COMPILATIONS_BEFORE_WARNING:
            message = (
                f"boxwright: the model has been compiled {self._compilations} times. Its settings or non-tensor "
                "arguments keep changing, or its code branches on sizes or values or turns them into Python numbers. "
                "boxwright.explain(compiled) gives each reason"
            )
            warn(message, RecompileWarning)


def _length_of_list(circumstances: Circumstances) -> int | None:
    lists = lists_in(circumstances.outline)
    return lists.length if lists else None


def _changes(last: Circumstances, now: Circumstances) -> Iterator[str]:
    if name := last.guards.first_difference():
        yield f"the model's state changed ('{name}')"
    if last.outline != now.outline:
        assert isinstance(last.outline, Container)
        assert isinstance(now.outline, Container)
        for label, before, after in zip(("args", "kwargs"), last.outline.items, now.outline.items, strict=True):
            yield from _changes_in(label, before, after)
    else:
        for number, (was, became) in enumerate(zip(last.tensors, now.tensors, strict=True)):
            if was != became:
                yield f"tensor {number} of the arguments was a {was}, and is a {became}"
    for name, value in now.settings.items():
        if value != last.settings[name]:
            yield f"{name} was {last.settings[name]}, and is {value}"
    if bool(last.wanted) != bool(now.wanted):
        yield "gradients are wanted now" if now.wanted else "gradients are no longer wanted"
    elif last.wanted != now.wanted and last.outline == now.outline:
        yield "other tensors require a gradient"


def _changes_in(label: str, before: Outline, after: Outline) -> Iterator[str]:
    if before == after:
        return
    if isinstance(before, Container) and isinstance(after, Container) and _describe(before) == _describe(after):
        for (suffix, was), (_, became) in zip(_parts(before), _parts(after), strict=True):
            yield from _changes_in(label + suffix, was, became)
    else:
        yield f"{label} was {_describe(before)}, and is {_describe(after)}"


def _parts(container: Container) -> list[tuple[str, Outline]]:
    keys = [key.value for key in container.keys] if container.keys else range(len(container.items))
    items = [(f"[{key!r}]", item) for key, item in zip(keys, container.items, strict=True)]
    return items + [(f".{name}", item) for name, item in container.attributes]


def _describe(outline: Outline) -> str:
    if outline is None:
        return "a tensor"
    if isinstance(outline, Constant):
        return repr(outline.value)
    if isinstance(outline, Carried):
        return {Carried.FLOAT: "any float", Carried.SIZE: "any size"}.get(outline, "any negative integer")
    if outline.keys is None and not outline.attributes:
        return f"a {outline.kind.__name__} of {len(outline.items)}"
    return f"a {outline.kind.__name__} with {', '.join(step for step, _ in _parts(outline)) or 'nothing'}"
