"""Builds the model that a command line names."""

from __future__ import annotations

import argparse
import ast
import dataclasses
import importlib
import inspect
import os
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from boxwright._adapters import conventions_of
from boxwright._cli import checkpoints, norm_epsilon, published_models
from boxwright._cli.usage_error import UsageError, library
from boxwright._detectors.base import Detector
from boxwright._torch.patching import Patch, patched

_EXAMPLE_SIZE = (480, 640)
_CLASSES_TRIED = 91


@dataclasses.dataclass(frozen=True)
class BuiltModel:
    model: Callable[..., Any]
    args: tuple[Any, ...]
    class_names: list[str] | None = None
    properties: dict[str, str] = dataclasses.field(default_factory=dict)


def build_model(options: argparse.Namespace) -> BuiltModel:
    """`options` are those of `declare_model`."""
    name, weights, settings = options.model, options.weights, dict(map(_setting, options.settings))
    if published_models.is_published(name):
        if weights:
            raise UsageError(f"--weights: {name} has its own")
        detector = published_models.build(name, settings)
        found = BuiltModel(detector, _example_for(detector), detector.class_names)
    elif name.endswith((".yaml", ".yml", ".py")):
        found = _from_detectron2(name, weights, settings)
    elif ":" in name:
        found = _from_function(name, weights, settings)
    else:
        found = _from_torchvision(options, settings)
    if options.norm_eps is not None:
        norm_epsilon.set_epsilon(found.model, options.norm_eps)
    return found


def _setting(assignment: str) -> tuple[str, Any]:
    key, equals, text = assignment.partition("=")
    if not key or not equals:
        raise UsageError(f"--set: expected KEY=VALUE, got '{assignment}'")
    try:
        return key, ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return key, text


def _example_for(model: object) -> tuple[Any, ...]:
    image = torch.rand(3, *_EXAMPLE_SIZE, generator=torch.Generator().manual_seed(0))
    if conventions_of(model).optional_sizes:
        return ([{"image": 255 * image}],)
    weight = next(model.parameters(), image) if isinstance(model, nn.Module) else image
    return ([image.to(weight.dtype) if weight.is_floating_point() else image],)


def _from_function(name: str, weights: str | None, settings: dict[str, Any]) -> BuiltModel:
    source, _, function_name = name.rpartition(":")
    sys.path.insert(0, os.path.abspath(os.path.dirname(source)))
    try:
        namespace = runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(source))
    except ModuleNotFoundError as error:
        raise UsageError(f"{name}: {error}") from None
    function = namespace.get(function_name)
    if not callable(function):
        raise UsageError(f"{source} has no function '{function_name}'")
    try:
        inspect.signature(function).bind(**settings)
    except TypeError as error:
        raise UsageError(f"{name}: {error}; --set gives its arguments") from None

    made = function(**settings)
    model, args = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    if not callable(model) or not isinstance(args, (tuple, type(None))):
        raise UsageError(f"{name}: expected a model, or a model and a tuple of arguments, got {type(made).__name__}")
    if weights and not isinstance(model, nn.Module):
        raise UsageError(f"--weights: {name} does not return an nn.Module")
    if isinstance(model, nn.Module):
        model.eval()
        if weights:
            checkpoints.load_state(model, checkpoints.read_state(weights), weights)
    class_names = model.class_names if isinstance(model, Detector) else None
    return BuiltModel(model, _example_for(model) if args is None else args, class_names)


def _from_torchvision(options: argparse.Namespace, settings: dict[str, Any]) -> BuiltModel:
    name, weights = options.model, options.weights
    models = library("torchvision", f"the model '{name}'").models
    if name not in (names := models.list_models(models.detection)):
        forms = "a checkpoint, a model's folder or hub name, a detectron2 config, module:function"
        raise UsageError(f"expected {forms}, or one of {', '.join(names)}; got '{name}'")
    published = models.get_model_weights(name).__members__
    if not weights and options.needs_weights:
        raise UsageError(f"{name} needs --weights: a checkpoint, or one of {', '.join(published)}")
    _check_builder_settings(name, settings, models)

    def build(**given: Any) -> Any:
        try:
            return models.get_model(name, **{"weights_backbone": None, **given, **settings}).eval()
        except (TypeError, ValueError, RuntimeError) as error:
            raise UsageError(f"{name}: {str(error)[:500]}") from None

    def outline_with(choice: Any) -> Any:
        """The model that published weights are put into, without them or any memory."""
        skipped = _answering(choice, "get_state_dict", None), _answering(nn.Module, "load_state_dict", None)
        with patched(*skipped), torch.device("meta"):
            return models.get_model(name, weights=choice)

    if not weights:
        model = build(weights=None)
        return BuiltModel(model, _example_for(model))
    if weights in published and not os.path.exists(weights):
        model = build(weights=published[weights])
        return BuiltModel(model, _example_for(model), published[weights].meta["categories"])

    state = checkpoints.read_state(weights)
    same_file = [each for each in published.values() if Path(each.url).name == Path(weights).name]
    if same_file:
        # With its own weights, a builder also sets what no state dict holds, such as the norms' epsilon.
        with patched(_answering(same_file[0], "get_state_dict", state)):
            model = build(weights=same_file[0])
        return BuiltModel(model, _example_for(model), same_file[0].meta["categories"])

    model = build(weights=None, num_classes=_CLASSES_TRIED)
    if "num_classes" not in settings and (count := _classes_in(state, model)) != _CLASSES_TRIED:
        model = build(weights=None, num_classes=count)
    checkpoints.load_state(model, state, weights)
    if options.norm_eps is None:
        norm_epsilon.check_epsilon(model, state, weights, map(outline_with, models.get_model_weights(name)))
    return BuiltModel(model, _example_for(model))


def _answering(owner: object, method: str, answer: object) -> Patch:
    return Patch(owner, method, lambda *_call, **_options: answer)


def _check_builder_settings(name: str, settings: dict[str, Any], models: Any) -> None:
    """A detector takes any keyword, and would pass over a misspelt one."""
    builder = models.get_model_builder(name)
    classes = [each for each in vars(sys.modules[builder.__module__]).values() if isinstance(each, type)]
    detectors = [each for each in classes if each.__module__.startswith(models.detection.__name__)]
    takers = [builder, *(each for each in detectors if "num_classes" in inspect.signature(each).parameters)]
    valid = {key for taker in takers for key in inspect.signature(taker).parameters}
    if unknown := [key for key in settings if key not in valid]:
        raise UsageError(f"--set: {name} has no argument '{unknown[0]}'")


def _classes_in(state: dict[str, Tensor], model: nn.Module) -> int:
    """A classifier has the same number of filters for each class."""
    for name, ours in model.state_dict().items():
        if name in state and ours.dim() and state[name].dim() and len(ours) % _CLASSES_TRIED == 0:
            return max(len(state[name]) * _CLASSES_TRIED // len(ours), 1)
    return _CLASSES_TRIED


def _from_detectron2(name: str, weights: str | None, settings: dict[str, Any]) -> BuiltModel:
    library("detectron2", f"the config {name}")
    from boxwright._cli import detectron2_configs

    model, class_names, properties = detectron2_configs.build(name, weights, settings)
    return BuiltModel(model, _example_for(model), class_names, properties)
