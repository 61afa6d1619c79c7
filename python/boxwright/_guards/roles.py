"""Which code a capture watches as it runs, and which it trusts to read nothing but its arguments."""

from __future__ import annotations

import collections
import enum
import functools
import inspect
import logging
import os
import sys
import sysconfig
import weakref
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import torch


class Role(enum.Enum):
    MODEL = enum.auto()  # Watched. Builtins such as `len` and `int` keep sizes symbolic here.
    LAYER = enum.auto()  # Watched: PyTorch's modules, and Boxwright's adapters.
    HELPER = enum.auto()  # Watched if its caller is. Boxwright uses the standard library too.
    RELAY = enum.auto()  # Not watched, but what it calls is called on behalf of its own caller.
    TRUSTED = enum.auto()  # Not watched. A call of it reads its arguments whole.
    SEALED = enum.auto()  # Neither it nor anything that it calls is watched.


_BOXWRIGHT = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep
_STANDARD = os.path.dirname(sysconfig.__file__).removesuffix(f"{os.sep}sysconfig") + os.sep

# By package or module. The longest name that fits counts.
_OF_BOXWRIGHT = {
    "": Role.TRUSTED,
    "_adapters": Role.LAYER,
    "_guards.stand_ins": Role.MODEL,
    "_guards.relays": Role.RELAY,
    "_capture.builtin_functions": Role.RELAY,
    "_tools.verification.compiling": Role.LAYER,  # Its hooks are compiled as a part of the model.
}
_TRUSTED_IN_TORCH = (
    *(
        "_C",
        "_VF",
        "_dynamo",
        "_library",
        "_ops",
        "_tensor",
        "_tensor_str",
        "_subclasses",
        "amp",
        "autograd",
        "cpu.amp",
    ),
    *("compiler", "cuda.amp", "functional", "fx.experimental", "library", "nn.attention", "nn.functional", "overrides"),
    *("profiler", "utils._python_dispatch", "utils.checkpoint"),
)
_OF_TORCH = {
    "": Role.HELPER,
    "nn": Role.LAYER,
    "ao.nn": Role.LAYER,
    "utils._device": Role.LAYER,
    **dict.fromkeys(_TRUSTED_IN_TORCH, Role.TRUSTED),
}
_TRUSTED_IN_PYTHON = ("abc", "copyreg", "encodings", "re", "sre_compile", "sre_parse", "typing")
_SEALED_IN_PYTHON = (
    *("importlib._bootstrap", "importlib._bootstrap_external", "_frozen_importlib", "_frozen_importlib_external"),
    *("warnings", "_py_warnings"),
)
_OF_PYTHON = {
    "": Role.HELPER,
    **dict.fromkeys(_TRUSTED_IN_PYTHON, Role.TRUSTED),
    **dict.fromkeys(_SEALED_IN_PYTHON, Role.SEALED),
}
_TRUSTED_PACKAGES = ("numpy", "sympy", "typing_extensions")

SYMBOLIC_CLASSES = (torch.SymInt, torch.SymFloat, torch.SymBool)
# These are guarded by asking them again. What they read on the way is a cache, or is kept in C++.
SETTING_GETTERS: list[Any] = [
    *(logging.Logger.isEnabledFor, np.geterr, np.get_printoptions),
    *((torch.distributed.get_rank, torch.distributed.get_world_size) if torch.distributed.is_available() else ()),
]
_TRUSTED_FUNCTIONS: list[Any] = [
    *(member for kind in SYMBOLIC_CLASSES for member in vars(kind).values()),
    *(member for name, member in vars(torch).items() if name.startswith(("sym_", "_check", "_assert"))),
    *SETTING_GETTERS,
    logging.Logger._log,  # Its line is held back.
    torch.utils.hooks.RemovableHandle.__init__,  # It numbers its handles.
    collections.namedtuple,  # It looks at its caller's frame.
    # These put back whatever they set.
    *(inspect.unwrap(each.flags) for each in (torch.backends.cudnn, torch.backends.mkldnn)),
]
# A weak container's callback runs wherever an object happens to die.
_TRUSTED_FUNCTIONS += [
    vars(kind())["_remove"] for kind in (weakref.WeakKeyDictionary, weakref.WeakValueDictionary, weakref.WeakSet)
]
_TRUSTED_CODE = {id(each.__code__) for each in _TRUSTED_FUNCTIONS if isinstance(each, FunctionType)}


def is_standard(path: str) -> bool:
    """Whether a source file is of Python's own library."""
    return path.startswith("<frozen ") or (path.startswith(_STANDARD) and "-packages" + os.sep not in path)


def role_of_code(code: CodeType, namespace: dict[str, Any]) -> Role:
    return Role.TRUSTED if id(code) in _TRUSTED_CODE else _role_in(code.co_filename, str(namespace.get("__name__")))


def role_of_function(function: FunctionType) -> Role:
    return role_of_code(function.__code__, function.__globals__)


def is_watched(function: object) -> bool:
    """Whether `function` is written in Python, and will be watched when watched code calls it."""
    return type(function) is FunctionType and role_of_function(function) in (Role.MODEL, Role.LAYER, Role.HELPER)


def role_of_module(name: str) -> Role:
    path = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    if isinstance(path, str):
        return _role_in(path, name)
    return Role.HELPER if name in sys.builtin_module_names or name.startswith("torch.") else Role.MODEL


def is_trusted_class(kind: type) -> bool:
    """Whether only trusted code looks inside its instances."""
    module = str(vars(kind).get("__module__"))
    return kind in SYMBOLIC_CLASSES or (not is_of_numpy(kind) and role_of_module(module) in (Role.TRUSTED, Role.SEALED))


def is_of_numpy(kind: type) -> bool:
    """NumPy's Python code is trusted, but its objects are data: a mask, or a polynomial's coefficients."""
    return str(vars(kind).get("__module__")).startswith("numpy")


@functools.lru_cache(maxsize=4096)
def _role_in(path: str, module: str) -> Role:
    """A name alone would not do: a user's module may be called `code` or `test`."""
    if path.startswith(_BOXWRIGHT):
        return _listed(path.removeprefix(_BOXWRIGHT).removesuffix(".py").split(os.sep), _OF_BOXWRIGHT)
    if path.startswith(_TORCH):
        return _listed(module.split(".")[1:], _OF_TORCH)
    if is_standard(path):
        return _listed(module.split("."), _OF_PYTHON)
    return Role.TRUSTED if module.partition(".")[0] in _TRUSTED_PACKAGES else Role.MODEL


def _listed(parts: list[str], roles: dict[str, Role]) -> Role:
    names = (".".join(parts[:length]) for length in range(len(parts), -1, -1))
    return next(roles[name] for name in names if name in roles)
