"""One thing to measure, and the files from which every contender loads it."""

from __future__ import annotations

import hashlib
import inspect
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
import torchvision
from torch import Tensor, nn

from boxwright._agreement import matching
from boxwright._agreement.matching import Detections
from boxwright._tools.bench import onnx_export
from tools import workload
from tools.bench import classifier
from tools.paths import CACHE


class Reference(NamedTuple):
    """What eager finds, and the height and width that its network sees."""

    detections: Detections
    network_input: tuple[int, ...]


@dataclass(frozen=True)
class DetectorCase:
    """A detector on one photo. `size` is the model's min_size and max_size, where they are not its defaults.

    This class serves torchvision's models, and `library_cases.py` has those for the others.
    """

    can_be_exported: ClassVar[bool] = True

    model: str
    photo: str = workload.PHOTOS[0]
    detections: int = 30
    score_threshold: float | None = None
    size: tuple[int, int] | None = None

    def image(self) -> Tensor:
        return workload.photo(self.photo, classifier.SIZE if self.model in classifier.NAMES else None)

    def load_model(self) -> nn.Module:
        if self.model in classifier.NAMES:
            return classifier.build(self.model)
        options: dict[str, Any] = {"min_size": self.size[0], "max_size": self.size[1]} if self.size else {}
        model = workload.unfitted(self.model, **options)
        workload.freeze_as_shipped(self.model, model)
        self._load_weights(model, lambda: workload.build(self.model, detections=self.detections, **options))
        # This is set after fitting, which would otherwise bias the scores to make up for it.
        if self.score_threshold is not None:
            stage: Any = getattr(model, "roi_heads", model)
            stage.score_thresh = self.score_threshold
        return model

    def detector(self, model: Callable[..., Any]) -> Callable[[], Detections]:
        """The call to time. `model` is the result of `load_model`, or a compiled form of it."""
        images = [self.image()]
        return lambda: model(images)[0]

    def reference(self, autocast: torch.dtype | None = None) -> Reference:
        """Eager's result, which is kept on disk: it can take longer than the race."""

        def write(path: Path) -> None:
            model = self.load_model()
            with torch.no_grad(), torch.autocast("cpu", autocast, enabled=autocast is not None):
                detections, network_input = self._run_eagerly(model)
            torch.save((dict(detections), tuple(network_input)), path)

        sources = [inspect.getsource(module) for module in (sys.modules[self.__module__], classifier, matching)]
        return Reference(*torch.load(self._cached(".found.pt", (self, autocast, sources), write), weights_only=True))

    def export(self, path: Path) -> None:
        """Only for torchvision's models, as an ONNX file is."""
        import boxwright

        boxwright.export(self.load_model(), ([self.image()],), path)

    def onnx_file(self) -> Path:
        def write(path: Path) -> None:
            onnx_export.export(self.load_model(), ([self.image()],), {}, path)

        return self._cached(".onnx", (self, inspect.getsource(onnx_export)), write)

    def _run_eagerly(self, model: Any) -> Reference:
        batch = self.image() if self.model in classifier.NAMES else model.transform([self.image()])[0].tensors
        return Reference(self.detector(model)(), batch.shape[-2:])

    def _load_weights(self, model: nn.Module, fit: Callable[[], nn.Module]) -> None:
        file = self._cached(".pt", (self.detections, self.size), lambda path: torch.save(fit().state_dict(), path))
        model.load_state_dict(torch.load(file, weights_only=True), assign=True)

    def _cached(self, suffix: str, settings: object, write: Callable[[Path], None]) -> Path:
        origin = settings, inspect.getsource(workload), torch.__version__, torchvision.__version__
        key = hashlib.sha256(repr(origin).encode()).hexdigest()
        path = CACHE / "models" / f"{self.model}-{key[:16]}{suffix}"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                partial = Path(folder) / path.name
                write(partial)
                partial.replace(path)
        return path
