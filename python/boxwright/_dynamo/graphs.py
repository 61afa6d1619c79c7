"""Compiles a graph that Dynamo hands over: as one program if it can be, and otherwise around what cannot be."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from boxwright._capture.session import current_session
from boxwright._dynamo import modes, single_node
from boxwright._dynamo.layouts import in_layout, layouts_of
from boxwright._dynamo.nodes import attribute_of, run_node
from boxwright._engine.engine import Engine
from boxwright._engine.outcomes import NoProgram
from boxwright._errors import InputError
from boxwright._settings import Settings
from boxwright._torch.tensors import is_compiled_on


class CompiledGraph:
    def __init__(self, module: GraphModule, example_inputs: Sequence[Any], settings: Settings) -> None:
        self._module = module  # A node's graph does not keep it alive.
        nodes = list(module.graph.nodes)
        self._placeholders = [node for node in nodes if node.op == "placeholder"]
        self._output = nodes[-1]
        self.weights = {
            node for node, value in zip(self._placeholders, example_inputs, strict=True) if _is_weight(node, value)
        }
        self.floats = set(filter(_is_wrapped_float, self._placeholders))
        self.whole = Engine(module, settings)  # Holds what the pieces share.
        body = [node for node in nodes[:-1] if node.op not in ("placeholder", "get_attr")]
        # The graph may end with other settings than it began with, which is a side effect that no program has.
        self._last_settings = {node.target: node for node in body if modes.is_setting(node)}.values()
        self._steps: list[_Piece | Node] = [_Piece(self, body)] if body else []
        self._lock = threading.Lock()

    def __call__(self, *args: Any) -> Any:
        values = dict(zip(self._placeholders, args, strict=True))
        pending = self._steps[::-1]
        while pending:
            step = pending.pop()
            if isinstance(step, Node):
                values[step] = run_node(step, _WithAttributes(values))
            elif (obstacle := step.run(values)) is not None:
                pending += self._replace(step, obstacle)[::-1]
        for node in self._last_settings:
            run_node(node, values)
        return map_arg(self._output.args[0], _WithAttributes(values).__getitem__)

    def _replace(self, piece: _Piece, obstacle: Node) -> list[_Piece | Node]:
        """Cuts `piece` at `obstacle`, and at each change of mode, which must last from one piece to the next."""
        with self._lock:
            if not piece.successors:
                run: list[Node] = []
                for node in piece.nodes:
                    if node is obstacle or modes.is_change(node) or _unpacks(node, obstacle):
                        piece.successors += [_Piece(self, run), node] if run else [node]
                        run = []
                    else:
                        run.append(node)
                piece.successors += [_Piece(self, run)] if run else []
                self._steps = [new for step in self._steps for new in (piece.successors if step is piece else [step])]
            return piece.successors


def _unpacks(node: Node, results: Node) -> bool:
    return node.target is operator.getitem and node.args[0] is results and not isinstance(_example(results), Tensor)


def _example(node: Node) -> Any:
    return node.meta.get("example_value")


def _is_weight(node: Node, value: object) -> bool:
    """A module's tensor, of a fixed shape. Dynamo guards on its type, so the engine need not."""
    example = _example(node)
    of_module = isinstance(value, torch.nn.Parameter) or "_dynamo_static_input_type" in node.meta.get("tensor_dict", {})
    return of_module and isinstance(example, Tensor) and all(isinstance(size, int) for size in example.shape)


def _is_wrapped_float(node: Node) -> bool:
    """Dynamo passes a float that may vary as a tensor. Most never do, such as a norm's epsilon, and fold."""
    example = _example(node)
    is_scalar = isinstance(example, Tensor) and example.is_cpu and (example.dtype, example.dim()) == (torch.float64, 0)
    return is_scalar and all(user.op == "call_method" and user.target == "item" for user in node.users)


class _WithAttributes(dict[Node, Any]):
    """The values so far, and the graph's own attributes."""

    def __init__(self, values: dict[Node, Any]) -> None:
        self._values = values

    def __missing__(self, node: Node) -> Any:
        return attribute_of(node) if node.op == "get_attr" else self._values[node]


class _Piece(Engine):
    """Consecutive nodes, as one program."""

    def __init__(self, graph: CompiledGraph, nodes: list[Node]) -> None:
        self.nodes = nodes
        self.successors: list[_Piece | Node] = []  # What it was cut into.
        inside = set(nodes)
        sources = {source: None for node in nodes for source in node.all_input_nodes if source not in inside}
        given = [node for node in sources if node.op != "get_attr"]
        self._floats = graph.floats
        self._weights = [node for node in given if node in graph.weights and node not in graph.floats]
        self._sizes = _sizes_among([node for node in given if node not in graph.weights])
        others = {*self._weights, *self._sizes}
        self._arguments = [node for node in given if node not in others]
        self._results = [node for node in nodes if not inside.issuperset(node.users)]
        self._layouts = layouts_of(list(map(_example, self._results)), list(map(_example, given)))
        self._traced = threading.local()  # The node that this thread's last capture stopped at.
        # The engine watches what these can reach.
        held = [attribute_of(node) for node in sources if node.op == "get_attr"]
        held += [attribute_of(node) for node in nodes if node.op == "call_module"]
        held += filter(None, map(single_node.forward_of, nodes))
        # Such as the sizes of a tensor that stayed in an earlier graph, where DistributedDataParallel cuts one.
        self._symbols = [node for node in self._arguments if isinstance(_example(node), torch.SymInt)]
        self._arguments = [node for node in self._arguments if node not in self._symbols]
        varying = [node.name for node in self._symbols]
        super().__init__(functools.partial(self._interpret, held), graph.whole.settings, graph.whole, varying)

    def run(self, values: dict[Node, Any]) -> Node | None:
        """Adds its results to `values`, or else gives the node that it must be cut at."""
        args = tuple(values[node].item() if node in self._floats else values[node] for node in self._arguments)
        self._traced.node = None
        results = self(
            args, {node.name: values[node] for node in self._symbols}, [values[node] for node in self._weights]
        )
        if isinstance(results, Node):
            return results
        values.update(zip(self._results, results, strict=True))
        return None

    def _interpret(self, _held: list[Any], /, *args: Any, **symbols: Any) -> list[Any]:
        values: dict[Node, Any] = dict(zip([*self._weights, *self._arguments], args, strict=True))
        values.update((node, symbols[node.name]) for node in self._symbols)
        for node in self._floats.intersection(values):
            values[node] = torch.full((), values[node], dtype=torch.float64)
        for node, (tensor, axis) in self._sizes.items():
            values[node] = values[tensor].shape[axis]
        capturing, known = current_session() is not None, _WithAttributes(values)
        with modes.restored_on_error(values):
            for node in self.nodes:
                if capturing:
                    self._traced.node = node
                values[node] = run_node(node, known)
        if not capturing:
            return [values[node] for node in self._results]
        self._traced.node = None
        return [in_layout(values[node], layout) for node, layout in zip(self._results, self._layouts, strict=True)]

    def _run_in_pytorch(self, no_program: NoProgram, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        node, error = self._traced.node, no_program.obstacle.error
        elsewhere = any(isinstance(arg, Tensor) and not is_compiled_on(arg) for arg in args)
        if self.settings.strict or node is None or elsewhere or isinstance(error, InputError):
            return super()._run_in_pytorch(no_program, args, kwargs)
        self.reports.add(error, "That op runs in PyTorch, and the rest is compiled")
        return node


def _sizes_among(nodes: list[Node]) -> dict[Node, tuple[Node, int]]:
    """Those that are a size of one of the others, with that tensor and its axis."""
    places = {
        str(size): (node, axis)
        for node in nodes
        if isinstance(_example(node), Tensor)
        for axis, size in enumerate(_example(node).shape)
        if isinstance(size, torch.SymInt)
    }
    symbols = {node: str(_example(node)) for node in nodes if isinstance(_example(node), torch.SymInt)}
    return {node: places[text] for node, text in symbols.items() if text in places}
