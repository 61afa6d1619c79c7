"""The `torch.compile` backend. PyTorch imports this, by its entry point, when the backend is first named."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from boxwright._dynamo import routing, whole_models
from boxwright._dynamo.class_offsets import restore_batched_nms
from boxwright._dynamo.graphs import CompiledGraph
from boxwright._settings import backend_settings_from


class _Backend(routing.Backend):
    __name__ = "boxwright"

    def __call__(
        self,
        graph: torch.fx.GraphModule,
        example_inputs: Sequence[Any],
        *,
        mode: str | None = None,
        options: Mapping[str, Any] | None = None,
        name: str | None = None,  # torch.compile's label for the region.
    ) -> Callable[..., Any]:
        whole_models.wrap_known_classes()  # Their library may have been imported since torch.compile was called.
        restore_batched_nms(graph.graph)
        return CompiledGraph(graph, example_inputs, backend_settings_from(mode, options))

    def _dynamo_backend_init(self) -> None:
        """PyTorch calls this in each `torch.compile`, when the model's library is sure to be loaded."""
        whole_models.wrap_known_classes()

    def reset(self) -> None:
        """For `torch.compiler.reset()`."""
        whole_models.forget_programs()

    def __reduce__(self) -> str:
        return "backend"


backend = _Backend()
routing.provide_init_hook()
whole_models.wrap_known_classes()
