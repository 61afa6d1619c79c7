"""Makes a `map` of a `for` statement over a varying number of items.

The body is traced for any one item, and the state after it compared with that before. What has changed is carried from
one iteration to the next, or if it is a list, gathered. The body is traced again with those until nothing else changes.
An iteration that changes more, as the first does that adds a tensor to a total of `0`, is traced by itself.
"""

from __future__ import annotations

import dataclasses
import inspect
from types import FrameType
from typing import Any, NoReturn

from boxwright import _native
from boxwright._capture.regions.branches import Side
from boxwright._capture.regions.filled_lists import FilledList, Items
from boxwright._capture.regions.leaves import like
from boxwright._capture.regions.sequences import UNKNOWN, Next, SymbolicIterator
from boxwright._capture.regions.snapshot import Conflict, Entry
from boxwright._capture.regions.walk import Region, Walk, cause_within, yields_in_sight
from boxwright._errors import Error
from boxwright._torch.symbols import to_native, to_python

_MOST_SINGLE_ITERATIONS = 2


@dataclasses.dataclass
class Loop:
    """What the runs so far have found out. Places are those in a snapshot."""

    origin: str
    lists: set[int] = dataclasses.field(default_factory=set)  # Before any is made a `FilledList`.
    carried: set[int] = dataclasses.field(default_factory=set)  # Afterwards.
    earlier: _native.Scope | None = None  # It says which storages the body writes to.
    is_single: bool = False  # The next iteration is traced by itself.


def begin_iteration(walk: Walk, frame: FrameType, iterator: SymbolicIterator, stack_depth: int) -> None:
    """Before a `for` statement asks `iterator` for an item."""
    is_hidden = frame.f_code.co_flags & inspect.CO_GENERATOR and not yields_in_sight(frame)
    if iterator.next is not Next.ASK_FOR_LENGTH or is_hidden:
        return
    importer, count = walk.importer, to_native(iterator.source.length - iterator.position)
    loop = importer.once(Loop, walk.origin(), request=())
    if not importer.once(importer.is_possible, _native.apply("less", 1, count)) or loop.is_single:
        iterator.next = Next.BRANCH
    else:
        walk.check_depth()
        walk.regions.append(Body(walk, loop, frame, iterator, stack_depth))


class Body:
    def __init__(self, walk: Walk, loop: Loop, frame: FrameType, iterator: SymbolicIterator, stack_depth: int) -> None:
        self._walk, self._loop, self._iterator = walk, loop, iterator
        self._frame, self._offset = frame, frame.f_lasti
        self._mark = walk.importer.mark
        session, importer = walk.session, walk.importer

        iterator.next = Next.REFUSE
        self._found = walk.snapshot(stack_depth).entries
        self._lists = [self._as_filled(place) for place in sorted(loop.lists)]
        self._outside = [(each.items(), each.is_partial) for each in self._lists]
        for each in self._lists:
            each.gathered, each.is_partial = None, True

        entries = walk.snapshot(stack_depth).entries if loop.lists else self._found
        self._carried = [entries[place] for place in sorted(loop.carried)]
        count = to_native(iterator.source.length - iterator.position)
        initial = [entry.leaf_in(session) for entry in self._carried]
        self._body = importer.within_new_scope(importer.open_body, count, initial, loop.earlier)
        _put_all(walk, self._carried, self._body.before)
        self._before = walk.snapshot(stack_depth)
        iterator.next, iterator.index = Next.GIVE_ANY, to_python(session.importer, self._body.index)

    def ends_at(self, frame: FrameType) -> bool:
        return frame is self._frame and frame.f_lasti == self._offset

    def end(self, stack_depth: int) -> None:
        walk, loop, importer = self._walk, self._loop, self._walk.importer
        self.notice_lists()
        after = walk.snapshot(stack_depth)
        places = after.differences(self._before)
        if isinstance(places, Conflict):
            self._trace_one_iteration(f"{places} changes its type, rank or length from one iteration to the next")
        changed = {place for place in places if after.entries[place].kind != "filled"}
        if not changed <= loop.carried or not importer.once(importer.is_settled, self._body, request=()):
            loop.carried |= changed
            loop.earlier = importer.end_side()
            walk.run_again_from(self._mark)

        carried = [after.entries[place] for place in sorted(loop.carried)]
        gathered = [each.items() for each in self._lists]
        tensors = [tensor.handle for items in gathered if items for tensor in items.tensors()]

        def close(last: list[Any]) -> list[Any]:
            importer.set_origin(loop.origin)
            return importer.close_body(self._body, last, tensors)

        last = [entry.leaf_in(walk.session) for entry in carried]
        walk.regions.pop()  # What fails from here on is the loop's doing, not its body's.
        results = importer.ending_scope(close, last)
        _put_all(walk, carried, results[: len(carried)])
        for entry in self._carried:
            if entry.kind == "tensor":
                walk.session.of_unsure_identity[id(entry.value)] = entry.value
        given = iter(results[len(carried) :])
        for each, items, (earlier, was_partial) in zip(self._lists, gathered, self._outside, strict=True):
            whole = items and items.with_tensors([like(walk.session, next(given), t) for t in items.tensors()])
            each.gathered, each.is_partial = Items.joined(earlier, whole), was_partial
        self._iterator.next = Next.STOP

    def notice_lists(self) -> None:
        """If the body has appended to a list that is not being gathered, it is traced again with that."""
        grown = {
            place for place, entry in enumerate(self._found) if place not in self._loop.lists and _has_grown(entry)
        }
        if grown:
            self._loop.lists |= grown
            self._loop.carried.clear()
            self._walk.run_again_from(self._mark)

    def is_overtaken(self, inner: Region) -> None:
        conflict = inner.conflict if isinstance(inner, Side) else None
        cause = f"{conflict} differs in type, rank or length between the sides of a branch in it"
        self._trace_one_iteration(cause if conflict else "it may end early")

    def is_left(self, error: Error | None) -> None:
        if error:
            self._fail(cause_within(error, self._loop.origin))
        self._trace_one_iteration("it ends early")

    def _trace_one_iteration(self, cause: str) -> NoReturn:
        if self._iterator.position >= _MOST_SINGLE_ITERATIONS:
            self._fail(cause)
        self._loop.is_single = True
        self._walk.run_again_from(self._mark)

    def _fail(self, cause: str) -> NoReturn:
        self._walk.fail(f"a loop over a varying number of items cannot be saved: {cause}", self._loop.origin)

    def _as_filled(self, place: int) -> FilledList:
        original = self._found[place].value
        if type(original) is FilledList:
            return original
        filled = FilledList(original)
        for entry in self._found:
            if entry.value is original:
                if entry.put is None:
                    self._fail("it appends to a list that an iterator or a set holds")
                entry.put(filled)
        original[:] = [UNKNOWN]  # A caller's stack may hold it too.
        return filled


def _has_grown(entry: Entry) -> bool:
    if entry.kind == "filled":
        return list.__len__(entry.value) > 1 or entry.value.gathered is not entry.leaf
    if entry.kind != "object" or type(entry.value) is not list or not entry.value:
        return False
    return len(entry.value) > entry.form[2] or entry.value[0] is UNKNOWN  # An inner loop has put its own in its place.


def _put_all(walk: Walk, entries: list[Entry], leaves: list[Any]) -> None:
    for entry, leaf in zip(entries, leaves, strict=True):
        assert entry.put is not None
        entry.put(like(walk.session, leaf, entry.value))
