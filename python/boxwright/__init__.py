"""Boxwright compiles a PyTorch model whole, once for every input size, and runs it on its own C++ kernels."""

from boxwright._compile import compile, stats
from boxwright._engine import Stats
from boxwright._errors import (
    Error,
    FallbackWarning,
    InputError,
    InternalError,
    OutOfMemoryError,
    RecompileWarning,
    UnsupportedError,
)

__version__ = "0.1.0"

__all__ = [
    "Error",
    "FallbackWarning",
    "InputError",
    "InternalError",
    "OutOfMemoryError",
    "RecompileWarning",
    "Stats",
    "UnsupportedError",
    "compile",
    "stats",
]
