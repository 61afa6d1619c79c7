"""How each other runtime is set up, for the lowest latency of one call.

Each is imported only when it is set up, so that no process carries another contender's libraries. The settings last for
the process.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from boxwright._tools.bench.onnx_export import input_name, paste_masks
from boxwright._torch.compiler import configure_inductor
from boxwright._values.trees import Outline, rebuild

# Loads an ONNX file for this many threads. Its result runs the file on inputs by name, and lists the outputs.
Run = Callable[[Mapping[str, Any]], Sequence[Any]]
OnnxRuntime = Callable[[Path, int], Run]


def inductor(model: Any, trains: bool = False, mode: str | None = None) -> Any:
    # Freezing has to be on while Dynamo traces as well, which the `options` of torch.compile do not reach.
    # Past the limit a function runs eagerly, and a detector calls some once per pyramid level.
    configure_inductor(freezing=not trains, recompile_limit=64)
    # In torch 2.16, freezing fails on a convolution that reads the padded batch, so the one copy into it stays eager.
    if not trains and hasattr(getattr(model, "transform", None), "batch_images"):
        model.transform.batch_images = torch.compiler.disable(model.transform.batch_images)
    return torch.compile(model, dynamic=False, mode=mode)


def onnx_runtime(file: Path, threads: int) -> Run:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    used = [port.name for port in session.get_inputs()]
    return lambda inputs: session.run(None, {name: inputs[name] for name in used})


def openvino(file: Path, threads: int, precision: str = "f32") -> Run:
    # Importing OpenVINO reports usage over the network, unless this import fails.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    # Left alone, it computes in bfloat16 on CPUs that have it.
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads}
    compiled = openvino.Core().compile_model(file, "CPU", settings)
    if (actual := compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()) != precision:
        raise RuntimeError(f"asked for {precision}, OpenVINO computes in {actual} on this CPU")
    request, places = compiled.create_infer_request(), range(len(compiled.outputs))
    used = {name for port in compiled.inputs for name in port.names}

    def run(inputs: Mapping[str, Any]) -> list[Any]:
        arrays = {name: array for name, array in inputs.items() if name in used}
        outputs = request.infer(arrays, share_inputs=True, share_outputs=True)
        return [outputs[place] for place in places]

    return run


def with_tensors(runtime: OnnxRuntime, file: Path, threads: int) -> Callable[[Sequence[Tensor]], list[Tensor]]:
    """The file as a function of its inputs, in their order. It copies none that is contiguous."""
    # A second thread pool would only fight the runtime's, whose threads are still spinning.
    torch.set_num_threads(1)
    run = runtime(file, threads)

    def call(inputs: Sequence[Tensor]) -> list[Tensor]:
        arrays = {input_name(index): tensor.detach().contiguous().numpy() for index, tensor in enumerate(inputs)}
        return list(map(torch.from_numpy, run(arrays)))

    return call


def call_exported(
    runtime: OnnxRuntime, file: Path, inputs: Sequence[Tensor], result: Outline, threads: int, pastes_masks: bool
) -> Callable[[], Any]:
    """A call that gives what the model would. What the file leaves out is done by torchvision's code, in that call."""
    run, contiguous = with_tensors(runtime, file, threads), [tensor.contiguous() for tensor in inputs]

    def call() -> Any:
        found = rebuild(result, iter(run(contiguous)))
        if pastes_masks:
            paste_masks(found, inputs)
        return found

    return call
