"""Boxwright compiles a PyTorch model whole, once for every input size, and runs it on its own C++ kernels."""

from boxwright._adapters import register_adapter
from boxwright._compile import compile, profile, stats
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
from boxwright._profile import KernelTime, Profile
from boxwright._version import __version__

__all__ = [
    "Error",
    "FallbackWarning",
    "InputError",
    "InternalError",
    "KernelTime",
    "OutOfMemoryError",
    "Profile",
    "RecompileWarning",
    "Stats",
    "UnsupportedError",
    "__version__",
    "compile",
    "profile",
    "register_adapter",
    "stats",
]
