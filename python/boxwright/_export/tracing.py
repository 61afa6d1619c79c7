"""Captures a model for saving: a detector for one image, and anything else for the call as it is."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from boxwright import _native
from boxwright._adapters import Conventions, whole_models
from boxwright._capture.call import Call
from boxwright._capture.obstacle import Obstacle
from boxwright._capture.results import Captured
from boxwright._engine.capturing import capture_alone
from boxwright._engine.varying_numbers import VaryingNumbers
from boxwright._errors import UnsupportedError
from boxwright._export.forms import Describer, Port, Slot, with_slots
from boxwright._saved.forms import Form
from boxwright._torch.trees import flatten
from boxwright._values.trees import rebuild


@dataclasses.dataclass(frozen=True)
class Argument:
    name: str
    position: int | None
    by_name: bool
    value: Any


@dataclasses.dataclass(frozen=True)
class Trace:
    captured: Captured
    example: dict[str, Any]  # The arguments that were captured, by name.
    inputs: list[Port]
    outputs: list[str]
    call: Form


def name_arguments(model: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[Argument]:
    """In the order of the model's parameters."""
    try:
        parameters = inspect.signature(model.forward if isinstance(model, torch.nn.Module) else model).parameters
    except (TypeError, ValueError):
        names = []
    else:
        names = [name for name, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    names += [f"args[{position}]" for position in range(len(names), len(args))]
    arguments = [Argument(names[position], position, False, value) for position, value in enumerate(args)]
    arguments += [Argument(name, names.index(name) if name in names else None, True, kwargs[name]) for name in kwargs]
    return sorted(arguments, key=lambda each: len(names) if each.position is None else each.position)


class Tracer:
    def __init__(
        self, model: Callable[..., Any], conventions: Conventions, optimistic: bool, follows_branches: bool
    ) -> None:
        self._model = model
        self._conventions = conventions
        self._optimistic = optimistic
        self._follows_branches = follows_branches

    def trace(self, arguments: list[Argument]) -> Trace | Obstacle:
        if (image := self._first_image(arguments)) is not None:
            alone = [dataclasses.replace(arguments[0], value=[image]), *arguments[1:]]
            is_known = isinstance(self._model, tuple(whole_models())) and isinstance(arguments[0].value, (list, tuple))
            # Only a capture can tell whether other code is a detector.
            call, captured = self._capture(alone)
            if isinstance(captured, Obstacle):
                if is_known:
                    return captured
            elif _is_one_detection_result(with_slots(captured.outline), is_known):
                return self._described(alone, call, captured, per_image=True)
        call, captured = self._capture(arguments)
        return (
            captured if isinstance(captured, Obstacle) else self._described(arguments, call, captured, per_image=False)
        )

    def _first_image(self, arguments: list[Argument]) -> Any:
        """If the first argument may be a batch, and no other could have an item for each of its images."""
        others_are_plain = all(
            each.value is None or isinstance(each.value, (int, float, str)) for each in arguments[1:]
        )
        batch = arguments[0].value if arguments and others_are_plain else None
        is_batch = isinstance(batch, (list, tuple)) or (isinstance(batch, Tensor) and batch.dim() == 4)
        image = next(iter(batch), None) if is_batch else None  # type: ignore[arg-type]
        if not isinstance(image, dict):
            return image if isinstance(image, Tensor) and image.dim() == 3 else None
        image = {key: value for key, value in image.items() if key not in self._conventions.ignored_keys}
        for key, (source, axis) in self._conventions.optional_sizes.items():
            if isinstance(image.get(source), Tensor) and image[source].dim() == 3:
                image[key] = int(image.get(key, image[source].shape[axis]))
        return image

    def _capture(self, arguments: list[Argument]) -> tuple[Call, Captured | Obstacle]:
        model = self._model

        def with_results_of_its_own(*args: Any, **kwargs: Any) -> Any:
            """Even a result that is an argument or a weight is then an output of the graph."""
            leaves, outline = flatten(model(*args, **kwargs))
            copies = {id(leaf): torch.clone(leaf) for leaf in leaves if isinstance(leaf, Tensor)}
            return rebuild(outline, (copies.get(id(leaf), leaf) for leaf in leaves))

        args = tuple(each.value for each in arguments if not each.by_name)
        kwargs = {each.name: each.value for each in arguments if each.by_name}
        leaves, outline = flatten((args, kwargs))
        # A file's inputs are contiguous and separate, even if the example gives one tensor twice.
        leaves = [
            leaf.contiguous() if isinstance(leaf, Tensor) and leaf.layout == torch.strided else leaf for leaf in leaves
        ]
        apart = [
            copy.copy(leaf) if any(leaf is each for each in leaves[:at]) else leaf for at, leaf in enumerate(leaves)
        ]
        call = VaryingNumbers(learns=False).lifted(Call(apart, outline), self._conventions.optional_sizes)
        with torch.no_grad():
            captured = capture_alone(with_results_of_its_own, model, call, self._optimistic, self._follows_branches)
        cause = None if isinstance(captured, Obstacle) else _why_not_saved(captured)
        return call, Obstacle(UnsupportedError(cause)) if cause else captured

    def _described(self, arguments: list[Argument], call: Call, captured: Captured, per_image: bool) -> Trace:
        args, kwargs = with_slots(call.outline)
        inputs, forms = Describer(), []
        for each in arguments:
            value = kwargs[each.name] if each.by_name else args[each.position]
            is_image = per_image and each is arguments[0]
            form = self._image_form(inputs, value[0]) if is_image else inputs.form_of(value, each.name)
            forms.append({"name": each.name, "position": each.position, "form": form})

        slots = (Slot(position, "number" if source == "number" else "tensor") for source, position in captured.leaves)
        result, outputs = with_slots(captured.outline, slots), Describer(simplifies=True)
        result_form = outputs.form_of(result[0] if per_image else result, "")
        return Trace(
            captured,
            {each.name: each.value for each in arguments},
            inputs.ports(),
            [self._conventions.output_names.get(port.name, port.name) for port in outputs.ports()],
            {"arguments": forms, "result": result_form, "per_image": per_image},
        )

    def _image_form(self, inputs: Describer, image: Any) -> Form:
        if not isinstance(image, dict):
            return inputs.form_of(image, "image")
        form = inputs.form_of(image, "")
        for key, item in zip(form["keys"], form["items"], strict=True):
            if key in self._conventions.optional_sizes:
                item["default"] = self._conventions.optional_sizes[key]
        return form | {"ignored": self._conventions.ignored_keys}


def _why_not_saved(captured: Captured) -> str | None:
    if captured.written:
        return "the call changes an argument, parameter or buffer in place, which a saved model cannot"
    if names := captured.attributes_read:
        return f"the call reads the attribute '{names[0]}' of a tensor, which a saved model is not given"
    if _draws(captured.graph):
        return "the call draws random numbers, which a saved model cannot"
    return None


def _draws(graph: _native.Graph) -> bool:
    nodes = graph.nodes()
    regions = (each for node in nodes for each in node[2].values() if isinstance(each, _native.Graph))
    return any(op == "draw" for op, *_ in nodes) or any(map(_draws, regions))


def _is_one_detection_result(result: Any, from_known_detector: bool) -> bool:
    if not isinstance(result, list) or len(result) != 1 or not isinstance(result[0], dict):
        return False
    return from_known_detector or "boxes" in result[0] or "instances" in result[0]
