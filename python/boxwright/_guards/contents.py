"""What each way of reading an object's contents depends on: an item, a length, or all that it holds."""

from __future__ import annotations

import _thread
import collections
import functools
import operator
import types
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NoReturn

import numpy as np

from boxwright import _native
from boxwright._guards import causes
from boxwright._guards.categories import (
    SCALARS,
    Category,
    borrowed_method,
    class_attribute,
    classify,
    dict_behind,
    is_constant,
    items_of,
)
from boxwright._guards.code_kinds import is_of_numpy, is_watched
from boxwright._guards.routes import Check, Fetch, Routes, compiled_target, unless_failed
from boxwright._values.absent import ABSENT
from boxwright._values.size_text import has_placeholder

CONTAINERS = (Category.DICT, Category.SEQUENCE, Category.COLLECTION)
# These only look something up, so a guard can do so again.
_LOOKUPS: dict[str, Callable[[Any], Callable[[Any], Any]]] = {
    **dict.fromkeys(("__getattr__", "__getattribute__"), operator.attrgetter),
    "__getitem__": operator.itemgetter,
    "__contains__": lambda key: lambda container: key in container,
}
_PROCESS = object()  # Owns the settings that belong to no object.


def is_defined_in_python(value: object, method: str) -> bool:
    """If so, the method's own reads are seen as it runs."""
    return is_watched(class_attribute(type(value), method))


class Contents:
    def __init__(self, routes: Routes, refuse: Callable[[str], NoReturn]) -> None:
        self.routes = routes
        self.refuse = refuse
        self.on_call: Callable[..., None]  # Is told of a call that C is about to make, with its arguments.
        self.copies: dict[int, object] = {}  # Of the lists, dicts and other objects among the arguments, by id.
        # Objects that were taken for new ones. Any that outlives the call has come by a way that is not understood.
        self.presumed_new: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def stood_for(self, value: Any) -> Any:
        """The object that a weak proxy or a compiled model passes everything on to."""
        if type(value) in weakref.ProxyTypes:
            return self.answer(value, "referent", _referent)
        is_compiled = class_attribute(type(value), "_boxwright_compiled") is True
        return self.stood_for(compiled_target(value)) if is_compiled else value

    def answer(self, owner: Any, question: Hashable, ask: Callable[[Any], Any], name: object = None) -> Any:
        """Guards on `ask(owner)`, which must have no effect, by asking again in each call."""
        value = unless_failed(ask, owner)
        if self.routes.is_first(owner, question):
            self.routes.read(owner, Fetch.call, ask, value, name)
            if self.routes.is_old(value) and unless_failed(ask, owner) is not value:
                self.everything(value)  # The code gets a copy, in which no read would be noticed.
        return value

    def setting(self, ask: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        """As `answer`, for a function of constants, or of objects that must stay the same ones."""
        given = *args, *kwargs.values()
        self._pin_all(given)
        self.routes.root(_PROCESS, "a setting")
        question = id(ask), *kwargs, *(repr(each) if is_constant(each) else id(each) for each in given)
        if self.routes.is_first(_PROCESS, question):
            bound = functools.partial(ask, **kwargs) if kwargs else ask
            value = unless_failed(lambda _: bound(*args), None)
            self.routes.read(_PROCESS, Fetch.setting, (bound, args), value, getattr(ask, "__name__", None))
            self.everything(value)

    def text(self, *values: Any) -> None:
        """For code that depends on what these say, if they are strings."""
        for value in values:
            if type(value) is tuple or type(value) is list:
                self.text(*[each for each in value if type(each) is str])
            elif has_placeholder(value):
                self.refuse(causes.SIZE_TEXT)

    def by_borrowed(self, value: Any, name: str, *args: Any) -> bool:
        """Whether the special method `name` is borrowed. If so, its call is read."""
        if (method := borrowed_method(value, name)) is None:
            return False
        if name in _LOOKUPS and args and self.routes.is_old(value) and is_constant(args):
            self.answer(value, (name, repr(args)), _LOOKUPS[name](*args), args[0])
        else:
            self.on_call(method, *args)
        return True

    def instance_dict(self, owner: Any) -> Any:
        """ABSENT if it has none."""
        if classify(owner).base is _thread._local:
            return self.answer(owner, "__dict__", _dict_of_this_thread)
        members = _native.instance_dict(owner, ABSENT)
        if members is not ABSENT and self.routes.is_first(owner, "__dict__"):
            self.routes.read(owner, Fetch.instance_dict, None, members)
        return members

    def entry(self, mapping: Any, key: Any) -> None:
        routes = self.routes
        if not routes.is_old(mapping):
            return
        if type(key) is not str and not self.is_lasting(key):
            self.everything(items_of(mapping))
            self.contents(mapping)
        elif routes.is_first(mapping, ("[]", key)):
            routes.read(mapping, Fetch.entry, key, dict.get(mapping, key, ABSENT), key)

    def item(self, container: Any, key: Any) -> None:
        """`container[key]`, by the class written in C."""
        category, base, _, _ = classify(container)
        if type(key) not in SCALARS:
            self.everything(key)
        if category is Category.VIEW:
            self.item(dict_behind(container), key)
        elif not self.routes.is_old(container) or category in (Category.TENSOR, Category.FIXED, Category.CLASS):
            return
        elif category is Category.DICT:
            self.entry(container, key)
        elif category is Category.SEQUENCE and type(key) is int:
            if not self.routes.is_done(container, "contents") and self.routes.is_first(container, ("[]", key)):
                found = unless_failed(lambda items: base.__getitem__(items, key), container)
                self.routes.read(container, Fetch.item, key, found)
        elif category is Category.FOREIGN and is_constant(key):
            self.answer(container, ("[]", repr(key)), operator.itemgetter(key), key)
        elif (
            category is Category.BUFFER
            and is_constant(key)
            and is_constant(unless_failed(operator.itemgetter(key), container))
        ):
            self.answer(container, ("[]", repr(key)), operator.itemgetter(key))
        else:
            self.contents(container)

    def membership(self, container: Any, key: Any) -> None:
        routes = self.routes
        category, base, _, _ = classify(container)
        if type(key) not in SCALARS:
            self.everything(key)
        if category is Category.VIEW and (base is types.MappingProxyType or base.__name__.endswith("keys")):
            self.membership(dict_behind(container), key)
        elif category is not Category.DICT and base is not set and base is not frozenset:
            for item in self.everything(container).values():
                self.comparison(key, item)
        elif not routes.is_old(container) or routes.is_done(container, "contents"):
            return
        elif type(key) is not str and not self.is_lasting(key):
            self.everything(items_of(container))
            self.keys(container)
        elif category is not Category.DICT:
            self.answer(container, ("in", key), lambda now: base.__contains__(now, key), key)
        elif classify(dict.get(container, key)).category in (Category.TENSOR, Category.PLAIN, Category.DICT):
            self.entry(container, key)  # It is nearly always fetched next, and one guard then does for both.
        elif not routes.is_done(container, ("[]", key)) and routes.is_first(container, ("in", key)):
            routes.read_presence(container, key)

    def length(self, value: Any) -> None:
        category, base, _, kind = classify(value)
        if category is Category.VIEW:
            self.length(dict_behind(value))
        elif not self.routes.is_old(value) or self.routes.is_done(value, "length"):
            return
        elif category in CONTAINERS and base is not collections.deque:
            self.routes.is_first(value, "length")
            self.routes.check(value, Check.length, base.__len__(value))
        elif class_attribute(base, "__len__") is not ABSENT and category is not Category.TENSOR:
            self.answer(value, "length", len if kind in weakref.ProxyTypes else base.__len__)

    def truth(self, value: Any) -> None:
        if classify(value).category is Category.TENSOR or is_defined_in_python(value, "__bool__"):
            return
        if self.by_borrowed(value, "__bool__") or self.by_borrowed(value, "__len__"):
            return
        if class_attribute(type(value), "__bool__") is not ABSENT:
            self.contents(value)
        elif not is_defined_in_python(value, "__len__"):
            self.length(value)

    def keys(self, container: Any) -> None:
        """The items of any other container."""
        self.length(container)
        if self.routes.is_first(container, "keys") and (items := items_of(container)):
            if classify(container).category is Category.SEQUENCE and not is_constant(items):
                for index, item in enumerate(items):
                    self.routes.read(container, Fetch.item, index, item)
            elif type(container) is dict and is_constant(items):
                self.routes.check(container, Check.keys, items)
            else:
                self.routes.read_items(container, _listing_for(container), items)

    def contents(self, value: Any) -> None:
        """What iterating over it gives, and for a dict its values too."""
        routes = self.routes
        category, _, _, kind = classify(value)
        if category is Category.VIEW:
            (self.keys if kind.__name__.endswith("keys") else self.contents)(dict_behind(value))
        elif not routes.is_old(value):
            return
        elif category is Category.FOREIGN or kind in weakref.ProxyTypes:
            self.refuse(causes.of_object(value, routes.label_of(value)))
        elif not routes.is_first(value, "contents"):
            return
        elif category is Category.BUFFER:
            self._buffer(value)
        elif category in CONTAINERS:
            self.keys(value)
            for key in items_of(value) if category is Category.DICT else ():
                self._pin_all(key)
                if routes.is_first(value, ("[]", key)):
                    routes.read(value, Fetch.entry, key, dict.get(value, key, ABSENT), key)

    def iteration(self, value: Any) -> None:
        if classify(value).category is Category.FIXED or type(value) in weakref.ProxyTypes:
            value = self.stood_for(value)
        self.text(value if type(value) is str else None)
        if class_attribute(type(value), "__iter__") is ABSENT:
            self.by_borrowed(value, "__getitem__")
        if not is_defined_in_python(value, "__iter__") and not self.by_borrowed(value, "__iter__"):
            (self.keys if classify(value).category is Category.DICT else self.contents)(value)

    def everything(self, value: Any, *, with_attributes: bool = False) -> dict[int, object]:
        """All that C code could read of `value` unseen, without calling Python. Gives the objects, by id."""
        pending = [value]
        seen: dict[int, object] = {}
        while pending:
            value = pending.pop()
            if type(value) is tuple and not self.routes.is_old(value):
                pending += value
                continue
            category, base, is_mutable, kind = classify(value)
            if (
                category is Category.CONSTANT
                or category is Category.TENSOR
                or category is Category.FIXED
                or id(value) in seen
            ):
                continue
            seen[id(value)] = value
            self.contents(value)
            self.routes.special_methods(value if category is Category.CLASS else kind)
            for name in self.routes.borrowed.get(id(kind), ()):
                self.by_borrowed(value, name)
            if issubclass(base, BaseException):
                self.answer(value, (".", "args"), vars(BaseException)["args"].__get__)
                pending.append(value.args)
            if category in CONTAINERS:
                pending += items_of(value)
                pending += dict.values(value) if category is Category.DICT else ()
            elif category is Category.VIEW:
                pending += items_of(dict_behind(value)) if kind.__name__.endswith("keys") else [dict_behind(value)]
            is_read_unseen = base is types.SimpleNamespace or (is_mutable and is_of_numpy(kind))
            if is_read_unseen or (with_attributes and category in (Category.PLAIN, *CONTAINERS)):
                pending.append(self.instance_dict(value))
        return seen

    def identities(self, first: Any, second: Any) -> None:
        """The code has a copy of each argument, which is no other object, though the argument may be."""
        ours, theirs = id(first) in self.copies, id(second) in self.copies
        is_other_old = (ours and theirs) or self.routes.is_old(second if ours else first)
        if (ours or theirs) and first is not second and type(first) is type(second) and is_other_old:
            self.refuse(causes.IDENTITY)

    def comparison(self, first: Any, second: Any) -> None:
        if self.copies and class_attribute(type(first), "__eq__") is object.__eq__:
            self.identities(first, second)

    def is_lasting(self, key: Any) -> bool:
        """Whether a guard can keep `key`, and look it up again. If so, it is made sure of."""
        if is_constant(key):
            return True
        if type(key) is tuple:
            return all(map(self.is_lasting, key))
        if type(key) is weakref.ref:
            return self.is_lasting(key())
        if id(key) in self.copies and class_attribute(type(key), "__hash__") is object.__hash__:
            self.refuse(causes.IDENTITY)
        is_fixed = classify(key).category in (Category.CLASS, Category.MODULE, Category.MEMBER)
        if not (is_fixed or self.routes.is_old(key)) or class_attribute(type(key), "__hash__") is None:
            return False
        self.routes.pin(key)
        return True

    def _pin_all(self, key: Any) -> None:
        for part in key if type(key) is tuple else (key,):
            (self._pin_all if type(part) is tuple else self.routes.pin)(part)

    def _buffer(self, buffer: Any) -> None:
        if classify(buffer).base is np.ndarray and buffer.dtype.hasobject:
            self.answer(buffer, "objects", np.ndarray.tolist)
        else:
            self.routes.check(buffer, Check.passes, functools.partial(_has_image, _image_of(buffer)))


def _listing_for(container: Any) -> Callable[[Any], tuple[Any, ...]]:
    base = classify(container).base
    return tuple if type(container) is base else lambda now: tuple(base.__iter__(now))


def _referent(proxy: Any) -> Any:
    return proxy.__dir__.__self__


def _dict_of_this_thread(local: Any) -> Any:
    return _thread._local.__getattribute__(local, "__dict__")


def _image_of(buffer: Any) -> Iterable[object]:
    array = np.asarray(buffer)
    return array.dtype, array.shape, array.strides, array.tobytes()


def _has_image(image: Iterable[object], buffer: Any) -> bool:
    return _image_of(buffer) == image
