"""The functions of Python's own that do more, or less, than read their arguments whole."""

from __future__ import annotations

import abc
import builtins
import collections
import functools
import io
import itertools
import operator
import os
import types
import typing
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from boxwright._guards import causes, forwarding, stand_ins
from boxwright._guards.categories import GETTERS, Category, class_attribute, classify
from boxwright._guards.code_kinds import SETTING_GETTERS, CodeKind, kind_of_module
from boxwright._guards.contents import is_defined_in_python
from boxwright._guards.journal import Journal
from boxwright._guards.operations import Arguments, Keywords, Operations, StandIn
from boxwright._guards.reads import Reads
from boxwright._guards.writes import Writes
from boxwright._values.absent import ABSENT
from boxwright._values.size_text import as_in_this_call

Rule = Callable[[Any, Arguments, Keywords], StandIn]  # Takes the callee, which may be a subclass, and its arguments.

# They only hold their arguments, or run Python code that is watched.
_HOLDING = (
    *(callable, slice, super, object, property, staticmethod, classmethod, functools.partial, types.MethodType),
    *(types.SimpleNamespace, types.MappingProxyType, weakref.ref, weakref.proxy, itertools.repeat, *GETTERS),
    typing.cast,
    *(builtins.__build_class__, builtins.__import__, eval, exec, globals, operator.is_, operator.is_not),
)
# They take the items of their arguments, and do not look into them.
_ITERATING = (
    *(iter, list, tuple, zip, enumerate, reversed, collections.deque, itertools.chain, itertools.cycle, itertools.tee),
    *(itertools.islice, itertools.product, itertools.zip_longest, itertools.pairwise, itertools.combinations),
    itertools.permutations,
)
_FILLING = (dict, collections.OrderedDict, collections.defaultdict)
# Each looks into the items of the argument at this position, unless it has a callback, at one of these places.
_CONSUMING: list[tuple[Any, int, tuple[int | str, ...]]] = [
    *((each, 0, ()) for each in (sum, any, all, set, frozenset)),
    *((each, 0, ("key",)) for each in (sorted, min, max, list.sort)),
    *((each, 1, (0,)) for each in (map, filter, functools.reduce, itertools.filterfalse, itertools.starmap)),
    *((each, 1, (0,)) for each in (itertools.takewhile, itertools.dropwhile)),
    (itertools.groupby, 0, (1, "key")),
    (itertools.accumulate, 0, (1, "func")),
    (itertools.compress, 1, ()),
]
_SPECIAL = (len, hash, next, operator.contains, operator.getitem, operator.setitem, operator.delitem)


def _key(function: Any) -> object:
    """A method of a class is another object each time."""
    is_of_class = type(function) is types.BuiltinFunctionType and type(function.__self__) is type
    return (id(function.__self__), function.__name__) if is_of_class else id(function)


class KnownFunctions:
    def __init__(self, reads: Reads, writes: Writes, operations: Operations, journal: Journal) -> None:
        self._reads = reads
        self._writes = writes
        self._operations = operations
        self._journal = journal
        rules: list[tuple[Sequence[Any], Rule]] = [
            (_HOLDING, lambda *_: None),
            (_ITERATING, self._iterate),
            (_FILLING, self._fill),
            ([dict.fromkeys, collections.OrderedDict.fromkeys], self._take_keys),
            ([itertools.chain.from_iterable], self._flatten),
            *(([function], functools.partial(self._consume, at, places)) for function, at, places in _CONSUMING),
            (_SPECIAL, self._use_special_method),
            ((getattr, hasattr, vars, setattr, delattr), self._use_attribute),
            ((isinstance, issubclass, type), self._look_at_classes),
            ((bool, operator.truth, operator.not_), functools.partial(_each_argument, reads.truth)),
            ([id], functools.partial(_each_argument, reads.routes.pin)),
            ([dir], functools.partial(_each_argument, reads.names)),
            ([print], lambda *_: self._print),
            ((os.putenv, os.unsetenv), lambda function, *_: functools.partial(self._put_off, function)),
            (SETTING_GETTERS, self._ask_again),
            ([torch.from_numpy], self._share_memory),
        ]
        self._rules = {_key(function): rule for functions, rule in rules for function in functions}

    def rule_for(self, function: object) -> Rule | None:
        return self._rules.get(_key(function))

    def _iterate(self, function: Any, args: Arguments, kwargs: Keywords) -> StandIn:
        if function is iter and len(args) == 2:
            return functools.partial(forwarding.with_wrapped_arguments, iter, {0: self._reading_results})
        for arg in (*args, *kwargs.values()):
            self._reads.iteration(arg)
        return None

    def _fill(self, function: Any, args: Arguments, _kwargs: Keywords) -> StandIn:
        if args and class_attribute(type(args[-1]), "__next__") is not ABSENT:
            wrap = functools.partial(stand_ins.read_each, self._reads.iteration)
            return functools.partial(forwarding.with_wrapped_arguments, function, {len(args) - 1: wrap})
        for arg in args:
            self._operations.taken_in(arg, as_pairs=True)
        return None

    def _take_keys(self, function: Any, args: Arguments, _kwargs: Keywords) -> StandIn:
        return self._iterate(function, args[:1], {})

    def _flatten(self, function: Any, _args: Arguments, _kwargs: Keywords) -> StandIn:
        wrap = functools.partial(stand_ins.read_each, self._reads.iteration)
        return functools.partial(forwarding.with_wrapped_arguments, function, {0: wrap})

    def _consume(
        self, position: int, places: tuple[int | str, ...], function: Any, args: Arguments, kwargs: Keywords
    ) -> StandIn:
        """Items that come one by one, and what a callback returns, can only be read as they come."""
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        wrap = _watched if function is map else self._reading_results
        wrappers: dict[Any, Any] = {place: wrap for place in places if given.get(place) is not None}
        only_passes_items = bool(wrappers) and function is not itertools.starmap
        has_iterable = (function is not min and function is not max) or len(args) == 1
        for place, arg in given.items():
            is_iterated = has_iterable and (place == position or (function is map and place != 0))
            if place in wrappers or (only_passes_items and not is_iterated):
                continue
            if only_passes_items:
                self._reads.iteration(arg)
            elif is_iterated and (classify(arg).category is Category.FOREIGN or is_defined_in_python(arg, "__iter__")):
                wrappers[place] = functools.partial(stand_ins.read_each, self._reads.everything)
            else:
                self._reads.everything(arg)
        return functools.partial(forwarding.with_wrapped_arguments, function, wrappers) if wrappers else None

    def _reading_results(self, callback: Callable[..., Any]) -> Callable[..., Any]:
        return functools.partial(stand_ins.call_and_read, self._reads.everything, callback)

    def _look_at_classes(self, function: Any, args: Arguments, _kwargs: Keywords) -> None:
        """An abstract class may adopt others at any time, and a protocol goes by an object's attributes."""
        kinds = self._reads.everything(tuple(args[1:])).values()
        if function is type or len(args) != 2:
            return
        subject = args[0] if function is issubclass else type(args[0])
        for kind in [each for each in kinds if issubclass(type(each), abc.ABCMeta)]:
            if vars(kind).get("_is_protocol") and function is isinstance:
                self._reads.names(args[0])
            elif (
                classify(subject).category is Category.CLASS
                and kind_of_module(str(subject.__module__)) is CodeKind.MODEL
            ):
                self._reads.setting(issubclass, subject, kind)

    def _use_special_method(self, function: Any, args: Arguments, _kwargs: Keywords) -> None:
        if args:
            self._operations.special(f"__{function.__name__}__", *(args[:1] if function is next else args))

    def _use_attribute(self, function: Any, args: Arguments, _kwargs: Keywords) -> None:
        name = "__dict__" if function is vars else args[1] if args[1:] else None
        if not args or not issubclass(type(name), str):
            return
        self._reads.text(name)
        name = str.__str__(name)
        if function is setattr or function is delattr:
            self._writes.attribute(args[0], name, args[2] if args[2:] else ABSENT)
        else:
            self._reads.attribute(args[0], name)

    def _ask_again(self, function: Any, args: Arguments, kwargs: Keywords) -> None:
        self._reads.setting(function, *args, **kwargs)

    def _share_memory(self, _function: Any, args: Arguments, _kwargs: Keywords) -> None:
        """The tensor becomes a parameter, and so writes to the array cost no new program."""
        for name in ("shape", "dtype", "strides") if args and classify(args[0]).base is np.ndarray else ():
            self._reads.attribute(args[0], name)

    def _print(self, *args: Any, file: Any = None, flush: bool = False, **options: Any) -> None:
        self._reads.everything(args)
        print(*args, file=(buffer := io.StringIO()), **options)
        text = as_in_this_call(buffer.getvalue())
        self._journal.hold_back(causes.PRINTING, functools.partial(print, text, end="", file=file, flush=flush), text)

    def _put_off(self, function: Callable[..., object], *args: Any) -> None:
        """`os.environ` keeps a dict of its own, whose changes are in the journal."""
        self._journal.hold_back(None, functools.partial(function, *args), "")


def _each_argument(read: Callable[[Any], None], _function: Any, args: Arguments, _kwargs: Keywords) -> None:
    for arg in args:
        read(arg)


def _watched(callback: Callable[..., Any]) -> Callable[..., Any]:
    return functools.partial(stand_ins.call, callback)
