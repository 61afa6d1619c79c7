"""How each contender is set up, for the lowest latency of one call."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from boxwright._profile import Profile
from boxwright._tools.bench import peers, worker
from boxwright._tools.bench.worker import Runner
from tools.bench import peer_int8
from tools.bench.detector_case import PHOTO_COUNT, DetectorCase
from tools.paths import CACHE

OURS, THROUGH_TORCH, BASELINE = "boxwright", "torch-compile", "eager"
LOADED = "loaded"
INDUCTOR, ONNX_RUNTIME, OPENVINO = "inductor", "onnxruntime", "openvino"
OURS_BFLOAT16, OPENVINO_BFLOAT16 = "boxwright-bfloat16", "openvino-bfloat16"
OURS_INT8, ONNX_RUNTIME_INT8, OPENVINO_INT8 = "boxwright-int8", "onnxruntime-int8", "openvino-int8"

SetUp = Callable[[DetectorCase, int], Runner]


@dataclass(frozen=True)
class Contender(worker.Contender):
    """`avx2_variables` hold it to AVX2, and are empty if nothing can."""

    avx2_variables: Mapping[str, str] = field(default_factory=dict)
    needs_export: bool = False
    precision: torch.dtype = torch.float32

    @property
    def is_ours(self) -> bool:
        return self.distribution == OURS


def compile_through_torch(model: Any, threads: int) -> Any:
    return torch.compile(model, backend="boxwright", options={"strict": True, "threads": threads})


def _eager(case: DetectorCase, _threads: int) -> Runner:
    return Runner(torch.inference_mode()(case.detector(case.load_model())))


def _arithmetic(profile: Profile) -> dict[str, float]:
    return {
        "flops": sum(kernel.flops for kernel in profile.kernels),
        "executed_flops": sum(kernel.executed_flops for kernel in profile.kernels),
        "peak_flops": profile.peak_flops,
    }


def _boxwright(case: DetectorCase, threads: int) -> Runner:
    import boxwright

    fast = boxwright.compile(case.our_model(), strict=True, options={"threads": threads})

    def compile_report() -> dict[str, float]:
        stats = boxwright.stats(fast)
        return {"capture": stats.capture_seconds, "compile": stats.compile_seconds, "prepare": stats.prepare_seconds}

    @torch.inference_mode()
    def figures() -> dict[str, float]:
        return _arithmetic(boxwright.profile(fast, *case.our_arguments()))

    return Runner(torch.inference_mode()(case.our_call(fast)), compile_report, figures=figures)


def _boxwright_bfloat16(case: DetectorCase, threads: int) -> Runner:
    runner = _boxwright(case, threads)
    return Runner(torch.autocast("cpu", torch.bfloat16)(runner.call), runner.compile_report)


def _through_torch(case: DetectorCase, threads: int) -> Runner:
    return Runner(torch.inference_mode()(case.our_call(compile_through_torch(case.our_model(), threads))))


def _loaded(case: DetectorCase, threads: int) -> Runner:
    import boxwright

    with tempfile.TemporaryDirectory() as folder:
        case.export(Path(folder, "model.bxw"))
        model = boxwright.load(Path(folder, "model.bxw"), threads=threads)
    return Runner(case.our_call(model), figures=lambda: _arithmetic(model.profile(*case.our_arguments())))


def _loaded_int8(case: DetectorCase, threads: int) -> Runner:
    import boxwright

    examples = map(replace(case, batch=1).our_arguments, range(PHOTO_COUNT))
    with tempfile.TemporaryDirectory() as folder:
        original, small = Path(folder, "model.bxw"), Path(folder, "small.bxw")
        case.export(original)
        share = boxwright.quantize(original, examples, small, max_loss=1, progress=False).int8_share
        model = boxwright.load(small, threads=threads)
    return Runner(case.our_call(model), figures=lambda: {"int8_share": share})


def _inductor(case: DetectorCase, _threads: int) -> Runner:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(CACHE / "inductor")
    model = case.load_model()
    with torch.no_grad():
        case.detector(model)()  # YOLO stores its anchors in its first call, for which it would be compiled twice.
    return Runner(torch.no_grad()(case.detector(peers.inductor(model))))


def _exported(runtime: peers.OnnxRuntime, case: DetectorCase, threads: int) -> Runner:
    return Runner(case.exported_call(runtime, case.onnx_file(), threads))


def _exported_int8(
    runtime: peers.OnnxRuntime, quantize: Callable[..., Path], case: DetectorCase, threads: int
) -> Runner:
    examples = map(case.onnx_inputs, range(0, PHOTO_COUNT, case.batch))
    return Runner(case.exported_call(runtime, quantize(case.onnx_file(), case.int8_recipe(), examples), threads))


_ONEDNN_AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2"}
_TORCH_AVX2 = _ONEDNN_AVX2 | {"ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
_OUR_AVX2 = {"BOXWRIGHT_MAX_ISA": "avx2"}

CONTENDERS = {
    OURS: Contender("Boxwright", OURS, _boxwright, _OUR_AVX2),
    THROUGH_TORCH: Contender("Boxwright through torch.compile", OURS, _through_torch, _OUR_AVX2),
    LOADED: Contender("Boxwright from a file", OURS, _loaded, _OUR_AVX2, needs_export=True),
    BASELINE: Contender("PyTorch eager", "torch", _eager, _TORCH_AVX2),
    INDUCTOR: Contender("Inductor", "torch", _inductor, _TORCH_AVX2),
    ONNX_RUNTIME: Contender("ONNX Runtime", "onnxruntime", partial(_exported, peers.onnx_runtime), needs_export=True),
    OPENVINO: Contender("OpenVINO", "openvino", partial(_exported, peers.openvino), _ONEDNN_AVX2, needs_export=True),
    OURS_BFLOAT16: Contender("Boxwright, bfloat16", OURS, _boxwright_bfloat16, _OUR_AVX2, precision=torch.bfloat16),
    OPENVINO_BFLOAT16: Contender(
        "OpenVINO, bfloat16",
        "openvino",
        partial(_exported, partial(peers.openvino, precision="bf16")),
        _ONEDNN_AVX2,
        needs_export=True,
        precision=torch.bfloat16,
    ),
    OURS_INT8: Contender("Boxwright, int8", OURS, _loaded_int8, _OUR_AVX2, needs_export=True, precision=torch.int8),
    ONNX_RUNTIME_INT8: Contender(
        "ONNX Runtime, int8",
        "onnxruntime",
        partial(_exported_int8, peers.onnx_runtime, peer_int8.for_onnx_runtime),
        needs_export=True,
        precision=torch.int8,
    ),
    OPENVINO_INT8: Contender(
        "OpenVINO, int8",
        "openvino",
        partial(_exported_int8, peers.openvino, peer_int8.for_openvino),
        _ONEDNN_AVX2,
        needs_export=True,
        precision=torch.int8,
    ),
}
