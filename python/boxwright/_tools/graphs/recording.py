"""Calls a model through an engine of its own, and hands over each graph that it compiles."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from boxwright import _native
from boxwright._capture.results import Captured
from boxwright._compile import original_of
from boxwright._engine.arguments import check_call
from boxwright._engine.engine import Engine
from boxwright._errors import FallbackWarning, RecompileWarning, UnsupportedError
from boxwright._guards.reachable import Reachable
from boxwright._settings import Settings
from boxwright._tools.graphs.bound_graph import BoundGraph, parsed
from boxwright._torch import generators
from boxwright._torch.tensors import is_strided
from boxwright._torch.trees import flatten


class Example(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def examples_of(tool: str, model: object, calls: Sequence[Any], kwargs: Mapping[str, Any] | None) -> list[Example]:
    for args in calls:
        check_call(tool, model, args, kwargs)
    return [Example(args, dict(kwargs or {})) for args in calls]


def threads_of(model: object) -> int:
    engine = getattr(model, "_boxwright_engine", None)
    return int((engine and engine.settings.threads) or torch.get_num_threads())


class Recorder:
    def __init__(self, model: Callable[..., Any], watch: Callable[[BoundGraph, bool], None], threads: int) -> None:
        """`watch` gets each graph before it is compiled, and whether it only answers a question during a capture."""
        self.engine = Engine(original_of(model), Settings(strict=False, autotune=False, threads=threads))
        self.engine.runtime.watcher = functools.partial(_hand_over, watch)
        self.warnings: list[str] = []

    def call(self, example: Example) -> None:
        """Gradients are recorded only in train mode, or for an argument that requires one."""
        target = self.engine.target
        given = _tensors_in(example)
        learns = (isinstance(target, nn.Module) and target.training) or any(each.requires_grad for each in given)
        with (
            _left_as_found([*given, *Reachable(target).tensors]),
            torch.set_grad_enabled(torch.is_grad_enabled() and learns),
            warnings.catch_warnings(record=True) as caught,
        ):
            for category in (FallbackWarning, RecompileWarning):
                warnings.simplefilter("always", category)
            self.engine(*example)
        self.warnings += [str(each.message) for each in caught if each.category is FallbackWarning]


def _hand_over(
    watch: Callable[[BoundGraph, bool], None],
    graph: _native.Graph,
    inputs: list[Tensor],
    parameters: list[Tensor],
    captured: Captured | None,
) -> None:
    inputs = [each.detach().to("cpu", copy=True) for each in inputs]
    parameters = [each.detach().cpu() for each in parameters]
    if captured is None:
        return watch(parsed(str(graph), inputs, parameters), True)  # The importer only lends this graph.
    wanted = captured.sources_with_gradients()
    written = [len(inputs) + place for kind, place in captured.written if kind == "parameter"]
    return watch(BoundGraph(graph, inputs, parameters, wanted, written, gpu=captured.gpu), False)


def _tensors_in(example: Example) -> list[Tensor]:
    try:
        return flatten(tuple(example))[0]
    except UnsupportedError:  # The engine will report it.
        return []


@contextlib.contextmanager
def _left_as_found(tensors: list[Tensor]) -> Iterator[None]:
    """Undoes what a call does to its arguments, to running statistics and to the random generator."""
    held = [each for each in tensors if is_strided(each) and not each.requires_grad]
    # Batch norm's own kernel does not count its writes, so versions would not tell.
    copies = [(each, each.clone()) for each in held if not isinstance(each, nn.Parameter) and not each.is_meta]
    try:
        with generators.undone():
            yield
    finally:
        for tensor, copy in copies:
            if tensor.shape == copy.shape and not torch.allclose(tensor, copy, rtol=0, atol=0, equal_nan=True):
                with torch.inference_mode(tensor.is_inference()):
                    tensor.detach().copy_(copy)
