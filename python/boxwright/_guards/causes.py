"""The words for what a program cannot repeat."""

from __future__ import annotations

import io

from boxwright._guards.categories import class_attribute, classify
from boxwright._values.absent import ABSENT

_CANNOT = "which compiled code cannot repeat"
RANDOM = "the call draws from a random generator of Python's or NumPy's"
CLOCK = f"the call uses the clock, {_CANNOT}"
FILES = f"the call uses a file, {_CANNOT}"
PRINTING = "print() would run only while compiling, not on every call"
SIZE_TEXT = "the call looks into text that was made from a size; put int() around the size to compile for its value"
IDENTITY = "the call asks which object an argument is; compare its contents, or pass a string or a member of an enum"
LOGGING = f"the call writes a log line, {_CANNOT}"


def of_write(label: str) -> str:
    return f"the call changes Python state ('{label}'), {_CANNOT}"


def of_unsteady(label: str) -> str:
    return f"the call reads Python state that keeps changing ('{label}')"


def of_queue(label: str) -> str:
    return f"the call uses a queue that outlives it ('{label}'), {_CANNOT}"


def of_function(name: str) -> str:
    return f"the call uses {name}, which is not written in Python and may have state of its own"


def of_object(value: object, label: str) -> str:
    base = classify(value).base
    if base.__module__.startswith(("_random", "numpy.random")):
        return RANDOM
    if base.__module__ == "_queue":
        return of_queue(label)
    if io.IOBase.__base__ in base.__mro__:
        return FILES
    if base.__name__ == "Generator" and base.__module__.startswith("torch"):
        return f"the call uses the state of PyTorch's generator, or another than the default generator, {_CANNOT}"
    if class_attribute(base, "__next__") is not ABSENT:
        return f"the call advances an iterator that outlives it ('{label}'), {_CANNOT}"
    return f"the call uses a {base.__name__} ('{label}'), which is not written in Python and may have state of its own"
