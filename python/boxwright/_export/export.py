"""`boxwright.export`."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from boxwright import _native
from boxwright._adapters import conventions_of
from boxwright._capture.obstacle import Obstacle
from boxwright._compile import original_of
from boxwright._engine.arguments import check_call, describe_arguments
from boxwright._errors import Error, InputError, ModelFileError, NotFollowedError, UnsupportedError
from boxwright._export.detectors import as_saved
from boxwright._export.tracing import Trace, Tracer, name_arguments
from boxwright._saved.loaded import load
from boxwright._saved.replacing import replacing
from boxwright._torch.memory import export as as_capsule
from boxwright._torch.modules import module_of
from boxwright._torch.trees import map_nested_tensors
from boxwright._version import __version__

_ADVICE = "To save the model only for inputs that go the example's way, pass assume_example=True (--assume-example)"


def export(
    model: Callable[..., Any],
    args: tuple[Any, ...],
    path: str | os.PathLike[str],
    class_names: Sequence[str] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    assume_example: bool = False,
    weights: Literal["float16"] | None = None,
) -> None:
    """Saves `model`, whole, as one file that `load`, the C API and `boxwright-run` can run.

    The file serves every size of input, and for a detector any number of images. It is loaded and run on the example
    before it takes the place of whatever is at `path`.

    Args:
        model: An `nn.Module` in eval mode, or a function. It may not write to its arguments or buffers.
        args: Example arguments, such as `([image],)`. Those that are not tensors are fixed in the file.
        path: The file to write, which by custom ends in `.bxw`.
        class_names: The name of each label, from label 0. By default, a `Detector`'s own.
        kwargs: Example arguments by name.
        assume_example: If a branch or a loop cannot be saved for every input, save the model for inputs that take the
            example's way through all of them. Other inputs are then an `InputError`.
        weights: `"float16"` stores the weights of convolutions and linear layers in that type, which about halves the
            file. The model still computes in its own type.

    Raises:
        UnsupportedError: Some of the model would have to run in PyTorch, or the file would refuse inputs that the
            model takes.
    """
    if weights not in (None, "float16"):
        raise ValueError(
            f'boxwright: export: weights: expected "float16" or None, got {weights!r}; boxwright.quantize makes int8'
        )
    export_with_properties(model, args, path, class_names, kwargs, {}, assume_example, weights == "float16")


def export_with_properties(
    model: Callable[..., Any],
    args: tuple[Any, ...],
    path: str | os.PathLike[str],
    class_names: Sequence[str] | None,
    kwargs: Mapping[str, Any] | None,
    properties: Mapping[str, str],
    assume_example: bool,
    in_float16: bool,
) -> None:
    check_call("export", model, args, kwargs)
    _check_class_names(class_names)
    model, args, kwargs, own_names, own_properties = as_saved(original_of(model), args, dict(kwargs or {}))
    class_names, properties = own_names if class_names is None else class_names, {**own_properties, **properties}
    arguments, conventions = name_arguments(model, args, kwargs), conventions_of(model)
    properties = {"producer": f"boxwright {__version__}", **conventions.properties, **properties}

    def attempt(draft: Path, optimistic: bool, follows_branches: bool) -> Obstacle | None:
        trace = Tracer(model, conventions, optimistic, follows_branches).trace(arguments)
        if not isinstance(trace, Obstacle):
            _write(draft, model, trace, list(class_names or ()), properties, in_float16)
            failure = _try_out(draft, trace)
            if not failure or optimistic or not follows_branches or attempt(draft, optimistic, follows_branches=False):
                return failure
            # The example is not at fault, and the draft now holds its way alone.
            return None if assume_example else _with_advice(failure.error)
        if not isinstance(trace.error, NotFollowedError):
            return trace
        return attempt(draft, optimistic, follows_branches=False) if assume_example else _with_advice(trace.error)

    try:
        with replacing(Path(os.fsdecode(path))) as draft:
            obstacle = attempt(draft, optimistic=True, follows_branches=True)
            if obstacle and obstacle.may_follow_from_optimism:
                obstacle = attempt(draft, optimistic=False, follows_branches=True)
            if obstacle:
                raise obstacle.error
    except Error as error:
        if getattr(module_of(model), "training", False):
            error._cause += "; the model is in training mode, so call model.eval() first"
        error._arguments = describe_arguments(model, args, kwargs)
        raise error.with_traceback(None) from error.__cause__


def _with_advice(error: Error) -> Obstacle:
    return Obstacle(UnsupportedError(f"{error._cause}. {_ADVICE}", error._origin))


def _check_class_names(names: Any) -> None:
    is_listing = isinstance(names, Sequence) and not isinstance(names, str)
    if names is not None and not (is_listing and all(isinstance(name, str) for name in names)):
        raise TypeError("boxwright: export: class_names: expected a list of strings, one for each label from 0")


def _try_out(draft: Path, trace: Trace) -> Obstacle | None:
    try:
        load(draft, threads=torch.get_num_threads())(**map_nested_tensors(Tensor.cpu, trace.example))
    except ModelFileError as error:
        return Obstacle(UnsupportedError(error._cause.rpartition("no valid model: ")[2]))
    except InputError as error:
        return Obstacle(error)
    return None


def _write(
    path: Path, model: object, trace: Trace, class_names: list[str], properties: Mapping[str, str], in_float16: bool
) -> None:
    parameters = trace.captured.parameters
    weights = list(zip(_names_of(parameters, model), (as_capsule(each.cpu()) for each in parameters), strict=True))
    graph, call = trace.captured.graph, json.dumps(trace.call)
    _native.write_model(
        os.fsencode(path), graph, weights, trace.inputs, trace.outputs, call, class_names, properties, in_float16
    )


def _names_of(tensors: list[Tensor], model: object) -> list[str]:
    """As in the state dict. A name there never begins with a dot, so the others' do."""
    module = module_of(model)
    named = [*module.named_parameters(), *module.named_buffers()] if module is not None else []
    names = {id(tensor): name for name, tensor in named}
    return [names.get(id(tensor), f".tensor{index}") for index, tensor in enumerate(tensors)]
