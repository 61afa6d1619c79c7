"""One run of the model's code, while its branches and loops are being followed."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import NoReturn, Protocol

from boxwright import _native
from boxwright._capture.regions.replay import Mark, ReplayingImporter, RunAgain
from boxwright._capture.regions.snapshot import Snapshot
from boxwright._capture.session import Session
from boxwright._errors import Error, NotFollowedError
from boxwright._guards import stand_ins

_DEEPEST = 24
_CONSUMERS = (stand_ins.listed.__code__, stand_ins.summed.__code__)


class Region(Protocol):
    """A side of a branch or the body of a loop, which the code is in."""

    def ends_at(self, frame: FrameType) -> bool: ...

    def end(self, stack_depth: int) -> None:
        """Where it is meant to."""

    def is_overtaken(self, inner: Region) -> None:
        """Its end has come while `inner` goes on."""

    def is_left(self, error: Error | None) -> None:
        """The model has raised or returned within it."""


class Walk:
    def __init__(self, session: Session, importer: ReplayingImporter, merges_numbers: bool) -> None:
        self.session = session
        self.importer = importer
        self.merges_numbers = merges_numbers  # Two plain numbers may become a symbolic one.
        self.has_merged_numbers = False
        self.regions: list[Region] = []  # From the outermost.
        # Set while this run only tries a value, on one path, and keeps nothing.
        self.on_leaving_sample: Callable[[Error | None], None] | None = None
        self.kept: list[object] = []  # The stack may only borrow what a variable held.
        self.is_cut = False
        self.cut_at = ""

    def frames(self) -> list[FrameType]:
        """Those of the model's code, from the outermost."""
        return self.session.recording.watched_frames(sys._getframe())

    def origin(self) -> str:
        return self.session.origins.of_frame(sys._getframe())

    def snapshot(self, stack_depth: int) -> Snapshot:
        self.session.check_arrays()
        if self.session.tensor_objects.values_read:
            self.fail("the call reads an attribute of a tensor, which a saved model is not given", self.origin())
        snapshot = Snapshot(self.session, self.frames(), stack_depth)
        self.kept.append(snapshot)
        return snapshot

    def leave(self, error: Error | None) -> None:
        """When the model has raised or returned. This raises unless the code is outside all regions."""
        if self.is_cut:
            raise RunAgain
        if self.importer.settle is None:  # It has failed, and the model has caught that.
            raise self.session.failure or RunAgain
        if self.on_leaving_sample:
            self.on_leaving_sample(error)
        elif self.regions:
            self.regions[-1].is_left(error)

    def check_depth(self) -> None:
        if len(self.regions) >= _DEEPEST:
            self.fail(f"branches and loops on sizes or values nest more than {_DEEPEST} deep", self.origin())

    def example(self, condition: _native.Scalar) -> str:
        """Inputs that get here, if their sizes are all that `condition` is about."""
        if not self.importer.has_hint(condition):
            return ""
        shapes = ([self.importer.evaluate(size) for size in handle.shape] for handle in self.session.input_handles)
        return f" (as for {' and '.join(map(str, shapes))})"

    def run_again_from(self, mark: Mark) -> NoReturn:
        self.importer.cut(mark)
        self.is_cut, self.cut_at = True, self.origin()
        raise RunAgain

    def fail(self, cause: str, origin: str) -> NoReturn:
        """This ends the capture, even if the model's code catches the error."""
        self.regions, self.on_leaving_sample = [], None
        self.importer.settle = None
        self.session.failure = NotFollowedError(cause, origin)
        raise self.session.failure


def cause_within(error: Error, origin: str) -> str:
    """For the message about a branch or a loop at `origin`."""
    return error._cause if error._origin in ("", origin) else f"{error._cause}, at {error._origin}"


def yields_in_sight(frame: FrameType) -> bool:
    """Whether a generator's items go to code all of whose state a snapshot sees."""
    caller = frame.f_back
    while caller is not None and caller.f_code is stand_ins.read_each.__code__:
        caller = caller.f_back
    return caller is not None and caller.f_code in _CONSUMERS
