"""Divides a stream of examples between calibration and the held-out set, in memory that does not grow."""

from __future__ import annotations

import contextlib
import pickle
import random
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from boxwright import _native
from boxwright._errors import Error, GuardMissError, InputError, UnsupportedError
from boxwright._evaluation.detections import Array, outputs_of
from boxwright._saved.loaded import LoadedModel
from boxwright._values.arrays import is_array

_MOST_HELD_OUT = 128
# Large examples stop being held out at this size on disk, once there are this many.
_MOST_BYTES = 2 << 30
_ENOUGH_LARGE_EXAMPLES = 32


class Example(NamedTuple):
    """The inputs of one run of the graph. `place` names them in messages."""

    place: str
    inputs: list[Array]

    def outputs(self, model: _native.LoadedModel, threads: int) -> list[Array]:
        try:
            return outputs_of(model, self.inputs, threads)
        except Error as error:
            kind = InputError if isinstance(error, (GuardMissError, UnsupportedError)) else type(error)
            raise kind(error._cause, error._origin, self.place) from None


def examples_in(calls: Iterable[Any], model: LoadedModel) -> Iterator[Example]:
    """A model that takes a list of images runs once for each, so each is an example."""
    for index, call in enumerate(calls):
        place = f"examples[{index}]"
        if not isinstance(call, (tuple, Mapping)):
            raise InputError(
                f"{place}: expected a tuple of the model's arguments, such as ([photo],), got {type(call).__name__}"
            )
        try:
            given = _in_numpy(call)
            values = model._bound(tuple(given), {}) if isinstance(call, tuple) else model._bound((), given)
            runs = [inputs.in_order() for inputs, _ in model._runs(values)]
        except InputError as error:
            raise InputError(f"{place}: {error._cause}") from None
        yield from (Example(place, inputs) for inputs in runs)


def _in_numpy(value: Any) -> Any:
    """Only NumPy's arrays can be put aside and used again."""
    if isinstance(value, (np.ndarray, np.generic)):
        return value
    if is_array(value):
        try:
            return np.from_dlpack(value.detach() if hasattr(value, "detach") else value)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"expected tensors on the CPU, of a dtype that NumPy has: {error}") from None
    if isinstance(value, (list, tuple)):
        return list(map(_in_numpy, value))
    fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", None)
    if fields and (isinstance(value, Mapping) or any(map(is_array, fields.values()))):
        return {key: _in_numpy(item) for key, item in fields.items()}
    return value


class HeldExample:
    """An example, and later the float model's answer to it. Their file has no name, so no crash leaves it."""

    def __init__(self, example: Example) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._write(example)
        self.size = self._file.tell()

    def example(self) -> Example:
        self._file.seek(0)
        example: Example = pickle.load(self._file)
        return example

    def set_reference(self, reference: object) -> None:
        self._file.seek(self.size)
        self._write(reference)

    def reference(self) -> Any:
        self._file.seek(self.size)
        return pickle.load(self._file)

    def close(self) -> None:
        self._file.close()

    def _write(self, value: object) -> None:
        try:
            pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError as error:
            with contextlib.suppress(OSError):  # It tries to write the rest again.
                self._file.close()
            cause = f"cannot put the held-out examples in the temporary folder, which TMPDIR can move: {error.strerror}"
            raise OSError(error.errno, cause, tempfile.gettempdir()) from None


class HeldOut:
    """Every second example, or of a long stream an even sample of those."""

    def __init__(self) -> None:
        self.examples: list[HeldExample] = []

    def others_in(self, stream: Iterable[Example]) -> Iterator[Example]:
        """Each example that is not held out in the end, once."""
        dice, is_full = random.Random(0), False
        for index, example in enumerate(stream):
            held = self.examples
            if index % 2 == 0:
                yield example
            elif not is_full:
                held.append(HeldExample(example))
                is_large = sum(each.size for each in held) > _MOST_BYTES
                is_full = len(held) >= (_ENOUGH_LARGE_EXAMPLES if is_large else _MOST_HELD_OUT)
            elif (slot := dice.randrange(index // 2 + 1)) < len(held):
                yield held[slot].example()
                held[slot].close()
                held[slot] = HeldExample(example)
            else:
                yield example

    def close(self) -> None:
        for each in self.examples:
            each.close()
