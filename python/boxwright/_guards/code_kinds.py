"""Which code a capture watches as it runs, and which it trusts to read nothing but its arguments."""

from __future__ import annotations

import collections
import enum
import functools
import logging
import os
import sys
import sysconfig
import weakref
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import torch

from boxwright._torch import sources
from boxwright._torch.symbols import SYMBOLIC_TYPES


class CodeKind(enum.Enum):
    MODEL = enum.auto()  # Watched. Builtins such as `len` and `int` keep sizes symbolic here.
    LAYER = enum.auto()  # Watched: PyTorch's modules, and Boxwright's adapters.
    HELPER = enum.auto()  # Watched if its caller is. Boxwright uses the standard library too.
    FORWARDER = enum.auto()  # Not watched, but what it calls is called on behalf of its own caller.
    TRUSTED = enum.auto()  # Not watched. A call of it reads its arguments whole.
    SEALED = enum.auto()  # Neither it nor anything that it calls is watched.


_BOXWRIGHT = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = os.path.dirname(sysconfig.__file__).removesuffix(f"{os.sep}sysconfig") + os.sep

# By package or module. The longest name that fits counts.
_OF_BOXWRIGHT = {
    "": CodeKind.TRUSTED,
    "_adapters": CodeKind.LAYER,
    "_detectors": CodeKind.MODEL,
    "_guards.stand_ins": CodeKind.MODEL,
    "_guards.forwarding": CodeKind.FORWARDER,
    "_capture.builtin_functions": CodeKind.FORWARDER,
    "_capture.regions.iteration": CodeKind.FORWARDER,
    "_torch.hooks": CodeKind.LAYER,
    "_torch.twins": CodeKind.LAYER,
}
_OF_TORCH = {
    "": CodeKind.HELPER,
    **dict.fromkeys(sources.LAYER_MODULES, CodeKind.LAYER),
    **dict.fromkeys(sources.TRUSTED_MODULES, CodeKind.TRUSTED),
}
_TRUSTED_IN_PYTHON = ("abc", "copyreg", "encodings", "re", "sre_compile", "sre_parse", "typing")
_SEALED_IN_PYTHON = (
    *("importlib._bootstrap", "importlib._bootstrap_external", "_frozen_importlib", "_frozen_importlib_external"),
    *("warnings", "_py_warnings"),
)
_OF_PYTHON = {
    "": CodeKind.HELPER,
    **dict.fromkeys(_TRUSTED_IN_PYTHON, CodeKind.TRUSTED),
    **dict.fromkeys(_SEALED_IN_PYTHON, CodeKind.SEALED),
}
_TRUSTED_PACKAGES = ("numpy", "sympy", "typing_extensions")

# These are guarded by asking them again. What they read on the way is a cache, or is kept in C++.
SETTING_GETTERS: list[Any] = [
    *(logging.Logger.isEnabledFor, np.geterr, np.get_printoptions),
    *((torch.distributed.get_rank, torch.distributed.get_world_size) if torch.distributed.is_available() else ()),
]
_TRUSTED_FUNCTIONS: list[Any] = [
    *sources.TRUSTED_FUNCTIONS,
    *SETTING_GETTERS,
    logging.Logger._log,  # Its line is held back.
    collections.namedtuple,  # It looks at its caller's frame.
]
# A weak container's callback runs wherever an object happens to die.
_TRUSTED_FUNCTIONS += [
    vars(kind())["_remove"] for kind in (weakref.WeakKeyDictionary, weakref.WeakValueDictionary, weakref.WeakSet)
]
_TRUSTED_CODE = {id(each.__code__) for each in _TRUSTED_FUNCTIONS if isinstance(each, FunctionType)}


@functools.lru_cache(maxsize=1024)
def is_machinery(path: str) -> bool:
    """Whether a source file is Python's, PyTorch's or Boxwright's, and so says nothing about the model."""
    return path.startswith((sources.FOLDER, _BOXWRIGHT)) or _is_standard(path)


def is_boxwright(path: str) -> bool:
    return path.startswith(_BOXWRIGHT)


def _is_standard(path: str) -> bool:
    """Whether a source file is of Python's own library."""
    return path.startswith("<frozen ") or (path.startswith(_STANDARD) and "-packages" + os.sep not in path)


def kind_of_code(code: CodeType, namespace: dict[str, Any]) -> CodeKind:
    return CodeKind.TRUSTED if id(code) in _TRUSTED_CODE else _kind_in(code.co_filename, str(namespace.get("__name__")))


def kind_of_function(function: FunctionType) -> CodeKind:
    return kind_of_code(function.__code__, function.__globals__)


def is_watched(function: object) -> bool:
    """Whether `function` is written in Python, and will be watched when watched code calls it."""
    return type(function) is FunctionType and kind_of_function(function) in (
        CodeKind.MODEL,
        CodeKind.LAYER,
        CodeKind.HELPER,
    )


def kind_of_module(name: str) -> CodeKind:
    path = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    if isinstance(path, str):
        return _kind_in(path, name)
    return CodeKind.HELPER if name in sys.builtin_module_names or name.startswith("torch.") else CodeKind.MODEL


def is_trusted_class(kind: type) -> bool:
    """Whether only trusted code looks inside its instances."""
    module = str(vars(kind).get("__module__"))
    return kind in SYMBOLIC_TYPES or (
        not is_of_numpy(kind) and kind_of_module(module) in (CodeKind.TRUSTED, CodeKind.SEALED)
    )


def is_of_numpy(kind: type) -> bool:
    """NumPy's Python code is trusted, but its objects are data: a mask, or a polynomial's coefficients."""
    return str(vars(kind).get("__module__")).startswith("numpy")


@functools.lru_cache(maxsize=4096)
def _kind_in(path: str, module: str) -> CodeKind:
    """A name alone would not do: a user's module may be called `code` or `test`."""
    if is_boxwright(path):
        return _listed(path.removeprefix(_BOXWRIGHT).removesuffix(".py").split(os.sep), _OF_BOXWRIGHT)
    if path.startswith(sources.FOLDER):
        return _listed(module.split(".")[1:], _OF_TORCH)
    if _is_standard(path):
        return _listed(module.split("."), _OF_PYTHON)
    return CodeKind.TRUSTED if module.partition(".")[0] in _TRUSTED_PACKAGES else CodeKind.MODEL


def _listed(parts: list[str], kinds: dict[str, CodeKind]) -> CodeKind:
    names = (".".join(parts[:length]) for length in range(len(parts), -1, -1))
    return next(kinds[name] for name in names if name in kinds)
