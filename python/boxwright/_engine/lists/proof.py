"""Proves that a model gives each item of a list the result that it would give that item alone, but for the padding.

A proof is a capture of its own, of which no program is made. It holds for the path that the code took.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch

from boxwright import _native
from boxwright._adapters import batching
from boxwright._capture.call import Call
from boxwright._capture.obstacle import Obstacle
from boxwright._capture.padding import ON_PAD
from boxwright._capture.results import Captured
from boxwright._capture.session import active_session, refuse
from boxwright._engine.capturing import capture_alone
from boxwright._engine.lists.any_length import USED_WHOLE, AnyLength
from boxwright._engine.lists.examination import FIRST_IMAGE, Examination
from boxwright._engine.lists.items import ResultLayout
from boxwright._engine.outcomes import NeedsWholeList
from boxwright._errors import UnsupportedError
from boxwright._guards.frame_tracer import ONLOOKER
from boxwright._guards.instructions import Hook

EFFECTS = "the call draws random numbers, or writes to an argument, a buffer or a cache"
_MEASURED = "the image has been measured"


class ImageSize(NamedTuple):
    """Of an image as the detector is about to pad it."""

    sides: tuple[int, ...]
    fixed: Hashable = None  # What its program cannot pad, and so must be the same for all the images.


@dataclasses.dataclass(frozen=True)
class Proof:
    layout: ResultLayout
    course: Hashable  # What the code does outside its loops' rounds, which must be the same for all the items.
    is_optimistic: bool
    shape: Sequence[Any]  # Of the image that is padded, if one is.
    symbols: dict[int, tuple[int, int]]  # The input and the axis that give each of that shape's.

    def size_of(self, call: Call) -> ImageSize:
        if not self.shape:
            return ImageSize((0, 0))
        values = {symbol: call.inputs[position].shape[axis] for symbol, (position, axis) in self.symbols.items()}
        *channels, height, width = (_native.with_values(size, values) for size in self.shape)
        return ImageSize(
            (height, width), (*channels, *(size if type(size) is int else None for size in self.shape[-2:]))
        )


class Prover:
    """For one call, whose arguments in `places` are lists of one item."""

    def __init__(self, target: Callable[..., Any], root: object, call: Call, places: Sequence[int]) -> None:
        self._target = target
        self._root = root
        self._call = call
        self._places = places
        self._count = len(call.inputs) - call.has_sides  # Of the inputs that are arguments.
        self._examination: Examination | None = None
        self._failure: Exception | None = None
        self._is_measuring = False
        self._sides: tuple[int, ...] | None = None

    def sides(self) -> tuple[int, ...] | NeedsWholeList:
        """The height and width that the detector would pad, from running the code that far."""
        self._is_measuring = True
        outcome = self._capture(optimistic=False)
        return self._sides or (_refusal(outcome) if isinstance(outcome, Obstacle) else (0, 0))

    def proof(self, optimistic: bool) -> Proof | NeedsWholeList:
        outcome = self._capture(optimistic)
        if isinstance(outcome, Obstacle):
            return self.proof(False) if optimistic and outcome.may_follow_from_optimism else _refusal(outcome)
        try:
            return self._checked(outcome, optimistic)
        except UnsupportedError as error:
            return _refusal(Obstacle(error))

    def entered(self, frame: Any) -> None:
        if self._examination:
            self._examination.entered(frame)

    def hooks_for(self, code: Any, usual: dict[int, Hook]) -> dict[int, Hook]:
        return self._examination.hooks_for(code, usual) if self._examination else usual

    def _capture(self, optimistic: bool) -> Captured | Obstacle:
        call, self._examination = self._call, None
        counts = torch.empty(0, 1, 1, dtype=torch.bool, device="cpu")
        inputs = [*call.inputs[: self._count], counts, *call.inputs[self._count :]]
        on_pad, onlooker = ON_PAD.set(self._on_pad), ONLOOKER.set(self)
        try:
            # Through the partial, the guards learn that the model is older than the call.
            run = functools.partial(self._run, self._target)
            return capture_alone(run, self._root, dataclasses.replace(call, inputs=inputs), optimistic)
        finally:
            self._failure = None  # It holds the frames, and they the images.
            ONLOOKER.reset(onlooker)
            ON_PAD.reset(on_pad)

    def _run(self, target: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._failure:  # The capture would try again with sizes as plain numbers, which proves less.
            raise self._failure
        self._examination = Examination(batching(), counts=self._count)
        try:
            return self._examination.run(target, (args, kwargs), self._places)
        except Exception as error:
            self._failure = active_session().failure or error
            raise
        finally:
            self._examination.close()

    def _on_pad(self, shape: Sequence[Any]) -> None:
        assert self._examination is not None
        self._examination.on_pad(shape)
        if self._is_measuring and self._examination.is_in_detector:
            self._sides = tuple(active_session().hint(size) for size in shape[-2:])
            refuse(_MEASURED)

    def _checked(self, captured: Captured, optimistic: bool) -> Proof:
        examination, nodes = self._examination, captured.graph.nodes()
        assert examination is not None
        if captured.written or any(op == "draw" for op, *_ in nodes):
            raise UnsupportedError(EFFECTS)
        for axis in examination.batch_axes:
            axis.check(captured.graph, exempt=FIRST_IMAGE)

        shape = examination.padded[0] if examination.padded else []
        if shape and (examination.pads_others or len(set(map(repr, examination.padded))) > 1):
            raise UnsupportedError("the call pads its images to more than one size")
        symbols = {
            size.symbols[0]: (attributes["index"], axis)
            for op, _, attributes, *_ in nodes
            if op == "input" and attributes["index"] < self._count
            for axis, size in enumerate(attributes["shape"])
            if isinstance(size, _native.Expr)
        }
        needed = {symbol for size in shape if isinstance(size, _native.Expr) for symbol in size.symbols}
        if shape and not (self._call.has_sides and needed <= symbols.keys()):
            raise UnsupportedError("the size that the images are padded to is not known before they are run")
        return Proof(
            examination.layout, examination.course, optimistic, shape, {each: symbols[each] for each in needed}
        )


def _refusal(obstacle: Obstacle) -> NeedsWholeList:
    cause = obstacle.error._cause  # A function written in C names the class of an argument that it cannot take.
    return NeedsWholeList(USED_WHOLE if AnyLength.__name__ in cause else cause, obstacle.error._origin)
