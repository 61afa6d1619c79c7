"""Ends a capture: which values the program must output, and how the call's result is made from them."""

from __future__ import annotations

import collections
import dataclasses
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from boxwright import _native
from boxwright._capture import views
from boxwright._capture.devices import CPU
from boxwright._capture.session import Session, Traced
from boxwright._capture.symbols import TEXT_MARK, to_native
from boxwright._errors import UnsupportedError
from boxwright._structure import Outline, constants_in, flatten


class Leaf(NamedTuple):
    """Where a tensor or number comes from. A number is an output of one element."""

    source: Literal["output", "number", "input", "parameter", "view"]
    position: int


class Replay(NamedTuple):
    """Views to take after the program has run."""

    base: Leaf
    steps: Outline  # Of a list of `views.Step`s.
    numbers: list[Leaf]  # The leaves of that outline.


class Form(NamedTuple):
    """A tensor's dtype and sizes, or a number. Within one capture, equal expressions have equal text."""

    dtype: torch.dtype | None
    sizes: tuple[int | str, ...]
    device: torch.device = CPU


@dataclasses.dataclass
class Captured:
    graph: _native.Graph
    parameters: list[Tensor]
    gpu: torch.device | None  # The one that it runs on.
    moved: list[int]  # The outputs that are then moved to the CPU.
    outline: Outline
    # Those of the result, and then the new contents of each tensor in `written`.
    leaves: list[Leaf]
    gradient_sources: list[int]  # For each output of the graph, a bit for each input and then each parameter.
    wanted: int  # The bits of those that want a gradient in this call.
    written: list[Leaf]  # The inputs and parameters that are changed in place.
    replays: list[Replay]
    input_forms: list[Form]
    result_forms: list[Form]
    reads_grad_mode: bool
    reads_requires_grad: bool


def finish(session: Session, inputs: list[Traced], result: Any, keeps_aliases: bool) -> Captured:
    values, outline = flatten(result)
    if any(isinstance(constant, str) and TEXT_MARK in constant for constant in constants_in(outline)):
        raise UnsupportedError("the result holds text that was made from a size")

    session.check_histories(values)
    outputs = _Outputs(session, inputs)
    if keeps_aliases:
        outputs.share_memory_among([value for value in values if isinstance(value, Tensor)])
    leaves = list(map(outputs.leaf_for, values))
    sources = [session.sources_of(tensor) if tensor.is_floating_point() else 0 for tensor in outputs.tensors]

    importer, written = session.importer, []
    for tensor in (*inputs, *session.parameters):
        handle = session.handle_of(tensor)
        if isinstance(tensor, Traced):
            importer.finish([handle])  # Refuses an input that may or may not have been written.
        if importer.was_written(handle):
            written.append(outputs.leaf_for(tensor))
            leaves.append(outputs.add("output", tensor))
            sources.append(session.sources_of(tensor) if importer.storage_of(handle) in session.recorded_writes else 0)

    return Captured(
        graph=importer.finish([session.handle_of(tensor) for tensor in outputs.tensors]),
        parameters=session.parameters,
        gpu=session.gpu,
        moved=[place for place, tensor in enumerate(outputs.tensors) if session.gpu and tensor.is_cpu],
        outline=outline,
        leaves=leaves,
        gradient_sources=sources,
        wanted=session.wanted,
        written=written,
        replays=outputs.replays,
        input_forms=list(map(_form_of, inputs)),
        result_forms=list(map(_form_of, values)),
        reads_grad_mode=session.reads_grad_mode,
        reads_requires_grad=session.reads_requires_grad,
    )


def _form_of(value: Any) -> Form:
    dtype, sizes = (value.dtype, value.shape) if isinstance(value, Tensor) else (None, [value])
    texts = tuple(size if isinstance(size, int) else repr(size) for size in map(to_native, sizes))
    return Form(dtype, texts, value.device if isinstance(value, Tensor) else CPU)


class _Outputs:
    def __init__(self, session: Session, inputs: list[Traced]) -> None:
        self.tensors: list[Tensor] = []
        self.replays: list[Replay] = []
        self._session = session
        self._places = {id(tensor): Leaf("input", index) for index, tensor in enumerate(inputs)}
        self._kept: list[object] = []  # Keeps the ids above from being reused.

    def add(self, source: Literal["output", "number"], tensor: Tensor) -> Leaf:
        self.tensors.append(tensor)
        return Leaf(source, len(self.tensors) - 1)

    def leaf_for(self, value: Any) -> Leaf:
        if id(value) not in self._places:
            self._kept.append(value)
            self._places[id(value)] = self._new_leaf(value)
        return self._places[id(value)]

    def share_memory_among(self, results: list[Tensor]) -> None:
        distinct = {id(tensor): tensor for tensor in results}.values()
        sharers = collections.Counter(id(views.root_of(tensor)) for tensor in distinct)
        given = set(self._places)
        for tensor in distinct:
            root, chain = views.root_of(tensor), views.chain_of(tensor)
            if sharers[id(root)] == 1 and id(root) not in given and isinstance(root, Traced):
                chain = views.last_permutations(chain)
            if chain:
                numbers, steps = flatten([view.step for view in reversed(chain)])
                self.replays.append(Replay(self.leaf_for(chain[-1].source), steps, list(map(self.leaf_for, numbers))))
                self._places[id(tensor)] = Leaf("view", len(self.replays) - 1)

    def _new_leaf(self, value: Any) -> Leaf:
        if isinstance(value, Traced):
            return self.add("output", value)
        if isinstance(value, Tensor):
            self._session.handle_of(value)
            return Leaf("parameter", [id(each) for each in self._session.parameters].index(id(value)))
        return self.add("number", torch.full((), value, dtype=torch.float64 if type(value) is torch.SymFloat else None))
