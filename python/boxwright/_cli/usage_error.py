"""What the user can mend on the command line."""

from __future__ import annotations

import importlib
import types


class UsageError(Exception):
    """It is shown without a traceback."""


def library(name: str, purpose: str) -> types.ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UsageError(f"{purpose} needs the package {error.name}, which is not installed") from None
