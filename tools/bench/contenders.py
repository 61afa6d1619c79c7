"""How each contender is set up: for the lowest latency on one image, from pixels to final detections."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch

from boxwright._tools.bench import peers, worker
from boxwright._tools.bench.worker import Runner
from boxwright._torch.trees import flatten
from tools.bench.detector_case import DetectorCase

OURS, THROUGH_TORCH, BASELINE = "boxwright", "torch-compile", "eager"
LOADED = "loaded"
OURS_BFLOAT16, OPENVINO_BFLOAT16 = "boxwright-bfloat16", "openvino-bfloat16"

SetUp = Callable[[DetectorCase, int], Runner]


@dataclass(frozen=True)
class Contender(worker.Contender):
    """`avx2_variables` hold it to AVX2, and are empty if nothing can. `half` is its precision, if not float32."""

    avx2_variables: Mapping[str, str] = field(default_factory=dict)
    needs_export: bool = False
    half: torch.dtype | None = None

    @property
    def is_ours(self) -> bool:
        return self.distribution == OURS


def compile_through_torch(model: Any, threads: int) -> Any:
    return torch.compile(model, backend="boxwright", options={"strict": True, "threads": threads})


def _detect_with(model: Callable[..., Any], case: DetectorCase) -> Callable[[], Mapping[str, Any]]:
    return torch.inference_mode()(case.detector(model))


def _eager(case: DetectorCase, _threads: int) -> Runner:
    return Runner(_detect_with(case.load_model(), case))


def _boxwright(case: DetectorCase, threads: int) -> Runner:
    import boxwright

    fast = boxwright.compile(case.load_model(), strict=True, options={"threads": threads})

    def compile_report() -> dict[str, float]:
        stats = boxwright.stats(fast)
        return {"capture": stats.capture_seconds, "compile": stats.compile_seconds, "prepare": stats.prepare_seconds}

    return Runner(_detect_with(fast, case), compile_report)


def _boxwright_bfloat16(case: DetectorCase, threads: int) -> Runner:
    runner = _boxwright(case, threads)
    return Runner(torch.autocast("cpu", torch.bfloat16)(runner.call), runner.compile_report)


def _through_torch(case: DetectorCase, threads: int) -> Runner:
    return Runner(_detect_with(compile_through_torch(case.load_model(), threads), case))


def _loaded(case: DetectorCase, threads: int) -> Runner:
    import boxwright

    with tempfile.TemporaryDirectory() as folder:
        case.export(Path(folder, "model.bxw"))
        model = boxwright.load(Path(folder, "model.bxw"), threads=threads)
    images = [case.image().numpy()]
    return Runner(lambda: model(images)[0])


def _inductor(case: DetectorCase, _threads: int) -> Runner:
    return Runner(torch.no_grad()(case.detector(peers.inductor(case.load_model()))))


def _exported(runtime: peers.OnnxRuntime, case: DetectorCase, threads: int) -> Runner:
    _, result = flatten([case.reference().detections])
    call = peers.call_exported(runtime, case.onnx_file(), [case.image()], result, threads, pastes_masks=True)
    return Runner(lambda: call()[0])


_ONEDNN_AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2"}
_TORCH_AVX2 = _ONEDNN_AVX2 | {"ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
_OUR_AVX2 = {"BOXWRIGHT_MAX_ISA": "avx2"}

CONTENDERS = {
    OURS: Contender("Boxwright", OURS, _boxwright, _OUR_AVX2),
    THROUGH_TORCH: Contender("Boxwright through torch.compile", OURS, _through_torch, _OUR_AVX2),
    LOADED: Contender("Boxwright from a file", OURS, _loaded, _OUR_AVX2, needs_export=True),
    BASELINE: Contender("PyTorch eager", "torch", _eager, _TORCH_AVX2),
    "inductor": Contender("Inductor", "torch", _inductor, _TORCH_AVX2),
    "onnxruntime": Contender("ONNX Runtime", "onnxruntime", partial(_exported, peers.onnx_runtime), needs_export=True),
    "openvino": Contender("OpenVINO", "openvino", partial(_exported, peers.openvino), _ONEDNN_AVX2, needs_export=True),
    OURS_BFLOAT16: Contender("Boxwright, bfloat16", OURS, _boxwright_bfloat16, _OUR_AVX2, half=torch.bfloat16),
    OPENVINO_BFLOAT16: Contender(
        "OpenVINO, bfloat16",
        "openvino",
        partial(_exported, partial(peers.openvino, precision="bf16")),
        _ONEDNN_AVX2,
        needs_export=True,
        half=torch.bfloat16,
    ),
}
