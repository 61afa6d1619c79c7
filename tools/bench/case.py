"""One thing to measure, and the files from which every contender loads it."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torchvision
from torch import Tensor, nn

from tools import workload
from tools.paths import CACHE

_ONNX_OPSET = 17


@dataclass(frozen=True)
class Case:
    """A detector on one photo. `size` is the model's min_size and max_size, where they are not its defaults."""

    model: str
    photo: str = workload.PHOTOS[0]
    detections: int = 30
    score_threshold: float | None = None
    size: tuple[int, int] | None = None

    def image(self) -> Tensor:
        return workload.photo(self.photo)

    def weights_file(self) -> Path:
        def fit(path: Path) -> None:
            model = workload.build(self.model, detections=self.detections, **self._options())
            torch.save(model.state_dict(), path)

        return self._cached(".pt", (self.detections, self.size), fit)

    def load_model(self) -> nn.Module:
        model = workload.unfitted(self.model, **self._options())
        workload.freeze_as_shipped(self.model, model)
        model.load_state_dict(torch.load(self.weights_file(), weights_only=True), assign=True)
        # This is set after fitting, which would otherwise bias the scores to make up for it.
        if self.score_threshold is not None:
            stage: Any = getattr(model, "roi_heads", model)
            stage.score_thresh = self.score_threshold
        return model

    def onnx_file(self) -> Path:
        """The model for this photo's size alone, which lets a peer specialise on it.

        Its masks are not pasted into the image. torchvision exports that as a loop that copies all earlier masks
        for each new one, which is slow in ONNX Runtime and which OpenVINO cannot convert.
        """

        def export(path: Path) -> None:
            model, images = self.load_model(), [self.image()]
            paste = "torchvision.models.detection.transform.paste_masks_in_image"
            with torch.no_grad(), mock.patch(paste, lambda masks, _boxes, _size: masks):
                fields = list(model(images)[0])
                # The exporter built on torch.export cannot capture these models; torchvision supports this one.
                torch.onnx.export(
                    model,
                    (images,),
                    str(path),
                    input_names=["image"],
                    output_names=fields,
                    dynamic_axes={field: {0: "detections"} for field in fields},
                    opset_version=_ONNX_OPSET,
                    dynamo=False,
                )

        return self._cached(".onnx", (self, _ONNX_OPSET), export)

    def _options(self) -> dict[str, Any]:
        return {"min_size": self.size[0], "max_size": self.size[1]} if self.size else {}

    def _cached(self, suffix: str, settings: object, write: Callable[[Path], None]) -> Path:
        code = Path(workload.__file__).read_text(), Path(__file__).read_text()
        key = hashlib.sha256(repr((settings, code, torch.__version__, torchvision.__version__)).encode()).hexdigest()
        path = CACHE / "models" / f"{self.model}-{key[:16]}{suffix}"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                partial = Path(folder) / path.name
                write(partial)
                partial.replace(path)
        return path
