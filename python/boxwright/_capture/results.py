"""Ends a capture: which values the program must output, and how the call's result is made from them."""

from __future__ import annotations

import collections
import dataclasses
import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from boxwright import _native
from boxwright._capture import views
from boxwright._capture.cache_fills import Caches
from boxwright._capture.devices import CPU
from boxwright._capture.session import Session, Traced
from boxwright._capture.tensor_objects import Assumption, TypeAndAttributes, attributes_of
from boxwright._errors import UnsupportedError
from boxwright._torch.symbols import to_native
from boxwright._torch.trees import flatten
from boxwright._values.size_text import has_placeholder
from boxwright._values.trees import Outline, constants_in


class Leaf(NamedTuple):
    """Where a tensor or number comes from. A number is an output of one element."""

    source: Literal["output", "number", "input", "parameter", "view"]
    position: int


class Replay(NamedTuple):
    """Views to take after the program has run, and the type and attributes to give the last."""

    base: Leaf
    ops: Outline  # Of a list of `views.ViewOp`s, and a dict of attributes.
    leaves: list[Leaf]  # Of that outline.
    type_and_attributes: TypeAndAttributes | None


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
    assumptions: list[Assumption]
    attributes_read: list[str]  # Of inputs. Their values are part of the graph.
    caches: Caches | None = None  # The model's, whose values are the graph's last outputs.

    def sources_with_gradients(self) -> list[int]:
        """The numbers of the inputs and then parameters that want a gradient, and that some output gives one."""
        return places_of(functools.reduce(operator.or_, self.gradient_sources, 0) & self.wanted)


def places_of(bits: int) -> list[int]:
    return [place for place in range(bits.bit_length()) if bits >> place & 1]


def finish(
    session: Session, inputs: list[Traced], result: Any, keeps_strides: bool, cached: Sequence[Tensor] = ()
) -> Captured:
    values, outline = _flatten_result(result)
    session.check_histories(values)
    session.check_arrays()
    session.tensor_objects.check_arguments(inputs)
    outputs = _Outputs(session, inputs, _with_their_attributes(values), keeps_strides)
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
    outputs.tensors += cached
    sources += [0] * len(cached)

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
        assumptions=list(session.tensor_objects.assumptions.values()),
        attributes_read=[name for _, name in session.tensor_objects.values_read],
    )


def _flatten_result(result: Any) -> tuple[list[Any], Outline]:
    values, outline = flatten(result)
    # `str` makes the stand-in for a label refuse to be a result.
    if any(has_placeholder(str(constant)) for constant in constants_in(outline) if isinstance(constant, str)):
        raise UnsupportedError("the result holds text that was made from a size")
    return values, outline


def _with_their_attributes(values: list[Any], holders: tuple[int, ...] = ()) -> Iterator[Traced]:
    """The traced tensors among `values`, and those that they hold."""
    for value in values:
        if isinstance(value, Traced):
            if id(value) in holders:
                raise UnsupportedError("an argument or result contains itself")
            yield value
            yield from _with_their_attributes(flatten(attributes_of(value))[0], (*holders, id(value)))


def _form_of(value: Any) -> Form:
    dtype, sizes = (value.dtype, value.shape) if isinstance(value, Tensor) else (None, [value])
    texts = tuple(size if isinstance(size, int) else repr(size) for size in map(to_native, sizes))
    return Form(dtype, texts, value.device if isinstance(value, Tensor) else CPU)


class _Outputs:
    def __init__(self, session: Session, inputs: list[Traced], results: Iterable[Traced], keeps_strides: bool) -> None:
        self.tensors: list[Tensor] = []
        self.replays: list[Replay] = []
        self._session = session
        self._places = {id(tensor): Leaf("input", index) for index, tensor in enumerate(inputs)}
        self._bases: dict[int, Leaf] = {}
        self._kept: list[object] = []  # Keeps the ids above from being reused.
        self._chains = self._views_to_replay({id(tensor): tensor for tensor in results}, keeps_strides)

    def add(self, source: Literal["output", "number"], tensor: Tensor) -> Leaf:
        self.tensors.append(tensor)
        return Leaf(source, len(self.tensors) - 1)

    def leaf_for(self, value: Any) -> Leaf:
        if id(value) not in self._places:
            self._kept.append(value)
            self._places[id(value)] = self._new_leaf(value)
        return self._places[id(value)]

    def _views_to_replay(self, results: dict[int, Traced], keeps_strides: bool) -> dict[int, list[views.View]]:
        """A view of memory that nothing else can reach is computed by the program, like any other result."""
        chains = {key: views.chain_of(tensor, self._session.importer) for key, tensor in results.items()}
        roots = {key: chain[-1].source if chain else results[key] for key, chain in chains.items()}
        sharers = collections.Counter(map(id, roots.values()))
        for key, root in roots.items():
            if sharers[id(root)] == 1 and id(root) not in self._places and isinstance(root, Traced):
                chains[key] = views.last_permutations(chains[key]) if keeps_strides else []
        return chains

    def _base_for(self, tensor: Tensor) -> Leaf:
        """Before it has its type and attributes, which may hold views of it."""
        if not isinstance(tensor, Traced) or tensor._argument is not None:
            return self.leaf_for(tensor)
        if id(tensor) not in self._bases:
            self._bases[id(tensor)] = self.add("output", tensor)
        return self._bases[id(tensor)]

    def _traced_leaf(self, tensor: Traced) -> Leaf:
        chain, attributes = self._chains[id(tensor)], attributes_of(tensor)
        is_plain = tensor._eager_type is Tensor and not attributes
        base = self._base_for(chain[-1].source if chain else tensor)
        if is_plain and not chain:
            return base
        values, ops = _flatten_result(([view.op for view in reversed(chain)], attributes))
        type_and_attributes = None if is_plain else TypeAndAttributes(tensor._eager_type, tensor._passed_on)
        self.replays.append(Replay(base, ops, list(map(self.leaf_for, values)), type_and_attributes))
        return Leaf("view", len(self.replays) - 1)

    def _new_leaf(self, value: Any) -> Leaf:
        if isinstance(value, Traced):
            return self._traced_leaf(value)
        if isinstance(value, Tensor):
            self._session.handle_of(value)
            return Leaf("parameter", [id(each) for each in self._session.parameters].index(id(value)))
        return self.add("number", torch.full((), value, dtype=torch.float64 if type(value) is torch.SymFloat else None))
