"""Follows both sides of a branch, and merges them where they meet again.

One run takes the side that the example does not, as far as the *join*: the first place that both sides reach. The next
takes the other side, and there gives each tensor and number that differs the result of an `if`. If the states differ
in more than that, both sides are traced again to a later join.
"""

from __future__ import annotations

import dataclasses
import math
import traceback
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple, NoReturn

from boxwright import _native
from boxwright._capture.regions.control_flow import control_flow_of
from boxwright._capture.regions.leaves import like
from boxwright._capture.regions.replay import Question
from boxwright._capture.regions.sequences import FEW_VALUES
from boxwright._capture.regions.snapshot import Conflict, Entry, Snapshot
from boxwright._capture.regions.walk import Region, Walk, cause_within, yields_in_sight
from boxwright._errors import Error, InputError
from boxwright._guards.code_kinds import is_boxwright, is_machinery
from boxwright._values.size_text import without_values

_SAMPLES = 3
_NEEDS_A_NUMBER = "the code needs a size or a value as a plain Python number, and it differs from call to call"
# Tracing itself raises none of these, where eager would not.
_OF_PLAIN_PYTHON = (ValueError, LookupError, ArithmeticError, NameError)


class Join(NamedTuple):
    depth: int  # Of the frame, from the outermost.
    code: CodeType
    offset: int


# Branches, each with a join at which its sides did not merge, and why. A layer's next call will be alike.
Unfit = dict[tuple[Any, ...], Conflict]


@dataclasses.dataclass
class Branch:
    """What the runs so far have found out."""

    origin: str
    site: tuple[CodeType, int, int]  # The instruction, and the depth of its frame.
    joins: list[Join]  # Those still to try.
    samples: list[Any]  # Other values still to try, if the code asks for a number that has many.
    first_side: tuple[_native.Scope, Snapshot] | None = None
    only: tuple[_native.Scalar, str] | None = None  # What must hold, if the other side raises, and the message.
    failures: int = 0
    conflict: Conflict | None = None  # At the first join where it is in a variable, if there is one.

    def notice(self, conflict: Conflict) -> None:
        if self.conflict is None or (conflict.is_named and not self.conflict.is_named):
            self.conflict = conflict

    def key_for(self, join: Join) -> tuple[Any, ...]:
        code, offset, depth = self.site
        return code, offset, depth - join.depth, join.code, join.offset


def follow(walk: Walk, question: Question, unfit: Unfit) -> None:
    """Makes one answer a fact: for good if the others raise, and otherwise within a region."""
    importer = walk.importer
    branch = importer.once(_new_branch, walk, question, unfit, request=())
    if branch.only:
        importer.require(*branch.only)
    elif branch.samples:
        walk.on_leaving_sample = Sample(walk, branch, question).is_left
    else:
        walk.check_depth()
        walk.regions.append(Side(walk, branch, question, unfit))


def _new_branch(walk: Walk, question: Question, unfit: Unfit) -> Branch:
    frames = walk.frames()
    values = [] if question.number is None else walk.importer.values_of(question.number, FEW_VALUES + 1)
    samples = values[_SAMPLES:0:-1] if len(values) > FEW_VALUES else []
    if samples and question.number is not None and not walk.importer.has_hint(question.number):
        walk.fail(_NEEDS_A_NUMBER, walk.origin())  # Its value so far is made up, so others' raising would say nothing.
    branch = Branch(walk.origin(), (frames[-1].f_code, frames[-1].f_lasti, len(frames) - 1), [], samples)
    joins = list(_joins_after(frames))
    for known in filter(None, (unfit.get(branch.key_for(join)) for join in joins)):
        branch.notice(known)
    branch.joins = [join for join in joins[:-1] if branch.key_for(join) not in unfit] + joins[-1:]
    return branch


def _joins_after(frames: list[FrameType]) -> Iterator[Join]:
    for depth, frame in reversed(list(enumerate(frames))):
        offsets = control_flow_of(frame.f_code).joins_after(frame.f_lasti, yields_in_sight(frame), depth == 0)
        yield from (Join(depth, frame.f_code, offset) for offset in offsets)


def _raised_by_the_model(walk: Walk, error: Error | None) -> str | None:
    """The message, if eager would raise on this path too."""
    if isinstance(error, InputError):
        return error._cause
    if error is None:
        return None
    cause = error.__cause__
    places = list(_places_in(cause or error))
    if cause and places:
        code, offset = places[-1]
        is_on_purpose = control_flow_of(code).name_at(offset) in ("RAISE_VARARGS", "RERAISE")
        if isinstance(cause, _OF_PLAIN_PYTHON) or (is_on_purpose and not is_boxwright(code.co_filename)):
            return without_values("".join(traceback.format_exception_only(cause)).partition("\n")[0])
    # It is only the wording of the model's message that cannot be traced.
    places += walk.session.failed_within
    if any(not is_machinery(code.co_filename) and control_flow_of(code).must_raise(offset) for code, offset in places):
        return "the model raises an exception for this input"
    return None


def _places_in(error: BaseException) -> Iterator[tuple[CodeType, int]]:
    trace = error.__traceback__
    while trace is not None:
        yield trace.tb_frame.f_code, trace.tb_lasti
        trace = trace.tb_next


class Side:
    def __init__(self, walk: Walk, branch: Branch, question: Question, unfit: Unfit) -> None:
        self._walk, self._branch, self._unfit = walk, branch, unfit
        self._mark = walk.importer.mark
        opposite = _native.apply("not", question.condition)
        own, self._other = (question.condition, opposite) if branch.first_side else (opposite, question.condition)
        self.join = branch.joins[0]
        self._frame = walk.frames()[self.join.depth]
        walk.session.recording.stop_at(self.join.code, self.join.offset)
        walk.importer.within_new_scope(walk.importer.open_scope, own)
        self._example = walk.example(own)

    def ends_at(self, frame: FrameType) -> bool:
        return frame is self._frame and frame.f_lasti == self.join.offset

    def end(self, stack_depth: int) -> None:
        walk, branch = self._walk, self._branch
        snapshot = walk.snapshot(stack_depth)
        if branch.first_side is None:
            branch.first_side = walk.importer.end_side(), snapshot
            walk.run_again_from(self._mark)
        scope, first = branch.first_side
        places = snapshot.differences(first)
        if isinstance(places, Conflict):
            self._join_later(places)
        pairs = [(first.entries[place], snapshot.entries[place]) for place in places]
        for theirs, own in pairs:
            are_plain = own.kind == "number" and _native.Expr not in (type(own.leaf), type(theirs.leaf))
            are_unlike = own.kind == "filled" and own.leaf and theirs.leaf and not own.leaf.is_like(theirs.leaf)
            if are_unlike or (are_plain and not walk.merges_numbers):
                self._join_later(Conflict(own.root))
            walk.has_merged_numbers |= are_plain
        _merge(walk, scope, pairs, branch.origin)

    def is_overtaken(self, inner: Region) -> None:
        if not isinstance(inner, Side):
            inner.is_left(None)
            return
        depth, code, offset = inner.join
        flow = control_flow_of(code)
        fits = [
            at.depth < depth or (at.depth == depth and flow.always_reaches(offset, at.offset)) for at in self._later
        ]
        self._pass_over([*fits, True].index(True), Conflict(None))

    def is_left(self, error: Error | None) -> None:
        walk, branch = self._walk, self._branch
        if message := _raised_by_the_model(walk, error):
            branch.only = self._other, message
            walk.run_again_from(self._mark)
        if error:
            cause = cause_within(error, branch.origin)
            walk.fail(f"one side of a branch cannot be saved{self._example}: {cause}", branch.origin)
        self._pass_over(sum(each.depth == self.join.depth for each in self._later), Conflict(None))

    @property
    def conflict(self) -> Conflict | None:
        return self._branch.conflict

    @property
    def _later(self) -> list[Join]:
        return self._branch.joins[1:]

    def _join_later(self, conflict: Conflict) -> NoReturn:
        """Where the variable that differs is no longer needed."""
        root = conflict.root

        def is_too_soon(join: Join) -> bool:
            if root is None or join.depth != root.depth:
                return root is not None and join.depth > root.depth
            return root.slot < join.code.co_nlocals and control_flow_of(join.code).is_needed(root.slot, join.offset)

        count = [*map(is_too_soon, self._later), False].index(False)
        # A difference that lasts would otherwise cost two runs for each statement.
        self._pass_over(max(count, min(2**self._branch.failures // 4, len(self._later) - 1)), conflict)

    def _pass_over(self, count: int, conflict: Conflict) -> NoReturn:
        branch = self._branch
        branch.notice(conflict)
        self._unfit.update(dict.fromkeys(map(branch.key_for, branch.joins[: count + 1]), conflict))
        branch.joins, branch.first_side = branch.joins[count + 1 :], None
        branch.failures += 1
        if not branch.joins:
            what = "the result" if conflict.root else str(conflict)
            cause = f"the two sides of a branch differ in the form of {what}: in its types, ranks, lengths or constants"
            self._walk.fail(cause, branch.origin)
        self._walk.run_again_from(self._mark)


def _merge(walk: Walk, first_side: _native.Scope, pairs: list[tuple[Entry, Entry]], origin: str) -> None:
    session, importer = walk.session, walk.importer

    def leaves_of(entry: Entry, other: Entry) -> list[Any]:
        if entry.kind == "filled":
            return [each.handle for each in entry.leaf.tensors()] if entry.leaf else [None] * len(other.leaf.tensors())
        return [entry.leaf_in(session)]

    def join(leaves: list[tuple[Any, Any]]) -> list[Any]:
        importer.set_origin(origin)
        return importer.join(first_side, leaves)

    leaves = [pair for a, b in pairs for pair in zip(leaves_of(a, b), leaves_of(b, a), strict=True)]
    distinct = list({_key_of(pair): pair for pair in leaves}.values())
    results = dict(zip(map(_key_of, distinct), importer.ending_scope(join, distinct), strict=True))
    keys, made = map(_key_of, leaves), {}

    def next_like(model: Any) -> Any:
        if (key := next(keys)) not in made:
            made[key] = like(session, results[key], model)
        return made[key]

    for theirs, own in pairs:
        if own.kind == "filled":
            model, *others = (each for each in (own.leaf, theirs.leaf) if each)
            own.value.gathered = model.with_tensors([next_like(each) for each in model.tensors()], others)
        else:
            assert own.put is not None
            own.put(next_like(own.value))


def _key_of(pair: tuple[Any, Any]) -> tuple[Any, ...]:
    return tuple(repr(leaf) if isinstance(leaf, (int, float)) else leaf for leaf in pair)


class Sample:
    """A run to the model's end with another value for a number, to learn whether the model takes any other."""

    def __init__(self, walk: Walk, branch: Branch, question: Question) -> None:
        number = question.number
        assert number is not None
        self._walk, self._branch, self._question = walk, branch, question
        self._mark = walk.importer.mark
        value = branch.samples[-1]
        is_nan = _native.apply("not", _native.apply("equal", number, number))
        has_it = is_nan if math.isnan(value) else _native.apply("equal", number, value)
        walk.importer.within_new_scope(walk.importer.open_scope, has_it)
        self._example = walk.example(has_it)

    def is_left(self, error: Error | None) -> None:
        branch = self._branch
        if not (message := _raised_by_the_model(self._walk, error)):
            self._walk.fail(f"{_NEEDS_A_NUMBER}{self._example}", branch.origin)
        branch.samples.pop()
        if not branch.samples:
            branch.only = self._question.condition, message
        self._walk.run_again_from(self._mark)
