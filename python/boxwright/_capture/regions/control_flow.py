"""Where the paths through a function meet again, and which of its variables are still needed there."""

from __future__ import annotations

import bisect
import dis
import functools
import inspect
import operator
import re
import sys
from types import CodeType

from boxwright._guards.bytecode import instructions_of

_RETURNS = ("RETURN_VALUE", "RETURN_CONST")
_YIELDS = ("YIELD_VALUE", "YIELD_FROM")
_ALWAYS_JUMPS = re.compile(r"JUMP_(FORWARD|ABSOLUTE|BACKWARD\w*)")
# Python reports no event before some of these. The others are about to branch on what they are given.
_NO_PLACE_TO_STOP = re.compile(r"RESUME|END_\w+|NOT_TAKEN|YIELD_\w+|TO_BOOL|UNARY_NOT|POP_JUMP\w+|JUMP_IF\w+|COPY")
_ENDS_A_STATEMENT = re.compile(r"STORE_\w+|POP_(TOP|ITER)|LIST_APPEND|MAP_ADD|END_FOR")
_READING_ALL_VARIABLES = frozenset(("locals", "vars", "eval", "exec", "f_locals"))


class ControlFlow:
    """Of one code object. Sets of instructions, and of variables, are the bits of an integer."""

    def __init__(self, code: CodeType) -> None:
        self._code = code
        self._instructions = instructions_of(code)
        self._offsets = [each.offset for each in self._instructions]
        self._targets = [self._target_of(place) for place in range(len(self._offsets))]
        self._meetings: dict[bool, list[int]] = {}
        flags = code.co_flags
        collectors = bool(flags & inspect.CO_VARARGS) + bool(flags & inspect.CO_VARKEYWORDS)
        self.argument_count = code.co_argcount + code.co_kwonlyargcount + collectors

    def name_at(self, offset: int) -> str:
        """Of the instruction that a frame at `offset` is running."""
        return self._instructions[self._place_at(offset)].name

    def joins_after(self, offset: int, through_yields: bool, or_return: bool) -> list[int]:
        """The offsets that every path from `offset` reaches unless it raises: the nearest, then each statement's."""
        meetings, start = self._post_dominators(through_yields), self._place_at(offset)
        if meetings[start] < 0:
            return []
        places = [place for place in range(len(meetings)) if meetings[start] >> place & 1 and place != start]
        places.sort(key=lambda place: -meetings[place].bit_count())
        places = [place for place in places if self._can_stop_at(place, or_return)]
        targets = set(self._targets)
        later = (
            place
            for place in places[1:]
            if place in targets or _ENDS_A_STATEMENT.fullmatch(self._instructions[place - 1].name)
        )
        return [self._offsets[place] for place in (*places[:1], *later, *(places[1:][-1:] if or_return else ()))]

    def must_raise(self, offset: int) -> bool:
        return self._post_dominators(False)[self._place_at(offset)] < 0

    def always_reaches(self, offset: int, later: int) -> bool:
        return bool(self._post_dominators(True)[self._place_at(offset)] >> self._place_at(later) & 1)

    def is_needed(self, slot: int, offset: int, has_begun: bool = False) -> bool:
        """Whether a variable may be read before it is written, from `offset` on. A cell always may."""
        code = self._code
        if slot >= code.co_nlocals or code.co_varnames[slot] in code.co_cellvars:
            return True
        before, after = self._live
        return bool((after if has_begun else before)[self._place_at(offset)] >> slot & 1)

    def _place_at(self, offset: int) -> int:
        return bisect.bisect_right(self._offsets, offset) - 1

    def _target_of(self, place: int) -> int | None:
        _, name, arg = self._instructions[place]
        if dis.opmap[name] in dis.hasjabs:
            return self._place_at(2 * arg)
        if dis.opmap[name] not in dis.hasjrel or name == "END_ASYNC_FOR":
            return None
        following = self._offsets[place + 1] if place + 1 < len(self._offsets) else len(self._code.co_code)
        return self._place_at(following + (-2 if "BACKWARD" in name else 2) * arg)

    def _successors(self, place: int) -> list[int]:
        """Unless it raises."""
        name, target = self._instructions[place].name, self._targets[place]
        if name in (*_RETURNS, "RAISE_VARARGS", "RERAISE"):
            return []
        jumps = [] if target is None or name.startswith("SETUP_") else [target]
        return jumps if _ALWAYS_JUMPS.fullmatch(name) or place + 1 == len(self._offsets) else [place + 1, *jumps]

    def _can_stop_at(self, place: int, or_return: bool) -> bool:
        name = self._instructions[place].name
        if name in _RETURNS:
            return or_return
        if name == "NOP":  # It may be the prefix of a long jump.
            return self._can_stop_at(place + 1, or_return)
        is_passed_over = name == "POP_TOP" and self._instructions[place - 1].name == "END_FOR"
        return not is_passed_over and not _NO_PLACE_TO_STOP.fullmatch(name)

    def _post_dominators(self, through_yields: bool) -> list[int]:
        """For each instruction, those on every path from it to an exit. All bits are set if there is no such path."""
        if through_yields not in self._meetings:
            exits = _RETURNS if through_yields else _RETURNS + _YIELDS
            successors = [self._successors(place) for place in range(len(self._offsets))]
            sets, has_changed = [-1] * len(successors), True
            while has_changed:
                has_changed = False
                for place in reversed(range(len(sets))):
                    shared = 0 if self._instructions[place].name in exits else -1
                    shared = functools.reduce(operator.and_, (sets[each] for each in successors[place]), shared)
                    has_changed |= sets[place] != shared | 1 << place
                    sets[place] = shared | 1 << place
            self._meetings[through_yields] = sets
        return self._meetings[through_yields]

    def _handlers(self) -> list[list[int]]:
        """For each instruction, those at which an exception that it raises may be caught."""
        if sys.version_info >= (3, 11):
            entries = dis.Bytecode(self._code).exception_entries  # type: ignore[attr-defined]
            spans = [[self._place_at(at) for at in (each.start, each.end - 1, each.target)] for each in entries]
        else:
            named = zip(self._instructions, self._targets, strict=True)
            spans = [[at, to, to] for at, (each, to) in enumerate(named) if to and each.name.startswith("SETUP_")]
        handlers: list[list[int]] = [[] for _ in self._offsets]
        for first, last, target in spans:
            for place in range(first, last + 1):
                handlers[place].append(target)
        return handlers

    @functools.cached_property
    def _live(self) -> tuple[list[int], list[int]]:
        """The variables that are needed before each instruction, and after it."""
        count = len(self._offsets)
        if _READING_ALL_VARIABLES.intersection(self._code.co_names):
            return [-1] * count, [-1] * count
        uses = [_variables_of(name, arg) for _, name, arg in self._instructions]
        successors = [self._successors(place) + handlers for place, handlers in enumerate(self._handlers())]
        before, after, has_changed = [0] * count, [0] * count, True
        while has_changed:
            has_changed = False
            for place in reversed(range(count)):
                read, written = uses[place]
                after[place] = functools.reduce(operator.or_, (before[each] for each in successors[place]), 0)
                has_changed |= before[place] != (needed := read | (after[place] & ~written))
                before[place] = needed
        return before, after


def _variables_of(name: str, arg: int) -> tuple[int, int]:
    """Those that an instruction reads as they were before it, and those that it writes. It may do two things."""
    actions = re.findall(r"(LOAD|STORE|DELETE)_FAST", name)
    read = written = 0
    for action, slot in zip(actions, (arg >> 4, arg & 15) if actions[1:] else (arg,), strict=False):
        if action == "LOAD":
            read |= 1 << slot & ~written
        else:
            written |= 1 << slot
    return read, written


control_flow_of = functools.lru_cache(maxsize=1024)(ControlFlow)
