"""What each way of writing to an old object changes. Each is entered in the journal before it happens."""

from __future__ import annotations

import _thread
import collections
import contextlib
import contextvars
import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from boxwright import _native
from boxwright._guards import causes
from boxwright._guards.cache_watch import CacheWatch
from boxwright._guards.categories import Category, are_equal, class_attribute, classify, items_of
from boxwright._guards.code_kinds import is_watched
from boxwright._guards.contents import CONTAINERS, is_defined_in_python
from boxwright._guards.journal import ANY_VALUE, Journal
from boxwright._guards.reads import Reads
from boxwright._guards.routes import memory_owner, unless_failed
from boxwright._values.absent import ABSENT


class Writes:
    """A write also guards on what it replaces, since storing what is there already is no side effect."""

    def __init__(self, reads: Reads, journal: Journal, caches: CacheWatch, is_locked: Callable[[], bool]) -> None:
        self.caches = caches
        self._reads = reads
        self._routes = reads.routes
        self._journal = journal
        self._is_locked = is_locked
        self._first_tokens: dict[contextvars.ContextVar[Any], contextvars.Token[Any]] = {}

    def attribute(self, owner: Any, name: str, value: Any, *, bypasses_class: bool = False) -> None:
        """`value` is ABSENT to delete it."""
        reads = self._reads
        owner = reads.stood_for(owner)
        category, base, _, kind = classify(owner)
        self._routes.special_methods(kind)
        method, *args = ("__delattr__", name) if value is ABSENT else ("__setattr__", name, value)
        if not bypasses_class and (is_defined_in_python(owner, method) or reads.by_borrowed(owner, method, *args)):
            return
        if category is Category.FIXED or (category is Category.TENSOR and class_attribute(kind, name) is not ABSENT):
            return  # The capture's modes refuse to set a tensor's own attributes.
        reads.attribute(owner, name, bypasses_class=True)
        if not self._routes.is_old(owner):
            return

        found = class_attribute(kind, name)
        if class_attribute(type(found), "__set__") is not ABSENT:
            self._by_descriptor(owner, name, value, found)
        elif category is Category.CLASS:
            members = reads.class_dict(owner)
            put = functools.partial(_put, type.__setattr__, type.__delattr__, owner, name)
            self._journal.assign(members, name, name, value, lambda: members.get(name, ABSENT), put)
        elif category is Category.MODULE or base is _thread._local or _native.has_plain_attributes(base):
            self.entry(reads.instance_dict(owner), name, value)
        else:
            self.refuse(owner)

    def cell(self, cell: types.CellType, value: Any) -> None:
        if self._routes.is_old(cell):
            self._reads.cell(cell)
            self._by_descriptor(cell, self._routes.label_of(cell), value, vars(types.CellType)["cell_contents"])

    def entry(self, mapping: Any, key: Any, value: Any) -> None:
        if not self._routes.is_old(mapping) or self.caches.takes_write(mapping, key):
            return
        self._reads.entry(mapping, key)
        original = dict.get(mapping, key, ABSENT)
        if (original is ABSENT) != (value is ABSENT):
            self._reads.keys(mapping)  # A later read would find them changed.
        if original is not value and not self._routes.is_old(value) and type(value) is type(original):
            self._reads.everything(original)  # The two may turn out to be alike.
        label = key if type(key) is str else self._routes.label_of(mapping)
        self._check_counting(label, original, value)
        keys = items_of(mapping) if value is ABSENT else ()
        put = functools.partial(_put_entry, mapping, key, keys)
        self._journal.assign(mapping, key, label, value, lambda: dict.get(mapping, key, ABSENT), put)

    def item(self, container: Any, key: Any, value: Any) -> None:
        """`container[key] = value`, by the class written in C."""
        category = classify(container).category
        self._reads.everything(key)
        if category is Category.DICT:
            self.entry(container, key, value)
        elif category in CONTAINERS:
            is_in_list = type(container) is list and type(key) is int and 0 <= key < len(container)
            is_replaced = is_in_list and value is not ABSENT and self._routes.is_old(container)
            if is_replaced and self.caches.takes_write(container, key):
                return
            if type(key) is slice:
                self._reads.iteration(value)
            self.edit(container, *(("__delitem__", (key,)) if value is ABSENT else ("__setitem__", (key, value))))
        else:
            self._reads.everything(value)
            self.opaque(container)

    def edit(self, container: Any, method: str, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> None:
        """Any change to a container. It is tried on a copy, as what follows the real one may be another thread's."""
        if not self._routes.is_old(container):
            return
        category, base, _, _ = classify(container)
        # Another thread may be waiting to take what is put there, before it could be taken back.
        is_shared = base is collections.deque or (self._is_locked() and base is list)
        if is_shared or not _can_be_tried_twice(method, args, kwargs or {}):
            self.refuse(container)
        self._reads.contents(container)
        before = items_of(container)
        copy: Any
        if category is Category.DICT:
            before_values = {key: dict.get(container, key) for key in before}
            copy = (collections.OrderedDict if base is collections.OrderedDict else dict)(before_values)
        else:
            copy = base(before)
        with contextlib.suppress(Exception):  # The real one will raise it.
            getattr(copy, method)(*args, **kwargs or {})

        if category is not Category.DICT:
            self._journal.edit(container, self._routes.label_of(container), tuple(copy))
            return
        if method == "move_to_end" and tuple(copy) != before:
            self.refuse(container)
        for key in {**before_values, **copy}:
            if copy.get(key, ABSENT) is not before_values.get(key, ABSENT):
                self.entry(container, key, copy.get(key, ABSENT))

    def drop(self, mapping: Any) -> None:
        """For a dict that only the code that is dropping it knows of."""
        if self._routes.is_old(mapping):
            self._reads.contents(mapping)
            self._journal.excuse(mapping)

    def opaque(self, value: Any) -> None:
        """A write that could not be undone, so it must not happen to anything old."""
        category = classify(value).category
        if category is Category.BUFFER and id(memory_owner(value)) in self._routes.memory:
            label = self._routes.label_of(value) if self._routes.is_old(value) else "an array"
            self._reads.refuse(causes.of_write(label))
        if category not in (Category.TENSOR, Category.FIXED) and self._routes.is_old(value):
            self.refuse(value)

    def refuse(self, owner: object) -> NoReturn:
        label = self._routes.label_of(owner)
        is_foreign = classify(owner).category is Category.FOREIGN
        self._reads.refuse(causes.of_object(owner, label) if is_foreign else causes.of_write(label))

    def set_variable(self, variable: contextvars.ContextVar[Any], value: Any) -> contextvars.Token[Any]:
        """Stands in for `variable.set`, since only a token can take a variable back to having no value."""

        def put(original: Any) -> None:
            if original is ABSENT:
                variable.reset(self._first_tokens[variable])
            else:
                variable.set(original)

        self._journal.assign(variable, None, variable.name, ANY_VALUE, functools.partial(variable.get, ABSENT), put)
        token = variable.set(value)
        if token.old_value is token.MISSING:
            self._first_tokens[variable] = token
        return token

    def flag(self, get: Callable[[], Any], put: Callable[[Any], object]) -> None:
        """One of PyTorch's."""
        self._journal.assign(get, None, get.__name__, ANY_VALUE, get, put)

    def _check_counting(self, label: str, before: Any, after: Any) -> None:
        """A number that is changed under a lock is shared, and another thread would count on from what it finds."""
        if self._is_locked() and type(before) in (int, float) and not are_equal(before, after):
            self._reads.refuse(causes.of_write(label))

    def _by_descriptor(self, owner: Any, name: str, value: Any, found: Any) -> None:
        is_property = classify(found).base is property
        setter = (found.fdel if value is ABSENT else found.fset) if is_property else None
        if is_watched(setter) or is_defined_in_python(found, "__set__"):
            return
        if classify(owner).category in (Category.FOREIGN, Category.BUFFER) or name in ("__class__", "__dict__"):
            self.refuse(owner)
        put = functools.partial(_put, lambda at, _, new: found.__set__(at, new), lambda at, _: found.__delete__(at))
        get = functools.partial(unless_failed, found.__get__, owner)
        self._check_counting(name, get(), value)
        self._journal.assign(owner, name, name, value, get, functools.partial(put, owner, name))


def _put(store: Callable[..., object], delete: Callable[..., object], owner: object, key: object, value: Any) -> None:
    if value is ABSENT:
        delete(owner, key)
    else:
        store(owner, key, value)


def _put_entry(mapping: Any, key: Any, keys: tuple[Any, ...], value: Any) -> None:
    """`keys` are the dict's from before `key` was deleted, if it was, and give it its place again."""
    base = classify(mapping).base
    was_absent = not dict.__contains__(mapping, key)
    _put(base.__setitem__, base.__delitem__, mapping, key, value)
    earlier = {*keys[: keys.index(key) + 1]} if was_absent and key in keys else None
    for later in [each for each in items_of(mapping) if each not in earlier] if earlier else ():
        if (moved := dict.get(mapping, later, ABSENT)) is not ABSENT:
            base.__delitem__(mapping, later)
            base.__setitem__(mapping, later, moved)


def _can_be_tried_twice(method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Not if it would use up an iterator, or call the model's code."""
    if method == "sort":
        return kwargs.get("key") is None
    is_slice = method == "__setitem__" and type(args[0]) is slice
    iterables = args[1:] if is_slice else args if "extend" in method or "update" in method or "__i" in method else ()
    return all(classify(each).category in (*CONTAINERS, Category.VIEW, Category.CONSTANT) for each in iterables)
