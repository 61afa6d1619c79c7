"""From photos to boxes as a library's users go: by its own steps, around a network that any runtime may compute."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn

from boxwright._agreement.matching import Detections
from tools import detr, yolo
from tools.bench.networks import Network, Transformer, Yolo

Forward = Callable[[Tensor], Sequence[Tensor]]
Call = Callable[[], list[Detections]]


def has_pipeline(network: Network) -> bool:
    return isinstance(network, Yolo | Transformer)


def our_pipeline(network: Network, score_threshold: float | None) -> nn.Module:
    import boxwright

    if isinstance(network, Yolo):
        return boxwright.detector(network.model(), score_threshold=score_threshold, imgsz=network.side)
    assert isinstance(network, Transformer)
    return boxwright.detector(network.model(), _processor(network), score_threshold=score_threshold)


def library_pipeline(network: Network, score_threshold: float | None, forward: Forward, photos: list[Tensor]) -> Call:
    """The photos are RGB bytes, each as 3 x height x width."""
    pipeline = _predict if isinstance(network, Yolo) else _process
    return pipeline(network, score_threshold, forward, photos)


def _predict(network: Network, score_threshold: float | None, forward: Forward, photos: list[Tensor]) -> Call:
    """Given a file, the library would choose the threads and the precision, so only its call is replaced."""
    model = yolo.unfitted(network.name)

    class Predictor(model.task_map["detect"]["predictor"]):  # type: ignore[misc]
        def inference(self, pixels: Tensor, *_args: object, **_kwargs: object) -> Tensor:
            return forward(pixels)[0]

    frames = [photo.flip(0).permute(1, 2, 0).contiguous().numpy() for photo in photos]  # As OpenCV reads them.
    options: dict[str, Any] = {"predictor": Predictor, "imgsz": network.side, "verbose": False}
    options |= {} if score_threshold is None else {"conf": score_threshold}

    def call() -> list[Detections]:
        found = [result.boxes for result in model.predict(frames, **options)]
        return [{"boxes": each.xyxy, "scores": each.conf, "labels": each.cls.long()} for each in found]

    return call


def _process(network: Network, score_threshold: float | None, forward: Forward, photos: list[Tensor]) -> Call:
    processor = _processor(network)
    options: dict[str, Any] = {"target_sizes": [photo.shape[1:] for photo in photos]}
    options |= {} if score_threshold is None else {"threshold": score_threshold}

    def call() -> list[Detections]:
        logits, boxes = forward(processor(images=photos, return_tensors="pt")["pixel_values"])
        outputs = SimpleNamespace(logits=logits, pred_boxes=boxes)
        found: list[Detections] = processor.post_process_object_detection(outputs, **options)
        return found

    return call


def _processor(network: Network) -> Any:
    import transformers

    kind = transformers.DetrImageProcessor if network.name == detr.NAME else transformers.RTDetrImageProcessor
    return kind(size={"height": network.side, "width": network.side}, do_pad=False)
