"""What the model's code gets in the place of a list, while a proof runs. It has one item, and stands for any number."""

from __future__ import annotations

import collections.abc
from collections.abc import Iterator
from typing import Any, NoReturn, Protocol

from boxwright._capture.session import refuse

USED_WHOLE = "the code uses the list other than in a plain loop over its items"


class Surroundings(Protocol):
    @property
    def is_in_detector(self) -> bool: ...

    def length(self) -> Any: ...


def _refuse(*_operands: object) -> NoReturn:
    refuse(USED_WHOLE)


class AnyLength:
    """It passes `isinstance(value, list)`. It is no list, since functions written in C would read one unnoticed.

    To a detector's own code, which is known to keep the images apart, it is a list of one.
    """

    def __init__(self, kind: type, item: Any, surroundings: Surroundings) -> None:
        self._kind = kind
        self._item = item
        self._surroundings = surroundings

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind

    def __getattr__(self, name: str) -> NoReturn:
        if hasattr(self._kind, name):
            _refuse()
        raise AttributeError(name)

    def __bool__(self) -> bool:
        return True  # An empty list never gets here.

    def __len__(self) -> Any:
        return 1 if self._surroundings.is_in_detector else self._surroundings.length()

    def __iter__(self) -> Iterator[Any]:
        return iter([self._item]) if self._surroundings.is_in_detector else ItemIterator(self._item)

    def __getitem__(self, index: Any) -> Any:
        if not self._surroundings.is_in_detector:
            refuse("the code indexes the list")
        return [self._item][index]

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = __contains__ = __reversed__ = _refuse
    __repr__ = __format__ = __reduce_ex__ = __setitem__ = __delitem__ = _refuse
    __add__ = __radd__ = __mul__ = __rmul__ = _refuse


collections.abc.Sequence.register(AnyLength)  # For `match`.


class ItemIterator:
    """It only moves when `loops.py` has seen that a loop of Python's is what asks."""

    def __init__(self, item: Any) -> None:
        self.items = [item]
        self.may_move = False

    def __iter__(self) -> ItemIterator:
        return self

    def __next__(self) -> Any:
        if not self.may_move:
            _refuse()
        self.may_move = False
        if not self.items:
            raise StopIteration
        return self.items.pop()
