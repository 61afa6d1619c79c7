"""Boxwright compiles a PyTorch model whole, once for every input size, and runs it on its own C++ kernels."""

import importlib
from typing import TYPE_CHECKING, Any

from boxwright._errors import (
    Error,
    FallbackWarning,
    InputError,
    InternalError,
    ModelFileError,
    OutOfMemoryError,
    RecompileWarning,
    UnsupportedError,
)
from boxwright._profile import KernelTime, Profile
from boxwright._saved.loaded import LoadedModel, load
from boxwright._version import __version__

__all__ = [
    "Error",
    "FallbackWarning",
    "InputError",
    "InternalError",
    "KernelTime",
    "LoadedModel",
    "ModelFileError",
    "OutOfMemoryError",
    "Profile",
    "RecompileWarning",
    "Stats",
    "UnsupportedError",
    "__version__",
    "compile",
    "export",
    "load",
    "ops",
    "profile",
    "register_adapter",
    "stats",
]

# These import PyTorch, which a process that only loads models neither has nor wants in its memory.
_NEEDING_TORCH = {
    "Stats": "_engine",
    "compile": "_compile",
    "export": "_export.export",
    "ops": "ops",
    "profile": "_compile",
    "register_adapter": "_adapters",
    "stats": "_compile",
}

if TYPE_CHECKING:
    from boxwright import ops
    from boxwright._adapters import register_adapter
    from boxwright._compile import compile, profile, stats
    from boxwright._engine import Stats
    from boxwright._export.export import export
else:

    def __getattr__(name: str) -> Any:
        if name not in _NEEDING_TORCH:
            raise AttributeError(f"module 'boxwright' has no attribute '{name}'")
        try:
            module = importlib.import_module(f"boxwright.{_NEEDING_TORCH[name]}")
        except ModuleNotFoundError as error:
            if error.name != "torch":
                raise
            message = f"boxwright.{name} needs PyTorch; install it with: pip install 'boxwright[torch]'"
            raise ModuleNotFoundError(message, name="torch") from None
        value = globals()[name] = module if name == "ops" else getattr(module, name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
