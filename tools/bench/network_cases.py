"""The cases of today's detectors: the bare network, and the way from square photos to boxes."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from boxwright._tools.bench import onnx_export, peers
from tools.bench import checks, pipelines
from tools.bench.cache import cached
from tools.bench.detector_case import DetectorCase, Reference
from tools.bench.networks import NETWORKS, Network, fold_norms
from tools.bench.peer_int8 import Recipe


class _NetworkCase(DetectorCase):
    """Every peer computes the bare network, so both cases share its files. `size` gives its side twice."""

    def network(self) -> Network:
        network = NETWORKS[self.model]
        side = self.size[0] if self.size else network.side
        return dataclasses.replace(network, side=side, detections=self.detections)

    def load_model(self) -> nn.Module:
        """At its fastest in PyTorch."""
        model: nn.Module = self._folded().to(memory_format=torch.channels_last)
        return model

    def onnx_inputs(self, first: int = 0) -> list[Tensor]:
        network = self.network()
        return [network.pixels(self.photos((network.side, network.side), first))]

    def onnx_file(self) -> Path:
        def write(path: Path) -> None:
            onnx_export.export(self._folded(), tuple(self.onnx_inputs()), {}, path)

        return cached(self.model, ".onnx", (self.network().origin(), self.batch, inspect.getsource(onnx_export)), write)

    def exported_call(self, runtime: peers.OnnxRuntime, file: Path, threads: int) -> Callable[[], Any]:
        run = peers.with_tensors(runtime, file, threads)
        return self.detector(lambda pixels: run([pixels]))

    def int8_recipe(self) -> Recipe:
        return self.network().recipe()

    def _folded(self) -> nn.Module:
        model = self.network().bare()
        fold_norms(model)
        return model

    def _origin(self) -> object:
        return super()._origin(), self.network().origin()

    def _run_eagerly(self, model: Any) -> Reference:
        return Reference(self.detector(model)(), (self.network().side,) * 2)


class BareCase(_NetworkCase):
    is_bare = True

    def detector(self, model: Callable[..., Sequence[Tensor]]) -> Callable[[], Any]:
        network, (pixels,) = self.network(), self.onnx_inputs()
        return lambda: network.named(model(pixels))

    def our_model(self) -> nn.Module:
        return self.network().bare()

    def our_arguments(self, first: int = 0) -> tuple[Any, ...]:
        return tuple(self.onnx_inputs(first))

    def judge(self, precision: torch.dtype) -> checks.Judge:
        return partial(checks.output_error, self.reference().detections, precision)


class PipelineCase(_NetworkCase):
    """The photos are half as large again as the network's input, so that there is something to resize."""

    def images(self, first: int = 0) -> list[Tensor]:
        """Bytes, with the channels of a pixel together, as a decoder leaves them."""
        photos = self.photos((self.network().side * 3 // 2,) * 2, first)
        return [(255 * photo).round().byte().permute(1, 2, 0).contiguous().permute(2, 0, 1) for photo in photos]

    def detector(self, model: Callable[..., Sequence[Tensor]]) -> Callable[[], Any]:
        return pipelines.library_pipeline(self.network(), self.score_threshold, model, self.images())

    def our_model(self) -> nn.Module:
        return pipelines.our_pipeline(self.network(), self.score_threshold)

    def our_call(self, model: Callable[..., Any]) -> Callable[[], Any]:
        return partial(model, self.images())

    def _origin(self) -> object:
        return super()._origin(), inspect.getsource(pipelines)
