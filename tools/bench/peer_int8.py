"""A network in int8 for each peer, by that peer's own quantiser."""

from __future__ import annotations

import dataclasses
import inspect
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from torch import Tensor

from boxwright._tools.bench.onnx_export import input_name
from tools.bench.cache import cached
from tools.bench.cpu import has_int8_instructions
from tools.dev.environment import NncfEnvironment

# The inputs of each call that calibrates. They are not read if the result is on disk.
Examples = Iterable[list[Tensor]]

_WITH_NNCF = Path(__file__).with_name("with_nncf.py")


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Nodes whose names start with a match of `decoding` stay in float. The other two are NNCF's options."""

    decoding: str | None = None
    preset: str | None = None
    model_type: str | None = None


def for_openvino(file: Path, recipe: Recipe, examples: Examples) -> Path:
    version = metadata.version("openvino")

    def write(folder: Path) -> None:
        environment = NncfEnvironment(version)
        environment.provide("nncf")
        folder.mkdir()
        with tempfile.TemporaryDirectory() as calls:
            for index, inputs in enumerate(examples):
                np.savez(Path(calls, f"{index:03}.npz"), **_by_name(inputs))  # type: ignore[arg-type]
            arguments = file, calls, json.dumps(dataclasses.asdict(recipe)), folder / "model.xml"
            subprocess.run([environment.python, "-I", _WITH_NNCF, *arguments], check=True)

    return _cached(file, ".openvino", (recipe, version, _WITH_NNCF.read_text()), write) / "model.xml"


def for_onnx_runtime(file: Path, recipe: Recipe, examples: Examples) -> Path:
    # Without such instructions its sums would saturate. Weights of 7 bits are its remedy, and cost no time.
    saturates = not has_int8_instructions()

    def write(path: Path) -> None:
        import onnx
        import onnxruntime
        from onnxruntime import quantization

        onnxruntime.disable_telemetry_events()
        prepared, calls = path.with_name("prepared.onnx"), map(_by_name, examples)
        quantization.quant_pre_process(file, prepared, skip_symbolic_shape=True)
        names = [node.name for node in onnx.load(prepared).graph.node]
        quantization.quantize_static(
            prepared,
            path,
            SimpleNamespace(get_next=lambda: next(calls, None)),
            per_channel=True,
            reduce_range=saturates,
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_exclude=[name for name in names if recipe.decoding and re.match(recipe.decoding, name)],
        )

    return _cached(file, ".int8.onnx", (recipe, saturates, metadata.version("onnxruntime")), write)


def _by_name(inputs: list[Tensor]) -> dict[str, np.ndarray]:
    return {input_name(index): tensor.contiguous().numpy() for index, tensor in enumerate(inputs)}


def _cached(file: Path, suffix: str, settings: object, write: Callable[[Path], None]) -> Path:
    """The name of `file` holds its own key."""
    return cached(file.stem, suffix, (settings, inspect.getsource(sys.modules[__name__])), write)
