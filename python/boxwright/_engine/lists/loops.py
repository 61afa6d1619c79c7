"""Shows that the rounds of a Python loop over a list do not affect one another, from watching one round.

That round must leave all that the next could read as it found it. Then the next starts from the same state, and so on.
The one exception is a list that gets one entry in the round and is not read in it, which then has one for each item.
"""

from __future__ import annotations

import dataclasses
import gc
import inspect
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from torch import Tensor

from boxwright import _native
from boxwright._capture.session import Traced, active_session, refuse
from boxwright._capture.tensor_objects import attributes_of
from boxwright._engine.lists.any_length import USED_WHOLE, AnyLength, ItemIterator
from boxwright._engine.lists.variables import LoopVariables, is_only_reference
from boxwright._guards.categories import Category, classify
from boxwright._values.absent import ABSENT

_CARRIES_STATE = "a loop over the list carries {} from one item to the next, or out of the loop"
_SUSPENDABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_WITHOUT_PARTS = (Category.CONSTANT, Category.MEMBER, Category.CLASS, Category.MODULE, Category.FIXED)

_Parts = dict[int, tuple[object, list[object]]]  # Objects by their ids, each with what it holds.


@dataclasses.dataclass
class _OpenLoop:
    iterator: object
    place: tuple[int, int]  # The id of its frame, and its offset.
    uses: LoopVariables
    variables: dict[str, Any]  # As the round found them.
    collectors: dict[str, list[Any]]  # The empty lists that it may append to.
    comprehension: list[Any] | None = None


class Loops:
    def __init__(self, any_length: Callable[[Any], AnyLength]) -> None:
        self._any_length = any_length
        self._open: _OpenLoop | None = None
        self._common: _Parts = {}  # What this call has made that belongs to no one item.
        self.course: list[Hashable] = []  # Each loop, and the lists that it filled. All items must take the same.

    @property
    def is_open(self) -> bool:
        return self._open is not None

    def close(self) -> None:
        self._open, self._common = None, {}

    def before_next(self, frame: types.FrameType, offset: int, depth: int, iterator: Any) -> None:
        """Before each FOR_ITER."""
        iterators: Any = iterator.__reduce__()[1] if type(iterator) is zip else [iterator]
        if not all(type(each) is ItemIterator for each in iterators):
            return
        loop, place = self._open, (id(frame), offset)
        if frame.f_code.co_flags & _SUSPENDABLE or (loop and (loop.iterator is not iterator or loop.place != place)):
            refuse(USED_WHOLE)
        if loop:
            self._end(loop, frame, depth)
        else:
            self._begin(frame, offset, depth, iterator)
        for each in iterators:
            each.may_move = True

    def before_adding(self, collection: Any, *above: Any) -> None:
        """Before a comprehension adds to its result. Its loops' iterators lie above that on the stack."""
        if self._open and any(each is self._open.iterator for each in above):
            if type(collection) is not list or len(above) != 2:
                refuse(USED_WHOLE)
            self._open.comprehension = collection

    def _begin(self, frame: types.FrameType, offset: int, depth: int, iterator: object) -> None:
        self._check_model_unchanged()
        uses = LoopVariables(frame.f_code, offset)
        empty = [name for name, value in frame.f_locals.items() if type(value) is list and not value]
        names = [name for name in empty if uses.is_only_appended_to(name) and is_only_reference(frame, name, depth)]
        variables = dict(frame.f_locals)
        readable = [value for name, value in variables.items() if name not in names and uses.is_live(name)]
        # An item may hold something that an earlier loop gave to all of them.
        self._common = self._parts_from([*readable, *(value for value, _ in self._common.values())])
        self._open = _OpenLoop(
            iterator, (id(frame), offset), uses, variables, {name: variables[name] for name in names}
        )

    def _end(self, loop: _OpenLoop, frame: types.FrameType, depth: int) -> None:
        self._check_model_unchanged()
        self._check_common_unchanged()
        now = dict(frame.f_locals)
        for name in {**loop.variables, **now}:
            if now.get(name, ABSENT) is not loop.variables.get(name, ABSENT) and loop.uses.is_live(name):
                refuse(_CARRIES_STATE.format(f"'{name}'"))
        filled = {name: entries for name, entries in loop.collectors.items() if entries}
        for name, entries in filled.items():
            _native.set_slot(frame, frame.f_code.co_varnames.index(name), self._for_each_item(entries))
        if loop.comprehension is not None:
            _native.replace_on_stack(frame, depth, 2, self._for_each_item(loop.comprehension))
        self.course.append((frame.f_code, loop.place[1], tuple(filled), loop.comprehension is not None))
        self._open = None

    def _for_each_item(self, entries: list[Any]) -> AnyLength:
        if len(entries) != 1:
            refuse("a loop over the list gives several entries for one item")
        # A closure would see the last round's variables.
        if any(type(value) is types.CellType for value, _ in self._parts_from(entries).values()):
            refuse(_CARRIES_STATE.format("a closure"))
        return self._any_length(entries[0])

    def _check_model_unchanged(self) -> None:
        if active_session().recording.journal.first_effect():
            refuse(_CARRIES_STATE.format("a change to the model"))

    def _check_common_unchanged(self) -> None:
        for value, parts in self._common.values():
            is_written = issubclass(type(value), Traced) and active_session().importer.was_written(parts[0])  # type: ignore[arg-type]
            if is_written or not _are_same(parts, _parts_of(value)):
                refuse(_CARRIES_STATE.format(f"a {value.__class__.__name__}"))

    def _parts_from(self, roots: Iterable[object]) -> _Parts:
        """The journal watches what is older than the call."""
        found: _Parts = {}
        pending = list(roots)
        while pending:
            value = pending.pop()
            if id(value) not in found and not active_session().recording.is_old(value):
                found[id(value)] = value, _parts_of(value)
                pending += [each for each in found[id(value)][1] if type(each) is not _native.Handle]
        return found


def _parts_of(value: Any) -> list[Any]:
    category = classify(value).category
    if type(value) is types.BuiltinFunctionType:
        return [value.__self__]
    if type(value) is ItemIterator or category in (Category.FOREIGN, Category.BUFFER):  # Its state cannot be seen.
        refuse(_CARRIES_STATE.format(f"a {type(value).__name__}"))
    if issubclass(type(value), Traced):
        return [value.handle, *attributes_of(value).values()]
    if category in _WITHOUT_PARTS or issubclass(type(value), Tensor):
        return []
    if category is Category.FUNCTION:  # Its globals lead everywhere.
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
    _native.instance_dict(value, None)  # Python may only make that dict on demand, which would look like a change.
    return [*(dict.keys(value) if category is Category.DICT else ()), *gc.get_referents(value)]


def _are_same(first: Sequence[object], second: Sequence[object]) -> bool:
    return list(map(id, first)) == list(map(id, second))
