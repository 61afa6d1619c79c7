"""What a capture has written to objects that outlive it, so that this can be judged and undone.

Only the capture's own thread is recorded, and undoing leaves alone whatever another has written since.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from boxwright._guards import causes
from boxwright._guards.categories import are_equal, classify, is_constant, items_of

ANY_VALUE = object()  # Stands for a value that is not known before the write.


class Effect(NamedTuple):
    cause: str
    origin: str


@dataclasses.dataclass
class _Place:
    effect: Effect
    get: Callable[[], Any]
    put: Callable[[Any], object]
    original: Any
    written: list[Any]

    def replace(self, value: Any) -> None:
        self.written.append(value)
        self.put(value)

    def holds_ours(self) -> bool:
        now = self.get()
        return now is not self.original and any(each is ANY_VALUE or _is_same(each, now) for each in self.written)


class _Edit(NamedTuple):
    effect: Effect
    container: Any
    before: tuple[Any, ...]
    after: tuple[Any, ...]


class _Message(NamedTuple):
    effect: Effect | None
    give: Callable[[], object]
    text: str


class Journal:
    def __init__(self, locate: Callable[[], str], is_old: Callable[[object], bool]) -> None:
        self._locate = locate
        self._is_old = is_old
        self._places: dict[tuple[int, Hashable], _Place] = {}
        self._edits: list[_Edit] = []
        self._messages: list[_Message] = []
        self._excused: set[int] = set()

    def assign(
        self, owner: object, key: Hashable, label: str, value: Any, get: Callable[[], Any], put: Callable[[Any], object]
    ) -> None:
        """Before `value` is stored in the place that `get` reads and `put` writes."""
        if (id(owner), key) not in self._places:
            self._places[id(owner), key] = _Place(self._effect(causes.of_write(label)), get, put, get(), [])
        self._places[id(owner), key].written.append(value)

    def edit(self, container: object, label: str, after: tuple[Any, ...]) -> None:
        """Before a list or a set gets the items `after`."""
        self._edits.append(_Edit(self._effect(causes.of_write(label)), container, items_of(container), after))

    def hold_back(self, cause: str | None, give: Callable[[], object], text: str) -> None:
        """A message, or without a cause the last step of a write. It is given only if the writes are kept."""
        self._messages.append(_Message(self._effect(cause) if cause else None, give, text))

    def excuse(self, owner: object) -> None:
        """`owner` is dropped by the only code that knows it, so what was written to it does not count."""
        self._excused.add(id(owner))

    def first_effect(self, apart_from: Sequence[tuple[Any, Hashable]] = ()) -> Effect | None:
        """Something that is different for the call having been made. `apart_from` has containers, each with a key."""
        given = (message.effect for message in self._messages if message.effect)
        return next(given, None) or self.first_write(apart_from)

    def first_write(self, apart_from: Sequence[tuple[Any, Hashable]] = ()) -> Effect | None:
        """As `first_effect`, but a message is none."""
        return next(self._effects({(id(container), key) for container, key in apart_from}), None)

    def has_changed(self, container: Any, key: Any) -> bool:
        """For an entry of a dict or an item of a list, which the call has written."""
        if type(container) is list:
            before = next(edit.before for edit in self._edits if edit.container is container)
            return key < min(len(before), len(container)) and not self._is_alike(container[key], before[key])
        place = self._places[id(container), key]
        return not self._is_alike(place.get(), place.original)

    def changes(self) -> Iterator[tuple[Hashable, Any, Callable[[Any], object] | None]]:
        """Each place that now holds something else: its name, that value, and how to store another there."""
        for name, place in self._places.items():
            if name[0] not in self._excused and not self._is_alike(now := place.get(), place.original):
                yield name, now, place.replace
        for first in {id(edit.container): edit for edit in reversed(self._edits)}.values():
            if not _are_same(items := items_of(first.container), first.before):
                yield id(first.container), items, None

    def written_values(self) -> list[Any]:
        in_places = (place.get() for (owner, _), place in self._places.items() if owner not in self._excused)
        return [
            *in_places,
            *(items_of(edit.container) for edit in self._edits),
            *(each.text for each in self._messages),
        ]

    def give_messages(self) -> None:
        for message in self._messages:
            message.give()

    def undo(self) -> None:
        for edit in reversed(self._edits):
            _take_back(edit)
        for place in reversed(self._places.values()):
            if place.holds_ours():
                place.put(place.original)
        self.forget()

    def forget(self) -> None:
        self._places, self._edits, self._messages = {}, [], []

    def _effect(self, cause: str) -> Effect:
        return Effect(cause, self._locate())

    def _effects(self, ignored: set[tuple[int, Hashable]]) -> Iterator[Effect]:
        # What is there now may be another thread's doing, so this goes by what the call itself wrote.
        by_container = collections.defaultdict(list)
        for edit in self._edits:
            if not ignored or not _only_replaces(edit, ignored):
                by_container[id(edit.container)].append(edit)
        yield from (edits[0].effect for edits in by_container.values() if not _cancel_out(edits))
        for (owner, key), place in self._places.items():
            last = place.get() if place.written[-1] is ANY_VALUE else place.written[-1]
            if owner not in self._excused and (owner, key) not in ignored and not self._is_alike(last, place.original):
                yield place.effect

    def _is_alike(self, new: Any, old: Any) -> bool:
        """A new list or dict with the same contents changes nothing that the next call could see."""
        if _is_same(new, old):
            return True
        if type(new) is not type(old) or type(new) not in (list, tuple, dict, set) or self._is_old(new):
            return False
        if id(old) in self._excused:
            return not new
        new, old = ((*each, *each.values()) if type(each) is dict else tuple(each) for each in (new, old))
        return len(new) == len(old) and all(map(self._is_alike, new, old))


def _is_same(first: Any, second: Any) -> bool:
    return first is second or (is_constant(first) and are_equal(first, second))


def _only_replaces(edit: _Edit, places: set[tuple[int, Hashable]]) -> bool:
    changed = (at for at, pair in enumerate(zip(edit.before, edit.after, strict=False)) if not _is_same(*pair))
    return len(edit.before) == len(edit.after) and all((id(edit.container), at) in places for at in changed)


def _cancel_out(edits: list[_Edit]) -> bool:
    if classify(edits[0].container).base is set:
        added = collections.Counter(id(item) for edit in edits for item in edit.after)
        added.subtract(id(item) for edit in edits for item in edit.before)
        return not any(added.values())
    is_alone = all(_are_same(earlier.after, later.before) for earlier, later in itertools.pairwise(edits))
    return is_alone and _are_same(edits[0].before, edits[-1].after)


def _are_same(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    return len(first) == len(second) and all(map(_is_same, first, second))


def _take_back(edit: _Edit) -> None:
    """Others may have added or removed items since, so only the difference is undone."""
    container, base = edit.container, classify(edit.container).base
    if base is set:
        set.difference_update(container, set(edit.after).difference(edit.before))
        set.update(container, set(edit.before).difference(edit.after))
        return
    if sorted(map(id, edit.before)) == sorted(map(id, edit.after)):
        _reorder(container, edit.before)
        return
    start, added, removed = _difference(edit.before, edit.after)
    for item in added:
        places = [at for at, each in enumerate(items_of(container)) if each is item]
        if places:
            base.__delitem__(container, min(places, key=lambda at: (at < start, abs(at - start))))
    for offset, item in enumerate(removed):
        base.insert(container, start + offset, item)


def _reorder(container: Any, items: tuple[Any, ...]) -> None:
    if sorted(map(id, items)) == sorted(map(id, items_of(container)[: len(items)])):
        for index, item in enumerate(items):
            classify(container).base.__setitem__(container, index, item)


def _difference(before: tuple[Any, ...], after: tuple[Any, ...]) -> tuple[int, tuple[Any, ...], tuple[Any, ...]]:
    """Where the two begin to differ, what is there afterwards, and what was."""
    start = _common_length(before, after)
    end = _common_length(before[start:][::-1], after[start:][::-1])
    return start, after[start : len(after) - end], before[start : len(before) - end]


def _common_length(first: tuple[Any, ...], second: tuple[Any, ...]) -> int:
    return [*map(operator.is_, first, second), False].index(False)
