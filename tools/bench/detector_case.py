"""One thing to measure, and the files from which every contender loads it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from boxwright._agreement import matching
from boxwright._agreement.matching import Detections
from boxwright._tools.bench import onnx_export, peers
from boxwright._torch.trees import flatten
from tools import workload
from tools.bench import checks
from tools.bench.cache import cached
from tools.bench.networks import fitted_detector
from tools.bench.peer_int8 import Recipe

PHOTO_COUNT = 2 * len(workload.PHOTOS)


class Reference(NamedTuple):
    """What eager finds, and the height and width that its network sees."""

    detections: Detections
    network_input: tuple[int, ...]


@dataclass(frozen=True)
class DetectorCase:
    """A detector on `batch` photos, of which `photo` is the first. `size` replaces its min_size and max_size.

    This class serves torchvision's whole models. `network_cases.py` and `detectron2_case.py` have those for the others.
    """

    can_be_exported: ClassVar[bool] = True
    is_bare: ClassVar[bool] = False

    model: str
    photo: str = workload.PHOTOS[0]
    detections: int = 30
    score_threshold: float | None = None
    size: tuple[int, int] | None = None
    batch: int = 1

    @property
    def title(self) -> str:
        return f"{self.model}, {'bare' if self.is_bare else self.photo}{f', batch {self.batch}' * (self.batch > 1)}"

    @property
    def variant(self) -> str:
        """The settings that are not the default ones, but for the batch."""
        names = "photo", "detections", "score_threshold", "size"
        changed = [name for name in names if getattr(self, name) != getattr(DetectorCase, name)]
        return ", ".join(f"{name} {getattr(self, name)}" for name in changed)

    def photos(self, size: tuple[int, int], first: int = 0) -> list[Tensor]:
        """A batch of the sample photos, which after each have had a turn come again, mirrored."""
        names, start = workload.PHOTOS, workload.PHOTOS.index(self.photo)
        photos = {at: workload.photo(names[(start + at) % len(names)], size) for at in range(first, first + self.batch)}
        return [photo.flip(2) if at % PHOTO_COUNT >= len(names) else photo for at, photo in photos.items()]

    def image(self) -> Tensor:
        return workload.photo(self.photo)

    def images(self, first: int = 0) -> list[Tensor]:
        """All have one size, so that nobody pays for padding."""
        _, height, width = self.image().shape
        return self.photos((height, width), first)

    def load_model(self) -> nn.Module:
        """What PyTorch runs."""
        model = fitted_detector(self.model, self.detections, self.size)
        # This is set after fitting, which would otherwise bias the scores to make up for it.
        if self.score_threshold is not None:
            stage: Any = getattr(model, "roi_heads", model)
            stage.score_thresh = self.score_threshold
        return model

    def detector(self, model: Callable[..., Any]) -> Callable[[], Any]:
        """The call to time. `model` is the result of `load_model`, or a compiled form of it."""
        return partial(model, self.images())

    def our_model(self) -> nn.Module:
        """What Boxwright is given."""
        return self.load_model()

    def our_arguments(self, first: int = 0) -> tuple[Any, ...]:
        return (self.images(first),)

    def our_call(self, model: Callable[..., Any]) -> Callable[[], Any]:
        """The call to time. `model` is the result of `our_model`, compiled or loaded from a file."""
        return self.detector(model)

    def export(self, path: Path) -> None:
        import boxwright

        boxwright.export(self.our_model(), self.our_arguments(), path)

    def onnx_inputs(self, first: int = 0) -> list[Tensor]:
        return self.images(first)

    def onnx_file(self) -> Path:
        def write(path: Path) -> None:
            onnx_export.export(self.load_model(), (self.images(),), {}, path)

        return cached(self.model, ".onnx", (self, inspect.getsource(onnx_export)), write)

    def exported_call(self, runtime: peers.OnnxRuntime, file: Path, threads: int) -> Callable[[], Any]:
        """The call to time. `file` is the result of `onnx_file`, or a quantised form of it."""
        _, result = flatten([dict(self.reference().detections) for _ in range(self.batch)])
        return peers.call_exported(runtime, file, self.images(), result, threads, pastes_masks=True)

    def int8_recipe(self) -> Recipe:
        return Recipe(decoding=r"/model/(?!backbone/|head/|rpn/head/|roi_heads/\w+_(head|predictor)/)")

    def reference(self, autocast: torch.dtype | None = None) -> Reference:
        """Eager's result, which is kept on disk: it can take longer than the race."""

        def write(path: Path) -> None:
            model = self.load_model()
            with torch.no_grad(), torch.autocast("cpu", autocast, enabled=autocast is not None):
                found, network_input = self._run_eagerly(model)
            torch.save((dict(checks.as_tensors(found)), tuple(network_input)), path)

        file = cached(self.model, ".found.pt", (self._origin(), autocast), write)
        return Reference(*torch.load(file, weights_only=True))

    def judge(self, precision: torch.dtype) -> checks.Judge:
        expected = self.reference().detections
        if precision == torch.bfloat16:
            return partial(matching.recall, expected, self.reference(precision).detections)
        return partial(checks.kept_detections if precision == torch.int8 else matching.compare, expected)

    def _origin(self) -> object:
        """All that eager's result depends on."""
        code: tuple[Any, ...] = sys.modules[__name__], sys.modules[self.__module__], matching, checks.as_tensors
        return self, list(map(inspect.getsource, code))

    def _run_eagerly(self, model: Any) -> Reference:
        return Reference(self.detector(model)(), model.transform([self.image()])[0].tensors.shape[-2:])
