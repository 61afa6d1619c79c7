"""What an operator, or a method of a class that is written in C, reads and writes."""

from __future__ import annotations

import collections
import contextvars
import decimal
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from boxwright._guards import causes, stand_ins
from boxwright._guards.categories import LOCKS, Category, classify, dict_behind, names_in
from boxwright._guards.contents import CONTAINERS, is_defined_in_python
from boxwright._guards.journal import ANY_VALUE
from boxwright._guards.locks import Locks
from boxwright._guards.reads import Reads
from boxwright._guards.writes import Writes
from boxwright._values.absent import ABSENT

Arguments = Sequence[Any]
Keywords = Mapping[str, Any]
StandIn = Callable[..., Any] | None  # What to call instead, with the same arguments.

_EDITS = names_in(
    "__delitem__ __iadd__ __iand__ __imul__ __init__ __ior__ __isub__ __ixor__ __setitem__ add append appendleft",
    "clear difference_update discard extend extendleft insert intersection_update move_to_end pop popitem popleft",
    "remove reverse rotate sort symmetric_difference_update update",
)
_ARRAY_EDITS = _EDITS | names_in("byteswap fill frombytes itemset partition put resize setfield setflags")
# These do not look into the items.
_ONLY_MOVE_ITEMS = names_in(
    "__add__ __iadd__ __imul__ __init__ __ior__ __mul__ __or__ __reversed__ __rmul__ __ror__ append appendleft",
    "clear copy extend extendleft insert items move_to_end popitem popleft reverse rotate update values",
)
_ONLY_STORE = ("append", "appendleft", "insert")
_BUILDING_TEXT = names_in("__add__ __format__ __mod__ __str__ format format_map join lstrip rstrip strip")
_LOOKING_UP = names_in("__contains__ __getitem__ count get index pop setdefault")
_COPYING = ("__reduce__", "__reduce_ex__", "__getstate__", "__copy__")
_REACHING_FIELD = re.compile(r"\{[^{}:!]*[.\[]")


class Operations:
    def __init__(self, reads: Reads, writes: Writes, locks: Locks) -> None:
        self._locks = locks
        self._reads = reads
        self._writes = writes
        self._routes = reads.routes

    def special(self, name: str, owner: Any, *args: Any) -> None:
        """What an instruction does by the special method `name`."""
        kind = classify(owner)
        if kind.category is Category.FIXED or kind.itself in weakref.ProxyTypes:
            owner = self._reads.stood_for(owner)
        self._routes.special_methods(type(owner))
        if not is_defined_in_python(owner, name) and not self._reads.by_borrowed(owner, name, *args):
            self.method(name, owner, args, {})

    def operator(self, left: Any, right: Any, name: str) -> None:
        """`name` is that of the special method, such as `__iadd__`."""
        if type(left) is decimal.Decimal or type(right) is decimal.Decimal:
            self._reads.setting(_decimal_rounding)
        if classify(left).category in CONTAINERS and classify(right).category in (*CONTAINERS, Category.CONSTANT):
            self.special(name, left, right)
            return
        if name.startswith("__i") and not is_defined_in_python(left, name):
            if classify(left).category in CONTAINERS:
                self._writes.edit(left, name, (right,))
            elif classify(left).category in (Category.BUFFER, Category.FOREIGN):
                self._writes.opaque(left)
        self._reads.everything((left, right))

    def method(self, name: str, owner: Any, args: Arguments, kwargs: Keywords) -> StandIn:
        reads = self._reads
        category, base, _, _ = classify(owner)
        if name in ("get", "setdefault") and args and (entry := self._writes.caches.entry_for(owner, args[0])):
            return entry.get if name == "get" else entry.setdefault  # type: ignore[no-any-return]
        if base is str and name not in _BUILDING_TEXT:
            reads.text(owner, *args)
        elif name in _LOOKING_UP:
            reads.text(*args[:1])
        if category is Category.TENSOR:
            reads.everything((*args, *kwargs.values()))
        elif name == "__getattribute__" and args:
            reads.attribute(owner, args[0], bypasses_class=True)
        elif name in ("__setattr__", "__delattr__") and args:
            self._writes.attribute(owner, args[0], args[1] if args[1:] else ABSENT, bypasses_class=True)
        elif name in _COPYING:
            reads.whole_state(owner)
        elif name == "__subclasses__":
            reads.setting(type.__subclasses__, owner)
        elif name == "__dir__":
            reads.names(owner)
        elif name == "__hash__" and category is not Category.SEQUENCE:
            self._routes.pin(owner)
        elif name == "__getitem__" and args:
            self._item(owner, args[0])
        elif name in ("__setitem__", "__delitem__") and args:
            self._writes.item(owner, args[0], args[1] if args[1:] else ABSENT)
        elif name == "__contains__" and args:
            reads.membership(owner, args[0])
        elif name == "__len__":
            reads.length(owner)
        elif category in CONTAINERS or category is Category.VIEW:
            self._of_container(name, owner, args, kwargs)
        elif base is contextvars.ContextVar:
            return self._of_variable(name, owner)
        elif base in LOCKS and self._routes.is_old(owner):
            self._locks.use(owner, name, (*args, *kwargs.values()))
        elif base is str and name in ("format", "format_map") and _REACHING_FIELD.search(owner):
            return stand_ins.format_fields if name == "format" else stand_ins.format_from
        elif name == "format_map":
            return stand_ins.format_from
        elif name != "__init__" or base is not object:
            self._of_anything(name, owner, args, kwargs)
        return None

    def _item(self, container: Any, key: Any) -> None:
        self._reads.item(container, key)
        category, base, is_mutable, _ = classify(container)
        if (
            category is not Category.DICT
            or not (is_mutable or base is collections.defaultdict)
            or dict.__contains__(container, key)
        ):
            return
        if is_defined_in_python(container, "__missing__") or self._reads.by_borrowed(container, "__missing__", key):
            return
        if base is collections.defaultdict:
            self._reads.attribute(container, "default_factory", bypasses_class=True)
            self._reads.on_call(container.default_factory)
            self._writes.entry(container, key, ANY_VALUE)

    def _of_container(self, name: str, owner: Any, args: Arguments, kwargs: Keywords) -> None:
        reads, writes = self._reads, self._writes
        if classify(owner).category is Category.VIEW and name in ("get", "keys", "values", "items", "copy"):
            owner = dict_behind(owner)
        is_dict = classify(owner).category is Category.DICT
        if is_dict and args and name in ("get", "pop", "setdefault"):
            reads.item(owner, args[0])
            if name == "pop":
                writes.entry(owner, args[0], ABSENT)
            elif name == "setdefault" and self._routes.is_old(owner) and not dict.__contains__(owner, args[0]):
                writes.entry(owner, args[0], args[1] if args[1:] else None)
            return
        if is_dict and name == "keys":
            return  # The view is read when it is used.
        if is_dict and name in ("__iter__", "__reversed__"):
            reads.keys(owner)
        elif name in _ONLY_MOVE_ITEMS or name in ("__iter__", "pop"):
            reads.contents(owner)
            for arg in () if name in _ONLY_STORE else args:
                self.taken_in(arg, as_pairs=is_dict)
        elif name in ("add", "discard"):
            reads.everything(tuple(args))
        else:
            reads.everything((owner, *args))
        if name in _EDITS:
            writes.edit(owner, name, args, kwargs)

    def taken_in(self, source: Any, as_pairs: bool = False) -> None:
        """As a container reads what it is filled from."""
        category = classify(source).category
        if category is Category.DICT or category is Category.VIEW:
            self._reads.contents(source)
        elif as_pairs:
            self._reads.everything(source)
        else:
            self._reads.iteration(source)

    def _of_variable(self, name: str, variable: contextvars.ContextVar[Any]) -> StandIn:
        if not self._routes.is_old(variable):
            return None
        self._routes.pin(variable)
        if self._reads.answer(variable, "value", _value_unless_unset, variable.name) is ABSENT:
            self._reads.answer(variable, "default", contextvars.ContextVar.get, variable.name)
        return self._writes.set_variable if name == "set" else None

    def _of_anything(self, name: str, owner: Any, args: Arguments, kwargs: Keywords) -> None:
        category, base, _, _ = classify(owner)
        if category is Category.BUFFER and (name in _ARRAY_EDITS or re.fullmatch(r"__i(?!nt|ndex|nvert|ter)\w+", name)):
            self._writes.opaque(owner)
        if base.__module__ == "_random" and name == "seed" and (not args or args[0] is None):
            self._reads.refuse(causes.RANDOM)
        if name in ("__get__", "__set__", "__delete__") and args and hasattr(owner, "__objclass__"):
            if name == "__get__":
                self._reads.attribute(args[0], owner.__name__, bypasses_class=True)
            else:
                self._writes.attribute(args[0], owner.__name__, args[1] if args[1:] else ABSENT, bypasses_class=True)
            return
        self._reads.everything((owner, *args, *kwargs.values()))


def _decimal_rounding() -> tuple[int, str]:
    return decimal.getcontext().prec, decimal.getcontext().rounding


def _value_unless_unset(variable: contextvars.ContextVar[Any]) -> Any:
    return variable.get(ABSENT)
