"""Loads a model that comes with its library's own pipeline, from a checkpoint, a folder or the Hugging Face hub."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

import torch

from boxwright._cli import checkpoints
from boxwright._cli.ultralytics_checkpoints import is_ultralytics_checkpoint, load_ultralytics
from boxwright._cli.usage_error import UsageError, library
from boxwright._detectors.base import Detector
from boxwright._detectors.libraries import detector

_CHECKPOINTS = (".pt", ".pth", ".ckpt")


def is_published(name: str) -> bool:
    if os.path.isfile(os.path.join(name, "config.json")) or name.endswith(_CHECKPOINTS):
        return True
    return "/" in name and ":" not in name and not name.endswith((".yaml", ".yml", ".py"))


def build(name: str, settings: dict[str, Any]) -> Detector:
    """`settings` are the options of `detector`."""
    is_checkpoint = name.endswith(_CHECKPOINTS) and not os.path.isdir(name)
    model = _from_checkpoint(name) if is_checkpoint else _from_transformers(name)
    try:
        return detector(model, **settings)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name}: {str(error).removeprefix('boxwright: ')}") from None


def _from_checkpoint(path: str) -> Any:
    if not os.path.exists(path):
        raise UsageError(f"there is no file {path}")
    if is_ultralytics_checkpoint(path):
        print(f"boxwright: {path} is a pickle, and loading it runs its code", file=sys.stderr)
        return load_ultralytics(path)
    contents = checkpoints.contents_of(path)
    state = (contents.get("model") or contents.get("state_dict")) if isinstance(contents, Mapping) else None
    if not isinstance(state, Mapping) or not any(str(name).endswith("refpoint_embed.weight") for name in state):
        raise UsageError(
            f"{path} is a checkpoint of neither ultralytics nor rfdetr; name its model, and give --weights"
        )
    rfdetr = library("rfdetr", f"the checkpoint {path}")
    try:
        return rfdetr.from_checkpoint(path, device="cpu")
    except Exception as error:
        raise _failure(path, error) from None


def _from_transformers(name: str) -> Any:
    if not os.path.isdir(name) and (os.path.exists(name) or name.startswith((".", "/")) or name.count("/") > 1):
        raise UsageError(f"{name} is neither a model's folder nor a name on the Hugging Face hub")
    transformers = library("transformers", f"the model '{name}'")
    try:
        config, _ = transformers.PretrainedConfig.get_config_dict(name)
    except Exception as error:
        raise _failure(name, error) from None
    if config.get("auto_map"):
        raise UsageError(f"{name} comes with code of its own, which is never run unasked; load it in module:function")
    architecture = next(iter(config.get("architectures") or ()), None)
    kind = getattr(transformers, str(architecture), None)
    if not (isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)):
        raise UsageError(f"{name}: transformers {transformers.__version__} has no architecture {architecture}")
    try:
        model, report = kind.from_pretrained(  # type: ignore[attr-defined]
            name, dtype=torch.float32, trust_remote_code=False, weights_only=True, output_loading_info=True
        )
    except Exception as error:
        raise _failure(name, error) from None
    # The library would leave them random.
    checkpoints.check_fit(name, sorted(report["missing_keys"]), [])
    return model


def _failure(name: str, error: Exception) -> UsageError:
    return UsageError(f"{name}: {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")
