"""One thing to measure, and the files from which every contender loads it."""

from __future__ import annotations

import hashlib
import inspect
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

from tools import workload
from tools.bench import classifier, onnx_export
from tools.paths import CACHE


@dataclass(frozen=True)
class Case:
    """A detector on one photo. `size` is the model's min_size and max_size, where they are not its defaults."""

    model: str
    photo: str = workload.PHOTOS[0]
    detections: int = 30
    score_threshold: float | None = None
    size: tuple[int, int] | None = None

    def image(self) -> Tensor:
        return workload.photo(self.photo, classifier.SIZE if self.model in classifier.NAMES else None)

    def weights_file(self) -> Path:
        def fit(path: Path) -> None:
            model = workload.build(self.model, detections=self.detections, **self._options())
            torch.save(model.state_dict(), path)

        return self._cached(".pt", (self.detections, self.size), fit)

    def load_model(self) -> nn.Module:
        if self.model in classifier.NAMES:
            return classifier.build(self.model)
        model = workload.unfitted(self.model, **self._options())
        workload.freeze_as_shipped(self.model, model)
        model.load_state_dict(torch.load(self.weights_file(), weights_only=True), assign=True)
        # This is set after fitting, which would otherwise bias the scores to make up for it.
        if self.score_threshold is not None:
            stage: Any = getattr(model, "roi_heads", model)
            stage.score_thresh = self.score_threshold
        return model

    def onnx_file(self) -> Path:
        settings = self, inspect.getsource(onnx_export)
        return self._cached(".onnx", settings, lambda path: onnx_export.export(self.load_model(), self.image(), path))

    def _options(self) -> dict[str, Any]:
        return {"min_size": self.size[0], "max_size": self.size[1]} if self.size else {}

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
