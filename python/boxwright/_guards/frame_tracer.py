"""Follows the Python code that one thread runs, and shows its instructions to an observer."""

from __future__ import annotations

import contextlib
import contextvars
import gc
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any, Protocol, TypeVar, cast

from boxwright import _native
from boxwright._guards.bytecode import IS_MONITORED, has_except_clause, loop_heads, stack_depth_at
from boxwright._guards.code_kinds import CodeKind, kind_of_code
from boxwright._guards.instructions import Hook, Observer, hooks_of
from boxwright._guards.routes import Routes

T = TypeVar("T")
_FREE_TOOLS = (4, 3)  # The numbers that `sys.monitoring` has no name for.


class Onlooker(Protocol):
    """Watches the same code as the guards, for a purpose of its own."""

    def entered(self, frame: FrameType) -> None: ...

    def hooks_for(self, code: CodeType, usual: dict[int, Hook]) -> dict[int, Hook]: ...


ONLOOKER: contextvars.ContextVar[Onlooker | None] = contextvars.ContextVar("onlooker", default=None)
AtStop = Callable[[FrameType, int], None]  # Is given the frame, and the depth of its stack.


class FrameTracer:
    def __init__(self, observer: Observer, routes: Routes, at_stop: AtStop | None) -> None:
        """`at_stop` is called at the head of each `for` statement, and wherever `stop_at` says."""
        self._at_stop = at_stop
        self._observer = observer
        self._routes = routes
        self._onlooker = ONLOOKER.get()
        self._thread = threading.get_ident()
        self._codes: list[CodeType] = []  # Keeps the ids below from being reused.
        self._code_kinds: dict[int, CodeKind] = {}
        self._hooks: dict[int, dict[int, Hook] | None] = {}  # None for code that is never watched.
        self._inner_codes: set[int] = set()  # Of the functions that the code so far can make.
        self._watched: set[int] = set()  # The ids of frames.
        self.catches = False
        self._sealed: FrameType | None = None
        self._tool: int | None = None

    def run(self, function: Callable[[], T]) -> T:
        # A collection would run other objects' finalisers, as if the model had called them.
        collects = gc.isenabled()
        gc.disable()
        try:
            if IS_MONITORED:
                with self._monitoring():
                    return function()
            result: T = _native.run_traced(function, self._hooks, self._started, self._observer.before_instruction)
            return result
        finally:
            self._sealed = None
            if collects:
                gc.enable()

    def watched_frames(self, innermost: FrameType) -> list[FrameType]:
        """Of those that are running, from the outermost."""
        frames, frame = [], cast("FrameType | None", innermost)
        while frame is not None:
            if id(frame) in self._watched and self._hooks.get(id(frame.f_code)) is not None:
                frames.append(frame)
            frame = frame.f_back
        return frames[::-1]

    def stop_at(self, code: CodeType, offset: int) -> None:
        """For code that has begun to run."""
        hooks = self._hooks[id(code)]
        assert hooks is not None
        if (hook := hooks.get(offset)) is None or hook.handler is not _stop:
            hooks[offset] = _with_stop(code, offset, hook, self._at_stop)
            if self._tool is not None and hook is None:
                sys.monitoring.restart_events()  # type: ignore[attr-defined]

    def _hooks_for(self, code: CodeType) -> dict[int, Hook]:
        hooks = self._onlooker.hooks_for(code, hooks_of(code)) if self._onlooker else hooks_of(code)
        if self._at_stop is None:
            return hooks
        return hooks | {
            offset: _with_stop(code, offset, hooks.get(offset), self._at_stop) for offset in loop_heads(code)
        }

    def _started(self, frame: FrameType) -> None:
        code, code_kind = frame.f_code, self._kind_of(frame)
        if code_kind is CodeKind.TRUSTED:
            self._hooks[id(code)] = None
            return
        is_watched = not self._is_sealed(frame) and self._is_wanted(frame, code_kind)
        if not IS_MONITORED:
            frame.f_trace_lines, frame.f_trace_opcodes = False, is_watched
        if not is_watched:
            self._watched.discard(id(frame))
            return
        self._watched.add(id(frame))
        self._entered(frame)
        if self._onlooker:
            self._onlooker.entered(frame)
        if id(code) not in self._hooks:
            self._hooks[id(code)] = self._hooks_for(code)
            self._inner_codes.update(id(each) for each in code.co_consts if type(each) is CodeType)
            if code_kind is CodeKind.MODEL:
                self._observer.model_code.add(id(code))
                self.catches |= has_except_clause(code)
            if self._tool is not None:
                monitoring: Any = sys.monitoring  # type: ignore[attr-defined]
                monitoring.set_local_events(self._tool, code, monitoring.events.INSTRUCTION)

    def _kind_of(self, frame: FrameType) -> CodeKind:
        code_kind = self._code_kinds.get(id(frame.f_code))
        if code_kind is None:
            code_kind = self._code_kinds[id(frame.f_code)] = kind_of_code(frame.f_code, frame.f_globals)
            self._codes.append(frame.f_code)
        return code_kind

    def _is_sealed(self, frame: FrameType) -> bool:
        caller = frame.f_back if self._sealed else None
        while caller is not None and caller is not self._sealed:
            caller = caller.f_back
        if caller is None:
            self._sealed = frame if self._kind_of(frame) is CodeKind.SEALED else None
        return self._sealed is not None

    def _is_wanted(self, frame: FrameType, code_kind: CodeKind) -> bool:
        if code_kind is not CodeKind.HELPER:
            return code_kind is not CodeKind.FORWARDER
        caller = frame.f_back
        while caller is not None and self._kind_of(caller) is CodeKind.FORWARDER:
            caller = caller.f_back
        return caller is not None and self._kind_of(caller) is not CodeKind.TRUSTED and id(caller) in self._watched

    def _entered(self, frame: FrameType) -> None:
        """A function that is neither old nor made in this call was held by trusted code, and is old all the same."""
        code, routes = frame.f_code, self._routes
        function = _native.function_of(frame)
        functions = [function] if routes.is_old(function) else [] if function else routes.functions.get(id(code), [])
        if not functions and id(code) not in self._inner_codes and code.co_flags & inspect.CO_OPTIMIZED:
            functions = [function] if function else _functions_with(frame)
            for each in functions:
                routes.root(each, code.co_name)
        for each in functions:
            routes.entered(each)

    @contextlib.contextmanager
    def _monitoring(self) -> Iterator[None]:
        """Its events come from every thread."""
        monitoring: Any = sys.monitoring  # type: ignore[attr-defined]
        events, thread, hooks = monitoring.events, self._thread, self._hooks
        before_instruction = self._observer.before_instruction

        def started(code: CodeType, _offset: int, *exception: object) -> object:
            if threading.get_ident() == thread:
                self._started(sys._getframe(1))
            is_never_watched = hooks.get(id(code), code) is None
            return monitoring.DISABLE if is_never_watched and not exception else None

        def instruction(code: CodeType, offset: int) -> object:
            if (found := (hooks.get(id(code)) or {}).get(offset)) is None:
                return monitoring.DISABLE
            if threading.get_ident() == thread and id(frame := sys._getframe(1)) in self._watched:
                before_instruction(frame, found)
            return None

        tool = self._tool = next((each for each in _FREE_TOOLS if monitoring.get_tool(each) is None), _FREE_TOOLS[0])
        monitoring.use_tool_id(tool, "boxwright")
        callbacks: dict[int, Any] = dict.fromkeys((events.PY_START, events.PY_RESUME, events.PY_THROW), started)
        try:
            for event, callback in (*callbacks.items(), (events.INSTRUCTION, instruction)):
                monitoring.register_callback(tool, event, callback)
            monitoring.set_events(tool, sum(callbacks))
            yield
        finally:
            monitoring.set_events(tool, 0)
            for code in self._codes:
                if hooks.get(id(code)) is not None:
                    monitoring.set_local_events(tool, code, 0)
            for event in (*callbacks, events.INSTRUCTION):
                monitoring.register_callback(tool, event, None)
            monitoring.free_tool_id(tool)


def _with_stop(code: CodeType, offset: int, hook: Hook | None, at_stop: AtStop | None) -> Hook:
    return Hook(_stop, 0, (at_stop, stack_depth_at(code, offset), hook))


def _stop(observer: Observer, frame: FrameType, detail: tuple[AtStop, int, Hook | None]) -> None:
    at_stop, depth, hook = detail
    at_stop(frame, depth)
    if hook:
        observer.before_instruction(frame, hook)


def _functions_with(frame: FrameType) -> list[FunctionType]:
    """For Python 3.10. Looking through all objects is slow, but seldom needed."""
    named = frame.f_globals.get(frame.f_code.co_name)
    if type(named) is FunctionType and named.__code__ is frame.f_code:
        return [named]
    return [each for each in gc.get_referrers(frame.f_code) if type(each) is FunctionType]
