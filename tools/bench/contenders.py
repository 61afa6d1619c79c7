"""How each contender is set up: for the lowest latency on one image, from pixels to final detections.

Each imports its runtime only when it is set up, so that no process carries another contender's libraries.
"""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torchvision.models.detection.roi_heads import paste_masks_in_image

from tools.bench.case import Case

OURS, THROUGH_TORCH, BASELINE = "boxwright", "torch-compile", "eager"
LOADED = "loaded"
OURS_BFLOAT16, OPENVINO_BFLOAT16 = "boxwright-bfloat16", "openvino-bfloat16"


@dataclass(frozen=True)
class Runner:
    """`detect` returns a tensor or an array per field. `compile_report` breaks down the first call."""

    detect: Callable[[], Mapping[str, Any]]
    compile_report: Callable[[], dict[str, float]] = dict


SetUp = Callable[[Case, int], Runner]


@dataclass(frozen=True)
class Contender:
    """`avx2_variables` hold it to AVX2, and are empty if nothing can. `half` is its precision, if not float32."""

    title: str
    distribution: str
    set_up: SetUp
    avx2_variables: Mapping[str, str] = field(default_factory=dict)
    needs_export: bool = False
    half: torch.dtype | None = None

    @property
    def is_ours(self) -> bool:
        return self.distribution == OURS


def compile_through_torch(model: Any, threads: int) -> Any:
    return torch.compile(model, backend="boxwright", options={"strict": True, "threads": threads})


def _detect_with(model: Callable[..., Any], case: Case) -> Callable[[], Mapping[str, Any]]:
    return torch.inference_mode()(case.detector(model))


def _pasting_masks(run_network: Callable[[], dict[str, Any]], image_size: tuple[int, ...]) -> Runner:
    """Finish what the ONNX file leaves out, with torchvision's own code and inside the timed call."""
    # A second thread pool would only fight the runtime's, whose threads are still spinning.
    torch.set_num_threads(1)

    def detect() -> dict[str, Any]:
        found = run_network()
        if "masks" in found:
            masks, boxes = torch.from_numpy(found["masks"]), torch.from_numpy(found["boxes"])
            found["masks"] = paste_masks_in_image(masks, boxes, image_size)
        return found

    return Runner(detect)


def _eager(case: Case, _threads: int) -> Runner:
    return Runner(_detect_with(case.load_model(), case))


def _boxwright(case: Case, threads: int) -> Runner:
    import boxwright

    fast = boxwright.compile(case.load_model(), strict=True, options={"threads": threads})

    def compile_report() -> dict[str, float]:
        stats = boxwright.stats(fast)
        return {"capture": stats.capture_seconds, "compile": stats.compile_seconds, "prepare": stats.prepare_seconds}

    return Runner(_detect_with(fast, case), compile_report)


def _boxwright_bfloat16(case: Case, threads: int) -> Runner:
    runner = _boxwright(case, threads)
    return Runner(torch.autocast("cpu", torch.bfloat16)(runner.detect), runner.compile_report)


def _through_torch(case: Case, threads: int) -> Runner:
    return Runner(_detect_with(compile_through_torch(case.load_model(), threads), case))


def _loaded(case: Case, threads: int) -> Runner:
    import boxwright

    with tempfile.TemporaryDirectory() as folder:
        case.export(Path(folder, "model.bxw"))
        model = boxwright.load(Path(folder, "model.bxw"), threads=threads)
    images = [case.image().numpy()]
    return Runner(lambda: model(images)[0])


def _inductor(case: Case, _threads: int) -> Runner:
    # Freezing has to be on while Dynamo traces as well, which the `options` of torch.compile do not reach.
    torch._inductor.config.freezing = True
    # Past this limit a function runs eagerly, and a detector calls some once per pyramid level.
    torch._dynamo.config.recompile_limit = 64
    model: Any = case.load_model()
    # In torch 2.16, freezing fails on a convolution that reads the padded batch, so the one copy into it stays eager.
    if hasattr(model, "transform"):
        model.transform.batch_images = torch.compiler.disable(model.transform.batch_images)
    return Runner(torch.no_grad()(case.detector(torch.compile(model, dynamic=False))))


def _onnx_runtime(case: Case, threads: int) -> Runner:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(case.onnx_file(), options, providers=["CPUExecutionProvider"])
    fields = [output.name for output in session.get_outputs()]
    image = case.image().numpy()
    return _pasting_masks(
        lambda: dict(zip(fields, session.run(fields, {"image": image}), strict=True)), image.shape[1:]
    )


def _openvino(case: Case, threads: int, precision: str = "f32") -> Runner:
    # Importing OpenVINO reports usage over the network, unless this import fails.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    # Left alone, it computes in bfloat16 on CPUs that have it.
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads}
    compiled = openvino.Core().compile_model(case.onnx_file(), "CPU", settings)
    if (actual := compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()) != precision:
        raise RuntimeError(f"asked for {precision}, OpenVINO computes in {actual} on this CPU")
    request, image = compiled.create_infer_request(), case.image().numpy()
    fields = [name for output in compiled.outputs for name in output.names if name.isidentifier()]

    def run_network() -> dict[str, Any]:
        outputs = request.infer([image], share_inputs=True, share_outputs=True)
        return {name: outputs[name] for name in fields}

    return _pasting_masks(run_network, image.shape[1:])


_ONEDNN_AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2"}
_TORCH_AVX2 = _ONEDNN_AVX2 | {"ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
_OUR_AVX2 = {"BOXWRIGHT_MAX_ISA": "avx2"}

CONTENDERS = {
    OURS: Contender("Boxwright", OURS, _boxwright, _OUR_AVX2),
    THROUGH_TORCH: Contender("Boxwright through torch.compile", OURS, _through_torch, _OUR_AVX2),
    LOADED: Contender("Boxwright from a file", OURS, _loaded, _OUR_AVX2, needs_export=True),
    BASELINE: Contender("PyTorch eager", "torch", _eager, _TORCH_AVX2),
    "inductor": Contender("Inductor", "torch", _inductor, _TORCH_AVX2),
    "onnxruntime": Contender("ONNX Runtime", "onnxruntime", _onnx_runtime, needs_export=True),
    "openvino": Contender("OpenVINO", "openvino", _openvino, _ONEDNN_AVX2, needs_export=True),
    OURS_BFLOAT16: Contender("Boxwright, bfloat16", OURS, _boxwright_bfloat16, _OUR_AVX2, half=torch.bfloat16),
    OPENVINO_BFLOAT16: Contender(
        "OpenVINO, bfloat16",
        "openvino",
        partial(_openvino, precision="bf16"),
        _ONEDNN_AVX2,
        needs_export=True,
        half=torch.bfloat16,
    ),
}
