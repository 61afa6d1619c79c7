"""Shallow copies of modules, on which a call can set attributes without changing the user's model."""

from __future__ import annotations

import copy
from typing import TypeVar

from torch.nn import Module

SomeModule = TypeVar("SomeModule", bound=Module)

_STANDS_FOR = "_boxwright_stands_for"


def twin_of(module: SomeModule) -> SomeModule:
    """It shares the module's layers and tensors, but what is set on it does not reach the module."""
    twin = copy.copy(module)
    vars(twin).update({name: each.copy() for name, each in vars(module).items() if isinstance(each, dict)})
    vars(twin)[_STANDS_FOR] = module
    return twin


def stood_for_by(module: Module) -> Module:
    """A twin lasts for one call, so it goes by its module wherever calls are named or compared."""
    original: Module = vars(module).get(_STANDS_FOR, module)
    return original
