"""Guesses from the bytecode whether a comparison is of a cache's key, as in `if self.size != x.shape: self.size = ...`.

A cache that is up to date writes nothing, and would not show otherwise. A wrong guess only costs a run.
"""

from __future__ import annotations

import dis
import itertools
import weakref
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType
from typing import NamedTuple

from boxwright import _native
from boxwright._guards.categories import class_attribute
from boxwright._guards.code_kinds import CodeKind, kind_of_code

_Name = tuple[object, object]  # A variable and its attribute, or None and a global.
_ENDS_AN_OPERAND = ("COMPARE_OP", "STORE_", "POP_", "JUMP_", "IS_OP")


class _Names(NamedTuple):
    stored: set[_Name]
    compared: dict[int, set[_Name]]  # By the offset of the comparison.


_names_by_code: weakref.WeakKeyDictionary[CodeType, _Names] = weakref.WeakKeyDictionary()


def compares_stored_key(frame: FrameType) -> bool:
    """Whether an operand is something that this function stores, or a method that it calls."""
    code = frame.f_code
    if kind_of_code(code, frame.f_globals) is not CodeKind.MODEL:
        return False
    owner = type(_native.variable_of(frame, 0)) if code.co_argcount else object
    methods = [class_attribute(owner, name) for name in code.co_names]
    codes = [code, *(method.__code__ for method in methods if type(method) is FunctionType)]
    compared = _names_in(code).compared.get(frame.f_lasti, set())
    return any(compared & _names_in(each).stored for each in codes)


def _names_in(code: CodeType) -> _Names:
    if code not in _names_by_code:
        instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
        names = _Names(set(_stored_by(instructions)), {})
        loaded: set[_Name] = set()
        for earlier, instruction in itertools.pairwise([instructions[0], *instructions]):
            if instruction.opname == "COMPARE_OP":
                names.compared[instruction.offset] = loaded
            if instruction.opname.startswith(_ENDS_AN_OPERAND):
                loaded = set()
            elif instruction.opname == "LOAD_GLOBAL":
                loaded.add((None, instruction.argval))
            elif type(instruction.argval) is str:  # An attribute, or the name that `getattr` is given.
                loaded.add(_attribute(earlier, instruction))
        _names_by_code[code] = names
    return _names_by_code[code]


def _stored_by(instructions: list[dis.Instruction]) -> Iterator[_Name]:
    for at, instruction in enumerate(instructions):
        if instruction.opname == "STORE_GLOBAL":
            yield None, instruction.argval
        elif instruction.opname == "STORE_ATTR":
            yield _attribute(instructions[at - 1], instruction)
        elif instruction.opname == "STORE_SUBSCR":  # As in `self.grids[level] = ...`.
            yield _attribute(instructions[at - 3], instructions[at - 2])


def _attribute(owner: dis.Instruction, name: dis.Instruction) -> _Name:
    """One instruction may load two variables."""
    first, second = (each.argval[-1:] if type(each.argval) is tuple else (each.argval,) for each in (owner, name))
    return first, second
