"""Builds a model from a detectron2 config, in YAML or Python, and finds how its photos are to be resized."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from detectron2 import model_zoo
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import LazyConfig, get_cfg, instantiate
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.modeling import build_model
from omegaconf import OmegaConf  # type: ignore[import-not-found, unused-ignore]

from boxwright._cli.checkpoints import check_fit
from boxwright._cli.usage_error import UsageError
from boxwright._detectors.detectron2 import PhotoSettings, settings_of


class _Configured(NamedTuple):
    model: Any
    weights: str
    photos: PhotoSettings


def build(name: str, weights: str | None, settings: dict[str, Any]) -> tuple[Any, list[str], dict[str, str]]:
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

    photos = configured.photos
    properties = {"channel_order": photos.channel_order} if photos.channel_order else {}
    resize = next((step for step in photos.transforms if isinstance(step, ResizeShortestEdge)), None)
    if resize and (shorter := resize.short_edge_length[0]) > 0:
        properties |= {"shorter_side": str(shorter), "longest_side": str(min(resize.max_size, 1 << 16))}
    return configured.model.eval(), photos.class_names(configured.model), properties


def _from_yaml(path: str, settings: dict[str, Any]) -> _Configured:
    config = get_cfg()
    config.merge_from_file(path)
    for key, value in {**settings, "MODEL.DEVICE": "cpu"}.items():
        config.merge_from_list([key, value])
    return _Configured(build_model(config), config.MODEL.WEIGHTS, settings_of(config))


def _from_python(path: str, settings: dict[str, Any]) -> _Configured:
    config = LazyConfig.load(path)
    for key, value in settings.items():
        OmegaConf.update(config, key, value)
    weights = OmegaConf.select(config, "train.init_checkpoint") or ""
    return _Configured(instantiate(config.model), weights, settings_of(config))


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
