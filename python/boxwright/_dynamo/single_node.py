"""A known detector as one node of a Dynamo graph, for `fullgraph=True` on code that calls the detector.

Dynamo learns the structure and the shapes of the result from a capture of our own. When the backend later traces the
graph, the node just calls the detector's `forward`, so the detector and the code around it become one program.

Dynamo traces `trace` and the functions that it calls, which keep to the Python that it understands.
"""

from __future__ import annotations

import collections
import ctypes
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._dynamo.comptime import ComptimeContext, comptime
from torch._guards import detect_fake_mode

from boxwright._capture.call import Call
from boxwright._capture.obstacle import Obstacle
from boxwright._capture.results import Form
from boxwright._engine.capturing import capture_alone
from boxwright._errors import UnsupportedError
from boxwright._locks import CAPTURE_LOCK
from boxwright._torch.symbols import require
from boxwright._torch.trees import flatten
from boxwright._values.trees import Carried, Constant, Container, Outline, rebuild

# An outline of nested tuples, which Dynamo treats as one constant: ("tensor",), ("size",), ("constant", value), or
# ("container", class, keys or None, items, names of attributes, attributes). In a result, the class is given by name.
Recipe = tuple[Any, ...]

_CHANGED = (
    "the model's result has changed its structure since Dynamo traced the code around it; "
    "call torch.compiler.reset(), or leave out fullgraph=True"
)


class _Plan(NamedTuple):
    forward: Callable[..., Any]
    arguments: Outline
    result: Outline
    input_forms: list[Form]
    result_forms: list[Form]


_plans: list[_Plan] = []
_examples = threading.local()


class _Classes:
    """Those of the results, as attributes. Dynamo must find a class somewhere that it can guard on."""


def forward_of(node: torch.fx.Node) -> Callable[..., Any] | None:
    """The detector that `node` calls, if it is one of these nodes."""
    return _plans[node.args[0]].forward if node.target is _detector else None  # type: ignore[index]


def trace(original: Callable[..., Any], model: torch.nn.Module, args: Any, kwargs: Any) -> Any:
    tensors: list[Tensor] = []
    recipe = _take_apart((args, kwargs), tensors)
    comptime(_note_examples)
    plan, result = _make_plan(original, id(model), recipe)  # `id` makes Dynamo guard on the model.
    return _put_together(result, list(_detector(plan, model.training, *tensors)))


def _take_apart(value: Any, tensors: list[Tensor]) -> Recipe:
    if isinstance(value, Tensor):
        tensors.append(value)
        return ("tensor",)
    if isinstance(value, int) and not isinstance(value, bool) and value >= 0:
        tensors.append(torch.empty(0, value, dtype=torch.bool))
        return ("size",)
    if isinstance(value, dict):
        items = tuple([_take_apart(item, tensors) for item in value.values()])
        return "container", type(value), tuple(value.keys()), items, (), ()
    if isinstance(value, (list, tuple)):
        return "container", type(value), None, tuple([_take_apart(item, tensors) for item in value]), (), ()
    return "constant", value


def _put_together(recipe: Recipe, tensors: list[Tensor]) -> Any:
    if recipe[0] == "constant":
        return recipe[1]
    if recipe[0] != "container":
        tensor = tensors.pop(0)
        return tensor if recipe[0] == "tensor" else tensor.shape[1]
    _, class_name, keys, item_recipes, names, attribute_recipes = recipe
    kind = getattr(_Classes, class_name)
    items = [_put_together(item, tensors) for item in item_recipes]
    attributes = [_put_together(item, tensors) for item in attribute_recipes]
    if issubclass(kind, dict):
        entries = dict(zip(keys, items, strict=True))
        return kind(entries) if kind in (dict, collections.OrderedDict) else kind(**entries)
    if issubclass(kind, (list, tuple)):
        return kind(*items) if hasattr(kind, "_fields") else kind(items)
    result = object.__new__(kind)
    for name, attribute in zip(names, attributes, strict=True):
        object.__setattr__(result, name, attribute)
    return result


def _outline_of(recipe: Recipe) -> Outline:
    if recipe[0] != "container":
        return Constant.of(recipe[1]) if recipe[0] == "constant" else Carried.SIZE if recipe[0] == "size" else None
    keys = None if recipe[2] is None else tuple(map(Constant.of, recipe[2]))
    return Container(recipe[1], keys, tuple(map(_outline_of, recipe[3])), ())


def _recipe_of(outline: Outline, forms: Iterator[Form]) -> Recipe:
    if isinstance(outline, Constant):
        return "constant", outline.value
    if not isinstance(outline, Container):
        return ("size",) if next(forms).dtype is None else ("tensor",)
    keys = None if outline.keys is None else tuple(key.value for key in outline.keys)
    items = tuple(_recipe_of(item, forms) for item in outline.items)
    attributes = {name: _recipe_of(item, forms) for name, item in outline.attributes}
    class_name = f"class_{id(outline.kind)}"
    setattr(_Classes, class_name, outline.kind)
    return "container", class_name, keys, items, tuple(attributes), tuple(attributes.values())


def _note_examples(context: ComptimeContext) -> None:
    """Makes up tensors like those in `trace`. To get the real ones, Dynamo would repeat the writes that led to them."""
    proxies: Any = context.get_local("tensors").as_proxy()
    fakes = [proxy.node.meta["example_value"] for proxy in proxies]
    _examples.tensors = [_example(list(map(_example_size, fake.shape)), fake.dtype).to(fake.device) for fake in fakes]


def _example(shape: list[int], dtype: torch.dtype) -> Tensor:
    """Floats rise along the last axis, which makes valid boxes."""
    ones = torch.ones(shape, dtype=dtype)
    return ones * torch.linspace(0.5, 1, shape[-1], dtype=dtype) if shape and dtype.is_floating_point else ones


def _example_size(size: Any) -> int:
    hint: int | None = size if isinstance(size, int) else size.node.hint
    return 1 if hint is None else hint


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _make_plan(original: Callable[..., Any], model_id: int, recipe: Recipe) -> tuple[int, Recipe]:
    """Older versions of Dynamo cannot pass a module to this, but hold on to this one."""
    forward = types.MethodType(original, ctypes.cast(model_id, ctypes.py_object).value)
    call = Call(vars(_examples).pop("tensors"), _outline_of(recipe))
    with CAPTURE_LOCK:
        captured = capture_alone(forward, forward, call, optimistic=True)
        if isinstance(captured, Obstacle) and captured.may_follow_from_optimism:
            captured = capture_alone(forward, forward, call, optimistic=False)
        if isinstance(captured, Obstacle):
            raise captured.error
        _plans.append(_Plan(forward, call.outline, captured.outline, captured.input_forms, captured.result_forms))
        return len(_plans) - 1, _recipe_of(captured.outline, iter(captured.result_forms))


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _detector(index: int, _training: bool, *tensors: Tensor) -> tuple[Tensor, ...]:
    """Passing the mode makes Dynamo guard on it, since the result of training has another structure."""
    plan = _plans[index]
    if mode := detect_fake_mode(tensors):
        return _fake_results(plan, tensors, mode.shape_env)
    args, kwargs = rebuild(plan.arguments, iter(tensors))
    leaves, outline = flatten(plan.forward(*args, **kwargs))
    values = _as_planned(outline, plan.result, iter(leaves))
    results = tuple(value if isinstance(value, Tensor) else torch.empty(0, value, dtype=torch.bool) for value in values)
    if not all(map(_fits, results, plan.result_forms)):
        raise UnsupportedError(_CHANGED)
    return results


def _as_planned(found: Outline, planned: Outline, leaves: Iterator[Any]) -> Iterator[Any]:
    """The value at each leaf of `planned`. What was a size then may be a plain number now."""
    if planned is None and not isinstance(found, Container):
        yield found.value if isinstance(found, Constant) else next(leaves)
    elif isinstance(found, Container) and isinstance(planned, Container) and _frame_of(found) == _frame_of(planned):
        for ours, theirs in zip(_parts_of(found), _parts_of(planned), strict=True):
            yield from _as_planned(ours, theirs, leaves)
    elif found != planned:
        raise UnsupportedError(_CHANGED)


def _frame_of(container: Container) -> object:
    return container.kind, container.keys, len(container.items), [name for name, _ in container.attributes]


def _parts_of(container: Container) -> list[Outline]:
    return [*container.items, *(item for _, item in container.attributes)]


def _fits(tensor: Tensor, form: Form) -> bool:
    dtype, sizes = _carrier_of(form)
    pairs = zip(sizes, tensor.shape, strict=False)
    return (dtype, len(sizes)) == (tensor.dtype, tensor.dim()) and all(isinstance(a, str) or a == b for a, b in pairs)


def _carrier_of(form: Form) -> tuple[torch.dtype, tuple[int | str, ...]]:
    return (torch.bool, (0, *form.sizes)) if form.dtype is None else (form.dtype, form.sizes)


def _fake_results(plan: _Plan, inputs: tuple[Tensor, ...], shapes: Any) -> tuple[Tensor, ...]:
    known: dict[int | str, Any] = {}
    for form, tensor in zip(plan.input_forms, inputs, strict=True):
        known.update(zip(form.sizes, tensor.shape, strict=True))

    def size_for(size: int | str) -> Any:
        if isinstance(size, str) and size not in known:
            known[size] = shapes.create_unbacked_symint()
            require(known[size] >= 0)
        return known[size] if isinstance(size, str) else size

    forms = [(*_carrier_of(form), form.device) for form in plan.result_forms]
    return tuple(torch.empty(list(map(size_for, sizes)), dtype=dtype, device=device) for dtype, sizes, device in forms)
