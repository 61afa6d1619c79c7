"""The Python state that a call has made so far, in a form that can be compared with another run's, and changed.

A snapshot lists all that the frames' variables lead to, in a fixed order. Two that differ only in their tensors and
numbers stand for states that can be merged.
"""

from __future__ import annotations

import collections
import contextvars
import dataclasses
import functools
import gc
import operator
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from boxwright import _native
from boxwright._capture.regions.control_flow import control_flow_of
from boxwright._capture.regions.filled_lists import FilledList, Items
from boxwright._capture.session import Session, Traced
from boxwright._capture.tensor_objects import attributes_of
from boxwright._errors import UnsupportedError
from boxwright._guards.categories import PARTS, Category, are_equal, classify, dict_behind
from boxwright._torch.autocast import autocast_state
from boxwright._torch.dispatch import without_torch_function
from boxwright._torch.symbols import PLAIN_KINDS, to_native
from boxwright._values.absent import ABSENT

_RESULT = "the result"
_MOST_ENTRIES = 200_000
_CHANGEABLE = (Category.DICT, Category.SEQUENCE, Category.COLLECTION, Category.PLAIN, Category.FOREIGN)
_LIST_ITERATORS: tuple[type, ...] = (type(iter([])), type(reversed([])))
# Where these have got to shows in the objects that they hold.
_PASSING_ON = ("accumulate", "chain", "compress", "filterfalse", "islice", "pairwise", "starmap", "zip_longest")

Put = Callable[[Any], object] | None  # Stores a value where another was found, if that can be done.
_Part = tuple[Any, Put]


class Root(NamedTuple):
    """Where a route begins."""

    depth: int  # Of the frame, from the outermost.
    slot: int  # A variable, or past those a place on the stack.
    name: str


@dataclasses.dataclass(slots=True)
class Entry:
    value: Any
    put: Put
    root: Root | None
    form: tuple[Any, ...] = ()  # What must be equal in another snapshot.
    leaf: Any = None  # For a tensor its handle, for a number its expression, and for a filled list its items.

    @property
    def kind(self) -> str:
        return str(self.form[0])

    def leaf_in(self, session: Session) -> Any:
        """A real tensor only becomes a parameter when it is needed."""
        return session.handle_of(self.value) if self.leaf is None else self.leaf


class Conflict(NamedTuple):
    """A difference that cannot be merged."""

    root: Root | None

    @property
    def is_named(self) -> bool:
        return self.root is not None and self.root.name != _RESULT

    def __str__(self) -> str:
        return self.root.name if self.root else "the model's state"


class Snapshot:
    def __init__(self, session: Session, frames: Sequence[types.FrameType], stack_depth: int) -> None:
        """The last frame is about to run an instruction, and the others have begun theirs."""
        self.entries = [Entry(None, None, None, ("modes", autocast_state(), torch.get_default_dtype()))]
        self.entries.append(Entry(None, None, None, ("places", *(frame.f_lasti for frame in frames))))
        self._session: Session | None = session
        self._seen: dict[int, int] = {}
        for depth, frame in enumerate(frames):
            self._add_frame(depth, frame, stack_depth if frame is frames[-1] else None)
        for key, value, put in session.recording.journal.changes():
            self.entries.append(Entry(None, None, None, ("written", key)))
            self._add(value, put, None, False)
        self._session = None

    def differences(self, other: Snapshot) -> list[int] | Conflict:
        """The places of the tensors, numbers and filled lists that differ."""
        places = []
        for place, (own, theirs) in enumerate(zip(self.entries, other.entries, strict=False)):
            if own.form != theirs.form or (own.kind == "constant" and not are_equal(own.value, theirs.value)):
                return Conflict(own.root)
            if not _has_same_leaf(own, theirs):
                # A weight that was chosen could not be packed ahead of the call.
                are_real = own.kind == "tensor" and own.leaf is None and theirs.leaf is None
                if are_real or (own.put is None and own.kind != "filled"):
                    return Conflict(own.root)
                places.append(place)
        return places if len(self.entries) == len(other.entries) else Conflict(None)

    def _add_frame(self, depth: int, frame: types.FrameType, stack_depth: int | None) -> None:
        code, flow = frame.f_code, control_flow_of(frame.f_code)
        variables = _native.variables_of(frame, ABSENT)
        for slot, value in enumerate(variables):
            # The caller may hold an argument where it cannot be seen: on its stack, or in C.
            is_shared = slot < flow.argument_count and classify(value).category in _CHANGEABLE
            if is_shared or flow.is_needed(slot, frame.f_lasti, has_begun=stack_depth is None):
                name = f"'{code.co_varnames[slot]}'" if slot < code.co_nlocals else "a variable of a closure"
                self._add(value, functools.partial(_native.set_slot, frame, slot), Root(depth, slot, name), False)
        stack = [] if stack_depth is None else _native.stack_of(frame, stack_depth, ABSENT)
        for slot, value in enumerate(stack, len(variables)):
            is_result = slot + 1 == len(variables) + len(stack) and flow.name_at(frame.f_lasti) != "FOR_ITER"
            # From Python 3.13 on, a jump may take it for granted that what a comparison gave is a plain bool.
            may_replace = type(value) is not bool or flow.name_at(frame.f_lasti).startswith(("STORE_", "RETURN_"))
            put = functools.partial(_native.set_slot, frame, slot) if may_replace else None
            self._add(value, put, Root(depth, slot, _RESULT), not is_result)

    def _add(self, value: Any, put: Put, root: Root | None, is_out_of_reach: bool) -> None:
        """What only the stack holds, such as a loop's iterator, no branch can have changed: it has no name."""
        pending = [(value, put)]
        while pending:
            entry = Entry(*pending.pop(), root)
            self.entries.append(entry)
            parts = self._describe(entry)
            if parts is None:
                # Even the very same object may have changed, so it equals nothing.
                entry.form = ("opaque", type(entry.value), None if is_out_of_reach else object())
            pending += reversed(parts or ())
            if len(self.entries) > _MOST_ENTRIES:
                raise UnsupportedError(f"the call holds more than {_MOST_ENTRIES} Python objects at a branch or loop")

    def _describe(self, entry: Entry) -> list[_Part] | None:
        """Fills in the entry, and gives what the value holds, or None if that cannot be seen."""
        assert self._session is not None
        value, kind = entry.value, type(entry.value)
        category, base, _, _ = classify(value)
        if kind in (int, float, bool) or kind in PLAIN_KINDS:
            entry.form, entry.leaf = ("number", PLAIN_KINDS.get(kind, kind)), to_native(value)
            return []
        if category is Category.TENSOR:
            return _describe_tensor(entry)
        if category is Category.CONSTANT:
            entry.form = ("constant",)
            return []
        is_special = kind.__module__.startswith(__package__)
        if kind is slice or (issubclass(base, tuple) and category is Category.SEQUENCE and not is_special):
            return self._describe_tuple(entry)
        if value is ABSENT or category in (Category.CLASS, Category.MODULE) or self._session.recording.is_old(value):
            entry.form = ("lasting", id(value))  # The journal has any change to it.
            return []
        if id(value) in self._seen:
            entry.form = ("again", self._seen[id(value)])
            return []
        self._seen[id(value)] = len(self.entries) - 1
        if kind is FilledList:
            entry.form, entry.leaf = ("filled", value.is_partial), value.items()
            return []
        if category is Category.FIXED and kind.__module__.startswith("boxwright") and not is_special:
            entry.form = ("machinery", kind)
            return []
        if (found := _state_of(value)) is None:
            return None
        parts = [*found[1], *_attributes_of(value)]
        entry.form = ("object", kind, found[0], len(parts))
        return parts

    def _describe_tuple(self, entry: Entry) -> list[_Part]:
        value, kind, put = entry.value, type(entry.value), entry.put
        items = [value.start, value.stop, value.step] if kind is slice else list(tuple.__iter__(value))
        attributes = [(each, None) for each, _ in _attributes_of(value)]
        entry.form = ("tuple", kind, len(items), len(attributes))

        def put_item(place: int, item: Any) -> None:
            assert put is not None
            items[place] = item
            is_named = hasattr(kind, "_fields")
            put(slice(*items) if kind is slice else tuple.__new__(kind, items) if is_named else kind(items))

        can_remake = put and not attributes and (hasattr(kind, "_fields") or kind is classify(value).base)
        parts = [(item, functools.partial(put_item, at) if can_remake else None) for at, item in enumerate(items)]
        return [*parts, *attributes]


def _describe_tensor(entry: Entry) -> list[_Part]:
    tensor = entry.value
    is_traced = issubclass(type(tensor), Traced)
    attributes = attributes_of(tensor) if is_traced else {}
    with without_torch_function():
        entry.form = ("tensor", tensor.__class__, tensor.dtype, tensor.dim(), tensor.device, *attributes)
    entry.leaf = tensor.handle if is_traced else None
    entry.put = None if attributes else entry.put
    return [(value, None) for value in attributes.values()]


def _has_same_leaf(first: Entry, second: Entry) -> bool:
    if first.kind == "number":
        is_symbolic = _native.Expr in (type(first.leaf), type(second.leaf))
        return bool(first.leaf == second.leaf) if is_symbolic else are_equal(first.leaf, second.leaf)
    if first.kind == "filled":
        return Items.are_same(first.leaf, second.leaf)
    if first.kind == "tensor" and first.leaf is None:
        return first.value is second.value
    return bool(first.leaf == second.leaf)


def _fixed(*values: Any) -> list[_Part]:
    return [(value, None) for value in values]


def _attributes_of(value: Any) -> Iterator[_Part]:
    if type(value) is not types.MethodType and (attributes := _native.instance_dict(value, None)):
        yield attributes, None
    for kind in type(value).__mro__:
        for member in vars(kind).values() if "__slots__" in vars(kind) else ():
            if type(member) is types.MemberDescriptorType:
                yield _content_of(functools.partial(member.__get__, value)), functools.partial(member.__set__, value)


def _content_of(get: Callable[[], Any]) -> Any:
    try:
        return get()
    except (AttributeError, ValueError):
        return ABSENT


def _state_of(value: Any) -> tuple[object, list[_Part]] | None:
    """What the class written in C holds: something that must be equal, and the objects."""
    category, base, _, _ = classify(value)
    if category is Category.DICT:
        keys = list(base.__iter__(value))
        values = [(dict.__getitem__(value, key), functools.partial(base.__setitem__, value, key)) for key in keys]
        return None, _fixed(*keys, *([value.default_factory] if base is collections.defaultdict else [])) + values
    if base is list:
        items = list.copy(value)
        return len(items), [(item, functools.partial(list.__setitem__, value, at)) for at, item in enumerate(items)]
    if base is tuple or category is Category.COLLECTION:
        return None, _fixed(*base.__iter__(value))
    if category is Category.VIEW:
        return None, _fixed(dict_behind(value))
    if category is Category.FUNCTION:
        return value.__code__, _fixed(value.__closure__, value.__defaults__, value.__kwdefaults__)
    if category is Category.WRAPPER:
        return None, _fixed(*(getattr(value, name) for name in PARTS[base]))
    if base is types.CellType:
        content = _content_of(lambda: value.cell_contents)
        return None, [(content, functools.partial(setattr, value, "cell_contents"))]
    if base is types.GeneratorType:
        return _state_of_generator(value)
    if base in _HOLDERS:
        return None, _fixed(*_HOLDERS[base](value))
    if base.__module__ == "itertools":
        return (None, _fixed(*gc.get_referents(value))) if base.__name__ in _PASSING_ON else None
    return _pickled_state_of(value, base)


_HOLDERS: dict[type, Callable[[Any], tuple[Any, ...]]] = {
    object: lambda _: (),
    types.SimpleNamespace: lambda _: (),
    types.BuiltinFunctionType: operator.attrgetter("__name__", "__self__"),
    super: operator.attrgetter("__thisclass__", "__self__"),
    contextvars.Token: operator.attrgetter("var", "old_value"),
    weakref.ref: lambda reference: (weakref.ref.__call__(reference),),
}


def _state_of_generator(generator: Any) -> tuple[object, list[_Part]]:
    frame = generator.gi_frame
    if frame is None or generator.gi_running:  # A running one's variables are those of a frame of the snapshot.
        return generator.gi_code, []
    held = [each for each in gc.get_referents(generator, frame) if type(each) is not types.FrameType]
    held = [each for each in held if each is not frame.f_globals and each is not frame.f_builtins]
    return (generator.gi_code, frame.f_lasti), _fixed(*(each for each in held if type(each) is not types.CodeType))


def _pickled_state_of(value: Any, base: Any) -> tuple[object, list[_Part]] | None:
    if base.__reduce__ is object.__reduce__:
        return None
    try:
        reduced = base.__reduce__(value)
    except Exception:
        return None
    if type(reduced) is not tuple:
        return None
    parts = [*reduced[1], *reduced[2:]]
    return None, _fixed(*(parts if base in _LIST_ITERATORS else map(_frozen, parts)))


def _frozen(state: Any) -> Any:
    """A pickle's lists and dicts may be copies, so that a value stored there would not reach the object."""
    if type(state) is dict:
        return _frozen(list(state.items()))
    return tuple(map(_frozen, state)) if type(state) is list or type(state) is tuple else state
