"""Builds a model from a detectron2 config, in YAML or Python, and finds how its photos are to be resized."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from detectron2 import model_zoo
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import LazyConfig, get_cfg, instantiate
from detectron2.data import MetadataCatalog
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.modeling import build_model
from omegaconf import OmegaConf  # type: ignore[import-not-found, unused-ignore]

from boxwright._cli.checkpoints import check_fit
from boxwright._cli.usage_error import UsageError


class _Configured(NamedTuple):
    model: Any
    weights: str
    dataset: str | None
    channel_order: str | None
    sides: tuple[int, int] | None


def build(name: str, weights: str | None, settings: dict[str, Any]) -> tuple[Any, list[str] | None, dict[str, str]]:
    """The model, its class names, and the file's properties."""
    try:
        path = name if os.path.exists(name) else model_zoo.get_config_file(name)
    except RuntimeError:
        raise UsageError(f"{name} is neither a file nor a config of detectron2's model zoo") from None
    try:
        configured = _from_python(path, settings) if path.endswith(".py") else _from_yaml(path, settings)
    except Exception as error:
        raise UsageError(f"{name}: {type(error).__name__}: {error}") from None
    _load_weights(configured.model, weights or configured.weights)

    properties = {"channel_order": configured.channel_order} if configured.channel_order else {}
    if configured.sides and configured.sides[0] > 0:
        properties |= {"shorter_side": str(configured.sides[0]), "longest_side": str(min(configured.sides[1], 1 << 16))}
    return configured.model.eval(), _class_names(configured), properties


def _from_yaml(path: str, settings: dict[str, Any]) -> _Configured:
    config = get_cfg()
    config.merge_from_file(path)
    for key, value in {**settings, "MODEL.DEVICE": "cpu"}.items():
        config.merge_from_list([key, value])
    sides = config.INPUT.MIN_SIZE_TEST, config.INPUT.MAX_SIZE_TEST
    dataset = next(iter(config.DATASETS.TEST), None)
    return _Configured(build_model(config), config.MODEL.WEIGHTS, dataset, config.INPUT.FORMAT, sides)


def _from_python(path: str, settings: dict[str, Any]) -> _Configured:
    config = LazyConfig.load(path)
    for key, value in settings.items():
        OmegaConf.update(config, key, value)
    steps = instantiate(OmegaConf.select(config, "dataloader.test.mapper.augmentations") or [])
    resize = next((step for step in steps if isinstance(step, ResizeShortestEdge)), None)
    dataset = OmegaConf.select(config, "dataloader.test.dataset.names")
    return _Configured(
        instantiate(config.model),
        OmegaConf.select(config, "train.init_checkpoint") or "",
        dataset if isinstance(dataset, str) else None,
        OmegaConf.select(config, "dataloader.test.mapper.image_format"),
        (resize.short_edge_length[0], resize.max_size) if resize else None,
    )


class _Checkpointer(DetectionCheckpointer):  # type: ignore[misc]
    """detectron2's own only logs the tensors that do not fit, and leaves them random."""

    path = ""

    def _log_incompatible_keys(self, incompatible: Any) -> None:
        misshapen = [name for name, *_ in incompatible.incorrect_shapes]
        check_fit(self.path, list(dict.fromkeys([*misshapen, *incompatible.missing_keys])), [])


def _load_weights(model: Any, path: str) -> None:
    # A zoo config names the backbone that training starts from.
    if not path or "ImageNetPretrained" in path:
        raise UsageError("the config names no trained weights; give a checkpoint with --weights")
    checkpointer = _Checkpointer(model)
    checkpointer.path = path
    try:
        checkpointer.load(path, checkpointables=[])
    except (UsageError, OSError):
        raise
    except Exception as error:
        raise UsageError(f"{path}: {type(error).__name__}: {str(error).partition(chr(10))[0]}") from None


def _class_names(configured: _Configured) -> list[str] | None:
    """Those of the test set, unless the model has been given other classes."""
    names = MetadataCatalog.get(configured.dataset).get("thing_classes") if configured.dataset else None
    count = getattr(getattr(configured.model, "roi_heads", configured.model), "num_classes", None)
    return list(names) if names and len(names) == count else None
