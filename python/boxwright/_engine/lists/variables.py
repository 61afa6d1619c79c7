"""How a function's bytecode uses its variables around one loop."""

from __future__ import annotations

import dis
import itertools
import re
import sys
from types import CodeType, FrameType

from boxwright import _native
from boxwright._values.absent import ABSENT

_ENDS = re.compile(r"RETURN_(VALUE|CONST)|RAISE_VARARGS|RERAISE|JUMP(_FORWARD|_BACKWARD\w*|_ABSOLUTE)?")
_LOOKUPS = ("LOAD_METHOD", "LOAD_ATTR")
_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))
_ON_VARIABLES = frozenset((*dis.haslocal, *dis.hasfree))


def _accesses(instruction: dis.Instruction) -> list[tuple[str, str]]:
    """One instruction may do the work of two, as STORE_FAST_LOAD_FAST does."""
    if instruction.opcode not in _ON_VARIABLES:
        return []
    names = instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval]
    return list(zip(re.findall("LOAD|STORE|DELETE", instruction.opname), names, strict=False))


class LoopVariables:
    def __init__(self, code: CodeType, offset: int) -> None:
        """The loop's FOR_ITER is the first from `offset` on."""
        self._code = code
        self._instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
        self._start = self._place_of(offset)

    def is_live(self, name: str) -> bool:
        """Whether the next round, or the code after the loop, may read the value that a round leaves in `name`."""
        pending, seen = [self._start], set()
        while pending:
            place = pending.pop()
            if place in seen or place == len(self._instructions):
                continue
            seen.add(place)
            instruction = self._instructions[place]
            if access := next((way for way, each in _accesses(instruction) if each == name), None):
                if access == "LOAD":
                    return True
                continue
            pending += [self._place_of(instruction.argval)] if instruction.opcode in _JUMPS else []
            pending += [] if _ENDS.fullmatch(instruction.opname) else [place + 1]
        return name in self._code.co_freevars

    def is_only_appended_to(self, name: str) -> bool:
        """Within the loop."""
        body = self._instructions[self._start : self._place_of(self._instructions[self._start].argval)]
        uses = sum(variable == name for each in body for _, variable in _accesses(each))
        appends = sum(
            _accesses(each)[-1:] == [("LOAD", name)] and after.opname in _LOOKUPS and after.argval == "append"
            for each, after in itertools.pairwise(body)
        )
        return uses == appends and name not in (*self._code.co_cellvars, *self._code.co_freevars)

    def _place_of(self, offset: int) -> int:
        return next(place for place, each in enumerate(self._instructions) if each.offset >= offset)


def is_only_reference(frame: FrameType, name: str, stack_depth: int) -> bool:
    """Whether nothing but this variable holds its value."""
    code, variables = frame.f_code, frame.f_locals
    # From 3.14 on, an argument or a place on the stack may hold a reference that is not counted.
    if name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
        return False
    if id(variables[name]) in map(id, _native.stack_of(frame, stack_depth, ABSENT)):
        return False
    return sys.getrefcount(variables[name]) == 2 + isinstance(variables, dict)  # Until 3.13, it is a copy.
