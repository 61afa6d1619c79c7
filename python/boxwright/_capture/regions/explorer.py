"""Runs the model's code as often as it takes for one graph to hold every path through it."""

from __future__ import annotations

import contextlib
from types import FrameType

from torch import Tensor

from boxwright import _native
from boxwright._capture.origin import Origins
from boxwright._capture.regions import branches, loops
from boxwright._capture.regions.control_flow import control_flow_of
from boxwright._capture.regions.replay import Question, ReplayingImporter, RunAgain
from boxwright._capture.regions.sequences import SymbolicIterator
from boxwright._capture.regions.walk import Walk
from boxwright._capture.results import Captured
from boxwright._capture.session import Session
from boxwright._errors import Error, NotFollowedError
from boxwright._guards.journal import Effect
from boxwright._guards.recording import Recording
from boxwright._values.absent import ABSENT

_MOST_RUNS = 2000


class Explorer:
    def __init__(self, origins: Origins, optimistic: bool, merges_numbers: bool) -> None:
        self.importer = ReplayingImporter(optimistic, origins)
        self.has_merged_numbers = False
        self._origins = origins
        self._merges_numbers = merges_numbers
        self._unfit: branches.Unfit = {}
        self._runs = 0
        self._walk: Walk

    def begin_run(self, inputs: list[Tensor], recording: Recording) -> Session:
        self._runs += 1
        session = Session(self.importer, self._origins, inputs, recording)
        self._walk = Walk(session, self.importer, self._merges_numbers)
        self.importer.begin_run(self._settle)
        return session

    def before_instruction(self, frame: FrameType, stack_depth: int) -> None:
        """At a join, or at the head of a `for` statement."""
        if self.importer.settle is not None and not self._walk.on_leaving_sample:
            try:
                self._end_and_begin_regions(frame, stack_depth)
            except Error as error:
                raise self._walk.session.fail(error) from None

    def _end_and_begin_regions(self, frame: FrameType, stack_depth: int) -> None:
        walk = self._walk
        while ending := next((each for each in reversed(walk.regions) if each.ends_at(frame)), None):
            for body in walk.regions:
                if isinstance(body, loops.Body):
                    body.notice_lists()
            if ending is not walk.regions[-1]:
                ending.is_overtaken(walk.regions[walk.regions.index(ending) + 1])
            ending.end(stack_depth)
            walk.regions = [each for each in walk.regions if each is not ending]
        if control_flow_of(frame.f_code).name_at(frame.f_lasti) == "FOR_ITER":
            (iterator,) = _native.top_of_stack(frame, stack_depth, 1, ABSENT)
            if type(iterator) is SymbolicIterator:
                loops.begin_iteration(walk, frame, iterator, stack_depth)

    def has_returned(self) -> None:
        """When the model has. It raises unless the graph is whole."""
        self._walk.leave(None)

    def end_run(self, result: Captured | Error, write: Effect | None) -> Captured | NotFollowedError | None:
        """None if the code has to run again. `write` is one that the run has left in the model."""
        walk, error = self._walk, result if isinstance(result, Error) else None
        del self._walk
        try:
            with contextlib.suppress(RunAgain):
                walk.leave(error)
        except NotFollowedError as failure:
            return failure
        finally:
            self.has_merged_numbers |= walk.has_merged_numbers
            self.importer.settle = None
            walk.regions.clear()
            walk.kept.clear()
        if walk.is_cut and self._runs >= _MOST_RUNS:
            cause = f"following the branches and loops takes more than {_MOST_RUNS} runs of the model's code"
            return NotFollowedError(cause, walk.cut_at)
        if walk.is_cut:
            return None
        if isinstance(result, Error):
            return NotFollowedError(result._cause, result._origin).with_traceback(result.__traceback__)
        return NotFollowedError(*write) if write else result

    def _settle(self, question: Question) -> None:
        walk = self._walk
        if walk.on_leaving_sample:
            self.importer.require(question.condition, "")
        else:
            branches.follow(walk, question, self._unfit)
