"""An importer that outlasts a run of the model's code, and gives a later run the same answers until it goes further.

Python cannot go back to a branch and take its other side. So the code runs again from its start, and only what lies
beyond the place where the log was cut reaches the graph.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from torch import Tensor

from boxwright import _native
from boxwright._capture.importer import Importer
from boxwright._capture.origin import Origins
from boxwright._errors import UndecidedError, UnsupportedError

T = TypeVar("T")


class RunAgain(BaseException):
    """Ends a run of the model's code, past its `except` clauses."""


class Question(NamedTuple):
    """Its answer differs from call to call."""

    condition: _native.Scalar  # It holds for the call that is being imagined.
    number: _native.Scalar | None  # If the question is for its value.


class Mark(NamedTuple):
    position: int  # In the log.
    depth: int  # How many scopes are open.


class _Entry(NamedTuple):
    request: tuple[Any, ...]
    outcome: Any


class ReplayingImporter(Importer):
    def __init__(self, optimistic: bool, origins: Origins) -> None:
        super().__init__(None, optimistic, False, origins)
        self.settle: Callable[[Question], None] | None = None  # Makes one answer a fact. None between runs.
        self._log: list[_Entry] = []
        self._position = self._depth = 0
        self._is_busy = False

    @property
    def mark(self) -> Mark:
        return Mark(self._position, self._depth)

    def begin_run(self, settle: Callable[[Question], None]) -> None:
        self.settle = settle
        self._position = self._depth = 0

    def cut(self, mark: Mark) -> None:
        """Ends this run. The next goes on from `mark`, and all that came after it is forgotten."""
        while self._depth > mark.depth:
            super().close_scope()
            self._depth -= 1
        del self._log[mark.position :]
        self.settle = None

    def end_side(self) -> _native.Scope:
        """Closes the scope for good, without an entry. The log must then be cut."""
        self._depth -= 1
        return super().close_scope()

    def once(self, action: Callable[..., T], *args: Any, request: tuple[Any, ...] | None = None) -> T:
        """`action(*args)` in the first run that gets here, and the same result in every later one."""
        if self._is_busy:
            return action(*args)
        request = (action.__name__, *(args if request is None else request))
        while True:
            if self.settle is None:
                raise RunAgain
            if self._position == len(self._log):
                self._log.append(_Entry(request, self._outcome_of(action, args)))
            first_request, outcome = self._log[self._position]
            if first_request != request and repr(first_request) != repr(request):  # NaN differs from itself.
                raise UnsupportedError("the model's code takes another way when it is traced again")
            self._position += 1
            if type(outcome) is not Question:
                return outcome  # type: ignore[no-any-return]
            _native.run_untraced(self.settle, outcome)

    def within_new_scope(self, action: Callable[..., T], *args: Any) -> T:
        result = self.once(action, *args, request=())
        self._depth += 1
        return result

    def ending_scope(self, action: Callable[..., T], *args: Any) -> T:
        self._depth -= 1
        return self.once(action, *args, request=())

    def _outcome_of(self, action: Callable[..., Any], args: Sequence[Any]) -> Any:
        self._is_busy = True
        try:
            return action(*args)
        except UndecidedError as undecided:
            return Question(*undecided.args)
        finally:
            self._is_busy = False

    def locate(self) -> None:
        if self._position == len(self._log):
            super().locate()

    def call(self, name: str, arguments: dict[str, Any], memory: object, /) -> list[_native.Handle]:
        return self.once(super().call, name, arguments, memory, request=(name, arguments))

    def parameter_for(self, tensor: Tensor) -> tuple[_native.Handle, int]:
        return self.once(super().parameter_for, tensor, request=())  # Each run may make its own of an array.

    def add_input(self, index: int, dtype: _native.DType, shape: Sequence[int], /, contiguous: bool) -> _native.Handle:
        return self.once(super().add_input, index, dtype, shape, contiguous)

    def add_constant(self, dtype: _native.DType, shape: Sequence[int], data: bytes, /) -> _native.Handle:
        return self.once(super().add_constant, dtype, shape, data)

    def item(self, tensor: _native.Handle, /) -> _native.Scalar:
        return self.once(super().item, tensor)

    def was_written(self, tensor: _native.Handle, /) -> bool:
        return self.once(super().was_written, tensor)

    def has_hint(self, value: _native.Scalar, /) -> bool:
        return self.once(super().has_hint, value)

    def evaluate(self, value: _native.Scalar, /) -> Any:
        return self.once(super().evaluate, value)

    def known(self, condition: _native.Scalar, /) -> bool:
        return self.once(super().known, condition)

    def decide(self, condition: _native.Scalar, /) -> bool:
        return self.once(super().decide, condition)

    def presume(self, condition: _native.Scalar, /) -> bool:
        return self.once(super().presume, condition)

    def specialise(self, value: _native.Scalar, /) -> Any:
        return self.once(super().specialise, value)

    def require(self, condition: _native.Scalar, otherwise: str, /) -> None:
        self.locate()
        self.once(super().require, condition, otherwise)

    def values_of(self, number: _native.Scalar, most: int, /) -> list[Any]:
        return self.once(super().values_of, number, most)

    def is_in_scope(self, number: _native.Scalar, /) -> bool:
        return self.once(super().is_in_scope, number)

    def borrowed(self, tensor: _native.Handle, sources: Sequence[_native.Handle], /) -> _native.Handle:
        return self.once(super().borrowed, tensor, sources)

    def hint_for(self, size: _native.Scalar) -> Any:
        if not self.has_hint(size):
            raise UnsupportedError("a setting is worked out from the first call's value of a size that the data decide")
        return self.evaluate(size)
