"""Reads a state dict without running any code that its file may hold."""

from __future__ import annotations

import argparse
import types
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from boxwright._cli.usage_error import UsageError, library
from boxwright._torch.compiler import WRAPPED_MODULE

# Training scripts keep the weights under one of these, beside the optimiser's state.
_WRAPPING_KEYS = ("model", "state_dict", "model_state_dict")
# DistributedDataParallel and torch.compile put these before every name.
_WRAPPER_PREFIXES = ("module.", f"{WRAPPED_MODULE}.", "module.")
_NAMES_SHOWN = 3


def read_state(path: str) -> dict[str, Tensor]:
    state = contents_of(path)
    for key in _WRAPPING_KEYS:
        if isinstance(state, Mapping) and isinstance(state.get(key), Mapping):
            state = state[key]
    if not isinstance(state, Mapping) or not state or not all(isinstance(each, Tensor) for each in state.values()):
        raise UsageError(f"{path}: expected a state dict, alone or under one of the keys {list(_WRAPPING_KEYS)}")
    for prefix in _WRAPPER_PREFIXES:
        if all(str(name).startswith(prefix) for name in state):
            state = {name.removeprefix(prefix): tensor for name, tensor in state.items()}
    return dict(state)


def contents_of(path: str) -> Any:
    with open(path, "rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    read = library("safetensors.torch", f"reading {path}").load_file if is_safetensors else None
    try:
        # Training scripts save their options too.
        with torch.serialization.safe_globals([argparse.Namespace, types.SimpleNamespace]):
            return read(path) if read else torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        message = f"{path}: not a checkpoint of plain tensors ({type(error).__name__}); save model.state_dict()"
        raise UsageError(message) from None


def load_state(model: nn.Module, state: dict[str, Tensor], path: str) -> None:
    try:
        missing, unexpected = model.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise UsageError(f"{path} does not fit the model: {str(error).splitlines()[1].strip()}") from None
    check_fit(path, missing, unexpected)


def check_fit(path: str, missing: list[str], unexpected: list[str]) -> None:
    problems = [
        f"{len(names)} {what}, such as {', '.join(names[:_NAMES_SHOWN])}"
        for names, what in (
            (missing, "of the model's tensors are missing"),
            (unexpected, "tensors are not the model's"),
        )
        if names
    ]
    if problems:
        raise UsageError(f"{path} does not fit the model: {'; '.join(problems)}")
