"""What a call reads and writes, unless the callee is itself watched as it runs."""

from __future__ import annotations

import contextlib
import functools
import operator
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any

from boxwright import _native
from boxwright._guards import causes, forwarding, stand_ins
from boxwright._guards.categories import (
    GETTERS,
    MEMOISED,
    Category,
    borrowed_method,
    class_attribute,
    classify,
    classify_instances,
    is_constant,
)
from boxwright._guards.code_kinds import is_watched
from boxwright._guards.contents import CONTAINERS
from boxwright._guards.journal import Journal
from boxwright._guards.known_functions import KnownFunctions
from boxwright._guards.locks import Locks
from boxwright._guards.operations import Arguments, Keywords, Operations, StandIn
from boxwright._guards.purity import Purity, obstacle_in, purity_of
from boxwright._guards.reads import Reads
from boxwright._guards.routes import bound_object
from boxwright._guards.writes import Writes
from boxwright._torch.state import ScriptMethod, getter_for, scripted_attributes
from boxwright._torch.symbols import SYMBOLIC_TYPES, value_of
from boxwright._values.absent import ABSENT

Outside = Callable[[], contextlib.AbstractContextManager[object]]

_WRITING_FIRST = ("copyto", "put", "putmask", "place", "fill_diagonal", "put_along_axis", "shuffle", "at")
_CHANGING = ("heap", "_heap", "insort", "_count_elements", "pack_into", "iconcat")
_WAITING = (threading.Condition.wait, threading.Condition.notify)
_FILLED_LATER = (*CONTAINERS, Category.PLAIN, Category.MODULE)  # By `__init__`, not by `__new__`.


class Calls:
    def __init__(self, reads: Reads, writes: Writes, journal: Journal, locks: Locks, outside: Outside) -> None:
        """Within `outside`, code runs as it would without a capture."""
        self._reads = reads
        self._writes = writes
        self._routes = reads.routes
        self._outside = outside
        self.operations = Operations(reads, writes, locks)
        reads.on_call = self._call_from_c
        self._known = KnownFunctions(reads, writes, self.operations, journal)
        self._questions: dict[int, set[object]] = {}  # What each cached function was asked, by its id.
        self.flags: list[tuple[Any, ...]] = []  # Each a function and its arguments, to be guarded after the capture.

    def call(self, callee: Any, args: Arguments, kwargs: Keywords) -> StandIn:
        """Gives what must be called instead, if anything."""
        kind = type(callee)
        if kind is types.MethodType:
            return _with_first(self.call(callee.__func__, (callee.__self__, *args), kwargs), callee.__self__)
        if kind is types.MethodDescriptorType or kind is types.WrapperDescriptorType:
            return self._method(callee.__name__, args, kwargs) if args else None
        if rule := self._known.rule_for(callee):
            return rule(callee, args, kwargs)
        if kind is types.FunctionType:
            return (self._check_waiting if is_watched(callee) else self._trusted)(callee, args, kwargs)
        if kind is types.MethodWrapperType or (
            kind is types.BuiltinFunctionType and bound_object(callee) is not ABSENT
        ):
            return _with_first(self._method(callee.__name__, (callee.__self__, *args), kwargs), callee.__self__)
        self._routes.special_methods(kind)
        if (inner := self._reads.stood_for(callee)) is not callee:
            return None if inner is ABSENT else functools.partial(stand_ins.call, inner)
        if type(method := class_attribute(kind, "__call__")) is types.FunctionType:
            return _with_first(self.call(method, (callee, *args), kwargs), callee)
        if (method := borrowed_method(callee, "__call__")) is not None:
            return functools.partial(stand_ins.call, method)
        return self._object(callee, args, kwargs)

    def _call_from_c(self, callee: Any, *args: Any) -> None:
        """Nothing can be called instead here."""
        if self.call(callee, args, {}):
            self._reads.refuse(causes.of_function(f"a {type(callee).__name__} as a special method"))

    def _check_waiting(self, function: types.FunctionType, args: Arguments, _kwargs: Keywords) -> StandIn:
        """Tracing these could wake another thread, or wait for ever."""
        is_of_queue = function.__globals__.get("__name__") == "queue" or function in _WAITING
        if is_of_queue and args and self._routes.is_old(args[0]):
            self._reads.refuse(causes.of_queue(self._routes.label_of(args[0])))
        return None

    def _trusted(self, function: types.FunctionType, args: Arguments, kwargs: Keywords) -> StandIn:
        reads, module = self._reads, str(function.__globals__.get("__name__"))
        if module.startswith("numpy"):
            self._check_numpy(function.__name__, args, kwargs)
        if module == "torch.autograd.function" and args:
            self._autograd_function(args[0])
        if not module.startswith("boxwright._guards"):
            reads.everything((*args, *kwargs.values()))
        if function.__closure__ and self._routes.is_old(function):
            self._routes.entered(function)  # A decorator of PyTorch's holds the user's function.
            for cell in function.__closure__:
                reads.cell(cell)
        if module == "re":
            reads.text(*args)
        sizes: dict[int | str, Any] = {
            at: value_of for at, arg in enumerate(args) if module.startswith("numpy") and type(arg) in SYMBOLIC_TYPES
        }
        return functools.partial(forwarding.with_wrapped_arguments, function, sizes) if sizes else None

    def _autograd_function(self, kind: Any) -> None:
        for name in ("forward", "setup_context") if classify(kind).category is Category.CLASS else ():
            self._reads.class_attribute(kind, name)

    def _method(self, name: str, args: Arguments, kwargs: Keywords) -> StandIn:
        """Of a class that is written in C. The first argument is the object."""
        owner, *others = args
        category, base, _, _ = classify(owner)
        if name == "__call__":  # A subclass's own has run already, and must not run again.
            inner = self._object(owner, others, kwargs)
            return (
                functools.partial(forwarding.without_first, inner) if inner and category is not Category.CLASS else None
            )
        if (
            name == "sort"
            and base is list
            and not self._routes.is_old(owner)
            and (rule := self._known.rule_for(list.sort))
        ):
            return rule(list.sort, args, kwargs)
        if base.__module__.startswith("numpy"):
            self._check_numpy(name, others if name in ("at", "shuffle") else args, kwargs)
        return self.operations.method(name, owner, others, kwargs)

    def _object(self, callee: Any, args: Arguments, kwargs: Keywords) -> StandIn:
        """An instance of a class that is written in C."""
        reads = self._reads
        category, base, _, _ = classify(callee)
        if category is Category.CLASS:
            return self._construct(callee, args, kwargs)
        if base is functools.partial:
            reads.contents(callee.args)
            reads.contents(callee.keywords)
            inner = self.call(callee.func, (*callee.args, *args), {**callee.keywords, **kwargs})
            return functools.partial(inner, *callee.args, **callee.keywords) if inner else None
        if base is staticmethod:
            return self.call(callee.__func__, args, kwargs)
        if base is MEMOISED:
            return self._memoised(callee, args, kwargs)
        if base in GETTERS:
            return self._getter(callee)
        if base is weakref.ref:
            reads.answer(callee, "referent", weakref.ref.__call__)
        elif base is ScriptMethod:
            reads.answer(callee, "attributes", scripted_attributes)
            reads.everything((*args, *kwargs.values()))
        elif category is Category.FIXED:
            self._native(callee, args, kwargs)
        elif class_attribute(base, "__call__") is not ABSENT:
            reads.everything((callee, *args, *kwargs.values()))
        return None

    def _construct(self, kind: Any, args: Arguments, kwargs: Keywords) -> StandIn:
        self._routes.special_methods(kind)
        category, base, _, _ = classify_instances(kind)
        has_own_new = is_watched(getattr(class_attribute(kind, "__new__"), "__func__", None))
        has_own_init = is_watched(class_attribute(kind, "__init__")) and category in _FILLED_LATER and base is not tuple
        if category is Category.FIXED and base is object:
            self._reads.everything((*args, *kwargs.values()))
        elif has_own_new or has_own_init or issubclass(base, BaseException):
            return None
        elif rule := self._known.rule_for(base):
            return rule(kind, args, kwargs)
        else:
            self._native(base, args, kwargs)
        return None

    def _native(self, function: Any, args: Arguments, kwargs: Keywords) -> None:
        """A function or a class that is written in C."""
        reads, given = self._reads, (*args, *kwargs.values())
        module, name = _names_of(function)
        if module.startswith("torch") and name == "apply":
            self._autograd_function(function.__self__)
        if name == "__new__":
            base = function.__self__
            if base is tuple or base is frozenset or classify_instances(base).category not in _FILLED_LATER:
                self.call(base, args[1:], kwargs)
            return
        purity = purity_of(module, name, only_constants=not kwargs and is_constant(given))
        if isinstance(purity, str):
            reads.refuse(purity)
        if not module.startswith(("torch", "_warnings")) and name not in ("str", "repr", "format"):
            reads.text(*given)
        if purity is Purity.SETTING:
            reads.setting(function, *args)
        elif purity is Purity.FLAG:
            self.flags.append((function, *args))
        elif purity is Purity.SETS_FLAG:
            self._set_flag(function, module, name, args)
        elif module.startswith("numpy"):
            self._check_numpy(name, args, kwargs, getattr(function, "nin", None))
            if module.startswith("numpy.random") and (not given or given[0] is None):
                reads.refuse(causes.RANDOM)  # It is not seeded.
        elif name.startswith(_CHANGING):
            for arg in args[:2]:
                self._writes.opaque(arg)
        elif module == "_operator" and len(args) == 2 and hasattr(operator, special := f"__{name.rstrip('_')}__"):
            self.operations.operator(args[0], args[1], special)
            return
        reads.everything(given)

    def _check_numpy(self, name: str, args: Arguments, kwargs: Keywords, inputs: int | None = None) -> None:
        """A ufunc writes to any arguments beyond its `inputs`."""
        if cause := obstacle_in("numpy", name):
            self._reads.refuse(cause)
        out = kwargs.get("out")
        written = [*(out if type(out) is tuple else [out]), *(args[inputs:] if inputs else ())]
        for array in (*written, *(args[:1] if name in _WRITING_FIRST else ())):
            self._writes.opaque(array)

    def _set_flag(self, setter: Callable[..., Any], module: str, name: str, args: Arguments) -> None:
        getter = getter_for(module, name)
        if getter is None or len(args) != 1:
            self._reads.refuse(causes.of_write(name))
        self.flags.append((getter,))
        self._writes.flag(getter, setter)

    def _getter(self, getter: Any) -> StandIn:
        make, given = getter.__reduce__()
        if type(getter) is operator.methodcaller:
            name, *args = make.args if isinstance(make, functools.partial) else given
            return functools.partial(stand_ins.call_method, name, tuple(args), getattr(make, "keywords", {}))
        return functools.partial(
            stand_ins.get_items if make is operator.itemgetter else stand_ins.get_attributes, given
        )

    def _memoised(self, function: Any, args: Arguments, kwargs: Keywords) -> StandIn:
        """It is called as eager would call it, and asked again in each call. A cache must not get a traced tensor."""
        given = *args, *kwargs.values()
        is_cached = self._routes.is_old(function) and function.cache_parameters()["maxsize"] != 0
        if is_cached and (traced := self._writes.caches.memoised(function, args, dict(kwargs))):
            return traced
        if not is_cached or not all(type(each) in SYMBOLIC_TYPES or self._reads.is_lasting(each) for each in given):
            return functools.partial(stand_ins.call, function.__wrapped__)
        self._reads.text(*given)
        return functools.partial(self._ask_cache, function)

    def _ask_cache(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = tuple(map(_hashed, args)), {name: _hashed(value) for name, value in kwargs.items()}

        def ask(cache: Any) -> Any:
            return cache(*args, **kwargs)

        question = args, tuple(kwargs.items()), tuple(map(type, (*args, *kwargs.values())))
        asked = self._questions.setdefault(id(function), set())
        asked.add(question)
        if len(asked) > (function.cache_parameters()["maxsize"] or len(asked)):  # Each call would run it again.
            self._reads.refuse(causes.of_write(self._routes.label_of(function)))
        with self._outside():
            result = _native.run_untraced(ask, function)
            _native.run_untraced(self._reads.answer, function, question, ask)
        return result


def _with_first(stand_in: StandIn, first: object) -> StandIn:
    return functools.partial(stand_in, first) if stand_in else None


def _names_of(function: Any) -> tuple[str, str]:
    """Its module, and its own."""
    owner: Any = getattr(function, "__self__", None)
    maker = classify_instances(owner).base if classify(owner).category is Category.CLASS else type(function)
    module = getattr(function, "__module__", None) or maker.__module__
    return str(module), getattr(function, "__name__", maker.__name__)


def _hashed(value: Any) -> Any:
    """A size's value, if it has a hash, which ties the program to that value."""
    if type(value) not in SYMBOLIC_TYPES:
        return value
    hash(value)
    return value_of(value)
