"""Decodes a function's instructions, in the form that this version of Python runs them."""

from __future__ import annotations

import dis
import functools
import sys
from types import CodeType
from typing import NamedTuple

# From then on, code is watched through `sys.monitoring`.
IS_MONITORED = sys.version_info >= (3, 12)

_CACHE = dis.opmap.get("CACHE")
_ENDS = (
    *("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"),
    *("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"),
)
_BARE_EXCEPT = ["POP_TOP"] * 3 if sys.version_info < (3, 11) else ["PUSH_EXC_INFO", "POP_TOP"]
_NAMED_EXCEPT = ["JUMP_IF_NOT_EXC_MATCH" if sys.version_info < (3, 11) else "CHECK_EXC_MATCH"]
_CATCHING = [bytes(dis.opmap[name] for name in names) for names in (_BARE_EXCEPT, _NAMED_EXCEPT)]
# On 3.10, a `with` statement drops an exception as a bare `except` does.
_WITH_DROPPING = bytes(
    dis.opmap.get(name, 0) for name in ("WITH_EXCEPT_START", "POP_JUMP_IF_TRUE", "RERAISE", "POP_TOP")
)


class Instruction(NamedTuple):
    offset: int  # The one that Python reports when it is about to run this.
    name: str
    arg: int


def instructions_of(code: CodeType) -> list[Instruction]:
    """`dis` takes ten times as long, since it describes each."""
    data, found = code.co_code, []
    prefix, start = 0, None
    for offset, opcode, low in zip(range(0, len(data), 2), data[::2], data[1::2], strict=True):
        if opcode == _CACHE:
            continue
        start = offset if start is None else start
        if opcode == dis.EXTENDED_ARG:
            prefix = (prefix | low) << 8
            if IS_MONITORED:
                found.append(Instruction(offset, "NOP", 0))
            continue
        found.append(Instruction(offset if IS_MONITORED else start, dis.opname[opcode], prefix | low))
        prefix, start = 0, None
    return found


def has_except_clause(code: CodeType) -> bool:
    """Or its like. A bare one begins by dropping the exception."""
    opcodes = code.co_code[::2].replace(_WITH_DROPPING, b"")
    return "suppress" in code.co_names or any(pattern in opcodes for pattern in _CATCHING)


def _effect(opcode: int, arg: int) -> int:
    return dis.stack_effect(opcode, arg if opcode >= dis.HAVE_ARGUMENT else None, jump=False)


def stack_depths(code: CodeType, instructions: list[Instruction]) -> dict[int, int]:
    """How many values are on the stack before each instruction, by offset. Only monitored code needs this."""
    places = {instruction.offset: place for place, instruction in enumerate(instructions)}
    offsets = [*places, len(code.co_code)]
    handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    pending = [(0, 0), *((entry.target, entry.depth + 1 + entry.lasti) for entry in handlers)]
    depths: dict[int, int] = {}
    while pending:
        offset, depth = pending.pop()
        while offset in places and offset not in depths:
            depths[offset] = depth
            _, name, arg = instructions[places[offset]]
            opcode, offset = dis.opmap[name], offsets[places[offset] + 1]
            if opcode in dis.hasjrel and name != "END_ASYNC_FOR":
                target = offset + (-2 if "BACKWARD" in name else 2) * arg
                pending.append((target, depth + dis.stack_effect(opcode, arg, jump=True)))
            if name in _ENDS:
                break
            # A generator resumes with the value that it was sent.
            depth += 1 if name == "RETURN_GENERATOR" else _effect(opcode, arg)
    return depths


@functools.lru_cache(maxsize=1024)
def stack_depth_at(code: CodeType, offset: int) -> int:
    return stack_depths(code, instructions_of(code)).get(offset, 0) if IS_MONITORED else 0


@functools.lru_cache(maxsize=1024)
def loop_heads(code: CodeType) -> list[int]:
    return [offset for offset, name, _ in instructions_of(code) if name == "FOR_ITER"]
