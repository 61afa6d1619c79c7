"""One module for each model library, replacing only those of its functions that branch or loop on data.

Each has `patches()`, which last for a capture, and `models()`, the classes that `torch.compile` passes on whole. It may
also have:

- `SIZE_KEYS`, the dict keys under which its models take numbers that change from call to call;
- `LABEL_KEYS`, those of strings that change, and that its models do not read;
- `BATCHING`, which names the code of its detectors that keeps the images of a batch apart;
- `conventions(model)`, for a saved model, or None if the model is another library's;
- `driving(model)`, for the methods of a compiled model, or None if the model is another library's;
- `loss_apart(model, batch)`, for a model that computes its loss when it is called with a dict, or None;
- `unwrapped(value)`, which gives what a class of the library's only wraps, and any other value as it is.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib
import pkgutil
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from boxwright._capture.capture import Adapters
from boxwright._capture.patches import Redirection, is_overridden
from boxwright._locks import CAPTURE_LOCK
from boxwright._torch.patching import Patch

LIBRARIES = tuple(module.name for module in pkgutil.iter_modules(__path__))


_replacements: dict[tuple[object, str], Callable[..., Any]] = {}
_registered_patches: dict[tuple[int, str], Patch] = {}
_registered_models: dict[type, None] = {}
# Any model may run these, so they are guarded as a part of its state. A new one thereby makes it compile again.
_registered_functions: list[Callable[..., Any]] = []


@dataclasses.dataclass(frozen=True)
class Conventions:
    """What a saved model must know of its library's ways, as it will run without the library."""

    # Of an image's dict: the sizes that may be left out, each with the key and the axis that then give it.
    optional_sizes: Mapping[str, tuple[str, int]] = dataclasses.field(default_factory=dict)
    ignored_keys: tuple[str, ...] = ()
    # The names by which programs know the outputs.
    output_names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    properties: Mapping[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Driving:
    """How a model's methods, such as `predict`, use its network."""

    calls_a_method: bool = False  # Calling the model is such a method too.
    # These only trace or measure the network, which has to be PyTorch's for that.
    eager_methods: tuple[str, ...] = ()
    eager_functions: tuple[tuple[object, str], ...] = ()


@dataclasses.dataclass(frozen=True)
class LossApart:
    """A call that is the same as `loss(model(images))`."""

    images: torch.Tensor
    loss: Callable[[Any], Any]
    spelling: str  # How a user would write that.


class Batching(NamedTuple):
    """Code that in eval mode gives each image of a list what it would give it alone, so long as the layers do.

    Only the padding may differ, and the adapter has to take that size from `_capture.padding.batch_sides`.
    """

    models: tuple[type[torch.nn.Module], ...] = ()
    entries: tuple[str, ...] = ()  # Their methods that take the list, and give a list of results.
    stages: tuple[type, ...] = ()  # The modules in them that are given more than tensors. Any other is a layer.
    modules: tuple[str, ...] = ()  # The Python modules that hold the code of all these.
    settings: tuple[str, ...] = ()  # Packages whose objects only hold a model's settings.


def register_adapter(
    replacements: Mapping[tuple[object, str], Callable[..., Any]] | None = None, *, models: Iterable[type] = ()
) -> None:
    """Replaces functions that cannot be compiled as they are written. The registration lasts as long as the process.

    Args:
        replacements: Maps `(owner, name)` to the function that is compiled in place of `owner.name`. The owner is the
            class that defines the method, or a Python module. A replacement takes the same arguments, and must give
            the same results. Eager calls never see it. It wins over a built-in or an earlier replacement.
        models: `nn.Module` classes that `torch.compile(backend="boxwright")` is to pass on whole, untraced by Dynamo.
            Their subclasses count too. Register them before calling `torch.compile`.
    """
    replacements, models = dict(replacements or {}), list(models)
    for place, replacement in replacements.items():
        _check_replacement(place, replacement)
    for model in models:
        if not isinstance(model, type) or not issubclass(model, torch.nn.Module):
            raise TypeError(f"boxwright: register_adapter: models: expected subclasses of nn.Module, got {model!r}")
    with CAPTURE_LOCK:
        for (owner, name), replacement in replacements.items():
            _registered_patches[id(owner), name] = Patch(owner, name, functools.partial(_call_users, replacement))
        _replacements.update(replacements)
        _registered_models.update(dict.fromkeys(models))
        _registered_functions[:] = _replacements.values()


def registered_replacements() -> dict[tuple[object, str], Callable[..., Any]]:
    """As they were given, for another process to register."""
    return dict(_replacements)


def _check_replacement(place: Any, replacement: object) -> None:
    prefix = "boxwright: register_adapter: replacements:"
    is_pair = isinstance(place, tuple) and len(place) == 2
    if not is_pair or not isinstance(place[0], (type, types.ModuleType)) or not isinstance(place[1], str):
        raise TypeError(f"{prefix} expected keys of the form (class or module, name), got {place!r}")
    owner, name = place
    current = vars(owner).get(name)
    if not callable(current) or isinstance(current, (type, staticmethod)):
        raise ValueError(f"{prefix} {owner.__name__} does not itself define a plain function or method '{name}'")
    if not callable(replacement):
        raise TypeError(f"{prefix} expected a function for {owner.__name__}.{name}, got {replacement!r}")


def _call_users(replacement: Callable[..., Any], _original: object, /, *args: Any, **kwargs: Any) -> Any:
    return replacement(*args, **kwargs)


def _loaded() -> list[types.ModuleType]:
    """The adapters of the libraries that are loaded. A model that uses one has imported it already."""
    return [importlib.import_module(f"{__name__}.{name}") for name in LIBRARIES if sys.modules.get(name) is not None]


def _patches() -> list[Patch | Redirection]:
    libraries = {adapter.__name__.rpartition(".")[2]: adapter.patches() for adapter in _loaded()}
    ours = [patch for name, patches in libraries.items() for patch in patches if not is_overridden(patch, name)]
    return [*ours, *_registered_patches.values()]


ADAPTERS = Adapters(_patches, _registered_functions)


def whole_models() -> list[type]:
    return [*(model for adapter in _loaded() for model in adapter.models()), *_registered_models]


def batching() -> Batching:
    """Of all the loaded libraries together."""
    found = [adapter.BATCHING for adapter in _loaded() if hasattr(adapter, "BATCHING")]
    return Batching(*(sum(fields, ()) for fields in zip(*found, strict=True)))


def subclasses_of(base: type) -> Iterator[type]:
    """Direct or not."""
    kinds: list[type] = type.__subclasses__(base)
    for kind in kinds:
        yield kind
        yield from subclasses_of(kind)


def size_keys() -> list[str]:
    return [key for adapter in _loaded() for key in getattr(adapter, "SIZE_KEYS", ())]


def label_keys() -> list[str]:
    return [key for adapter in _loaded() for key in getattr(adapter, "LABEL_KEYS", ())]


def conventions_of(model: object) -> Conventions:
    adapters = _loaded() if isinstance(model, tuple(whole_models())) else []
    found = (adapter.conventions(model) for adapter in adapters if hasattr(adapter, "conventions"))
    return next(filter(None, found), Conventions())


def driving_of(model: object) -> Driving:
    return next(filter(None, (each.driving(model) for each in _loaded() if hasattr(each, "driving"))), Driving())


def loss_apart(model: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> LossApart | None:
    adapters = _loaded() if len(args) == 1 and type(args[0]) is dict and not kwargs else []
    return next(
        filter(None, (each.loss_apart(model, args[0]) for each in adapters if hasattr(each, "loss_apart"))), None
    )


def without_library_class(value: Any) -> Any:
    """What of an object is worth keeping, if its class only wraps that."""
    for adapter in _loaded():
        value = adapter.unwrapped(value) if hasattr(adapter, "unwrapped") else value
    return value
