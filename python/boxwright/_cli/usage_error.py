"""What the user can mend on the command line."""

from __future__ import annotations

import contextlib
import importlib
import types
from collections.abc import Iterator

from boxwright._errors import InputError


class UsageError(Exception):
    """It is shown without a traceback."""


@contextlib.contextmanager
def as_usage_errors() -> Iterator[None]:
    """For a command whose inputs are all files that the user names."""
    try:
        yield
    except InputError as error:
        raise UsageError(str(error).removeprefix("boxwright: ")) from None
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
        raise UsageError(str(error)) from None


def library(name: str, purpose: str) -> types.ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UsageError(f"{purpose} needs the package {error.name}, which is not installed") from None
