"""Strings that come along with each call and that the model does not read, such as an image's file name.

Each would take a program of its own. So the model is given a stand-in, and a capture that uses one in any way fails.
The call is then captured as it is.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from typing import NoReturn

from boxwright._capture.call import Call
from boxwright._capture.session import refuse
from boxwright._values.trees import Constant, Container, Outline


def _refuse(*_operands: object) -> NoReturn:
    refuse("the model reads a string that changes from call to call")


class _Unread:
    """It passes `isinstance(value, str)`. It is no `str`, since functions written in C would read one unnoticed."""

    __class__ = str  # type: ignore[assignment]
    __getattr__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = _refuse
    __repr__ = __format__ = __reduce_ex__ = __fspath__ = __int__ = __float__ = _refuse
    __len__ = __iter__ = __getitem__ = __contains__ = __add__ = __radd__ = __mod__ = __mul__ = _refuse


_STAND_IN = Constant(_Unread(), identity=_Unread)


def without_labels(call: Call, keys: Collection[str]) -> Call:
    """With a stand-in for each string that a dict holds under one of `keys`."""
    outline = _replaced(call.outline, keys) if keys else call.outline
    return call if outline == call.outline else dataclasses.replace(call, outline=outline)


def _replaced(outline: Outline, keys: Collection[str]) -> Outline:
    if not isinstance(outline, Container):
        return outline
    items = (
        _STAND_IN if name in keys and isinstance(item, Constant) and type(item.value) is str else _replaced(item, keys)
        for name, item in zip(outline.item_keys(), outline.items, strict=True)
    )
    return outline._replace(items=tuple(items))
