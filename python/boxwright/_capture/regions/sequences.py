"""Sequences whose length differs from call to call. A `for` over one becomes a `map`; any other use asks for it."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple

import torch

from boxwright._capture.session import active_session, refuse
from boxwright._torch.symbols import as_python_number, to_native
from boxwright._torch.trees import register_sequence

FEW_VALUES = 4  # A number with no more values than this gets a branch for each.


class Source(NamedTuple):
    length: Any
    item: Callable[[Any], Any]  # At an index within the length.

    def reversed(self) -> Source:
        return Source(self.length, lambda index: self.item(self.length - 1 - index))

    def all_items(self) -> list[Any]:
        """This asks for the length's value."""
        return [self.item(index) for index in range(self.length)]


def has_many_values(length: Any) -> bool:
    if type(length) is not torch.SymInt:
        return False
    return len(active_session().importer.values_of(to_native(length), FEW_VALUES + 1)) > FEW_VALUES


class Next(enum.Enum):
    """What an iterator does when it is next asked."""

    ASK_FOR_LENGTH = enum.auto()  # It is not in a `for` statement.
    BRANCH = enum.auto()  # On whether there is another item.
    GIVE_ANY = enum.auto()  # The item at `index`, for the body of a `map`.
    REFUSE = enum.auto()
    STOP = enum.auto()


class SymbolicIterator:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.position = 0
        self.next = Next.ASK_FOR_LENGTH
        self.index: Any = None

    def __iter__(self) -> SymbolicIterator:
        return self

    def __next__(self) -> Any:
        action, length = self.next, self.source.length
        if action is Next.REFUSE:
            refuse("an iterator over a varying number of items is advanced in two places")
        if action is Next.GIVE_ANY:
            self.next, index, self.index = Next.REFUSE, self.index, None
            return self.source.item(as_python_number(index + self.position))
        if action is Next.STOP or not self.position < (length if action is Next.BRANCH else operator.index(length)):
            self.next = Next.STOP
            raise StopIteration
        self.next, self.position = Next.ASK_FOR_LENGTH, self.position + 1
        return self.source.item(self.position - 1)

    def handed_over(self) -> Source:
        """For another iterator, which takes its place."""
        self.next = Next.REFUSE
        return self.source


class _Unknown:
    """The only item that C finds in such a list or tuple. No function takes it, but PyTorch's ask it what to do."""

    @classmethod
    def __torch_function__(cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if args and isinstance(args[0], OfUnknownLength):
            result = args[0].given_to(function, *args[1:], **kwargs)
            if result is not NotImplemented:
                return result
        given = [*args, *kwargs.values()]
        if not any(isinstance(each, OfUnknownLength) for each in given):
            refuse("a list of varying length is used where its items cannot be found")
        return function(*map(_plain, args), **{name: _plain(value) for name, value in kwargs.items()})


UNKNOWN = _Unknown()


class OfUnknownLength:
    __slots__ = ()
    _eager_type: ClassVar[Any] = list

    def __init_subclass__(cls) -> None:
        register_sequence(cls, cls.plain)

    def source(self) -> Source:
        raise NotImplementedError

    def plain(self) -> Any:
        return self._eager_type(self.source().all_items())

    def given_to(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        """The result of one of PyTorch's functions, if that can be had without the length's value."""
        return NotImplemented

    def __len__(self) -> Any:
        return self.source().length

    def __bool__(self) -> bool:
        return bool(self.source().length > 0)

    def __iter__(self) -> Iterator[Any]:
        return SymbolicIterator(self.source())

    def __reversed__(self) -> Iterator[Any]:
        return SymbolicIterator(self.source().reversed())

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, (int, torch.SymInt)):
            return self.plain()[index]
        length, item = self.source()
        active_session().importer.require(to_native((-length <= index) & (index < length)), "index out of range")
        return item(index % length)

    def __radd__(self, other: Any) -> Any:
        return other + self.plain()


def _plain(value: Any) -> Any:
    return value.plain() if isinstance(value, OfUnknownLength) else value


def _on_the_items(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self.plain(), name)(*map(_plain, args))


def _refused(name: str) -> Callable[..., Any]:
    return lambda *_args, **_options: refuse(f"{name.strip('_')}() on a list of varying length is not supported")


for _name in ("add", "mul", "rmul", "contains", "eq", "ne", "lt", "le", "gt", "ge", "hash", "repr"):
    setattr(OfUnknownLength, f"__{_name}__", _on_the_items(f"__{_name}__"))
for _name in ("count", "index", "copy", "__reduce_ex__"):
    setattr(OfUnknownLength, _name, _on_the_items(_name))
for _name in ("setitem", "delitem", "iadd", "imul"):
    setattr(OfUnknownLength, f"__{_name}__", _refused(_name))
for _name in ("append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"):
    setattr(OfUnknownLength, _name, _refused(_name))


class LazyList(OfUnknownLength, list[Any]):
    def __init__(self, source: Source) -> None:
        list.__init__(self, [UNKNOWN])
        self._source = source

    def source(self) -> Source:
        return self._source


class LazyTuple(OfUnknownLength, tuple[Any, ...]):
    _eager_type = tuple
    _source: Source

    def __new__(cls, source: Source) -> LazyTuple:
        made = tuple.__new__(cls, [UNKNOWN])
        made._source = source
        return made

    def source(self) -> Source:
        return self._source

    def __iadd__(self, other: Any) -> Any:  # type: ignore[misc]
        return self + other


class LazyRange(OfUnknownLength):
    _eager_type = range

    def __init__(self, start: Any, stop: Any, step: int) -> None:
        self.start, self.stop, self.step = start, stop, step

    @property  # type: ignore[misc]
    def __class__(self) -> type[range]:  # type: ignore[override]
        return range

    def source(self) -> Source:
        length = torch.sym_max(0, -((self.start - self.stop) // self.step))
        return Source(length, lambda index: self.start + index * self.step)

    def plain(self) -> range:
        return range(self.start, self.stop, self.step)
