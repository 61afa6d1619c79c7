"""Quantises an ONNX file for OpenVINO. It is run as a file, in an environment that has NNCF and no PyTorch."""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path

import numpy as np


def _quantize(file: str, calls: str, recipe: dict[str, str | None], out: str) -> None:
    import nncf
    import openvino

    model, decoding = openvino.convert_model(file), recipe["decoding"]
    names = [op.get_friendly_name() for op in model.get_ordered_ops()]
    in_float = [name for name in names if decoding and re.match(decoding, name)]
    examples = [dict(np.load(each)) for each in sorted(Path(calls).iterdir())]
    quantized = nncf.quantize(
        model,
        nncf.Dataset(examples),
        subset_size=len(examples),
        preset=recipe["preset"] and nncf.QuantizationPreset(recipe["preset"]),
        model_type=recipe["model_type"] and nncf.ModelType(recipe["model_type"]),
        ignored_scope=nncf.IgnoredScope(names=in_float, validate=False),
    )
    openvino.save_model(quantized, out, compress_to_fp16=False)


if __name__ == "__main__":
    # Both libraries report usage over the network, unless this import fails.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    _quantize(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]), sys.argv[4])
