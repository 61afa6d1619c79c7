"""A user's model as each contender runs it. All but `PickledCall.saved` runs in a worker, on that worker's own copy."""

from __future__ import annotations

import functools
import importlib.util
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import boxwright
from boxwright._adapters import registered_replacements
from boxwright._agreement.named_results import leaves_of
from boxwright._guards.reachable import Reachable
from boxwright._tools.bench import onnx_export, peers
from boxwright._tools.bench.result_check import TrainingResult
from boxwright._tools.bench.worker import Contender, Runner, pickled
from boxwright._torch.modules import module_of
from boxwright._torch.trees import flatten

OURS, BASELINE = "boxwright", "eager"


@dataclass(frozen=True)
class PickledCall:
    """The model and its arguments, in a folder that the workers share."""

    folder: Path
    trains: bool

    @classmethod
    def saved(
        cls, model: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], folder: Path
    ) -> PickledCall:
        try:
            contents = pickled((model, args, kwargs, registered_replacements(), torch.get_default_dtype()))
        except (pickle.PickleError, AttributeError, TypeError, RuntimeError) as error:
            advice = "" if is_installed("cloudpickle") else "; pip install cloudpickle, which can pickle far more"
            raise TypeError(
                f"boxwright: bench: each contender gets a copy of the model and its arguments, but: {error}{advice}"
            ) from None
        (folder / "call.pickle").write_bytes(contents)
        module = module_of(model)
        return cls(folder, module is not None and module.training and any(p.requires_grad for p in module.parameters()))

    def load(self) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
        model, args, kwargs, replacements, dtype = pickle.loads((self.folder / "call.pickle").read_bytes())
        boxwright.register_adapter(replacements)
        torch.set_default_dtype(dtype)
        torch.manual_seed(0)  # So that a model which samples draws the same numbers for each contender.
        return model, args, kwargs

    def caller(self, prepare: Callable[[Any], Callable[..., Any]]) -> Callable[[], Any]:
        """`prepare` makes the contender's form of the model, as a part of the first call."""
        model, args, kwargs = self.load()
        prepared = functools.cache(lambda: prepare(model))
        if not self.trains:
            return torch.no_grad()(lambda: prepared()(*args, **kwargs))
        module: Any = module_of(model)

        def step() -> Any:
            module.zero_grad()
            leaves = leaves_of(prepared()(*args, **kwargs), "output")
            losses = [leaf.sum() for leaf in leaves.values() if isinstance(leaf, Tensor) and leaf.requires_grad]
            torch.autograd.backward(losses)
            results = {name: leaf.detach() for name, leaf in leaves.items() if isinstance(leaf, Tensor)}
            return TrainingResult(results, [weight.grad for weight in module.parameters() if weight.grad is not None])

        return step


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def _eager(saved_call: PickledCall, _threads: int) -> Runner:
    return Runner(saved_call.caller(lambda model: model))


def _boxwright(saved_call: PickledCall, _threads: int) -> Runner:
    compiled = []

    def compile_model(model: Any) -> Any:
        compiled.append(boxwright.compile(model))
        return compiled[0]

    def fallbacks() -> list[str]:
        reasons = boxwright.stats(compiled[0]).fallbacks
        return [f"runs in PyTorch: {' '.join(reason.removeprefix('boxwright: ').split())}" for reason in reasons]

    return Runner(saved_call.caller(compile_model), remarks=fallbacks)


def _inductor(saved_call: PickledCall, _threads: int) -> Runner:
    return Runner(saved_call.caller(functools.partial(peers.inductor, trains=saved_call.trains)))


def _exported(runtime: peers.OnnxRuntime, saved_call: PickledCall, threads: int) -> Runner:
    """The first to come here exports, which counts towards nobody's first call."""
    model, args, kwargs = saved_call.load()
    file, outline = saved_call.folder / "model.onnx", saved_call.folder / "outline.pickle"
    if not outline.exists():
        for weight in Reachable(model).tensors:  # The exporter refuses those of a closure otherwise.
            weight.requires_grad_(False)
        outline.write_bytes(pickled(onnx_export.export(model, args, kwargs, file)))
    inputs, result = flatten((args, kwargs))[0], pickle.loads(outline.read_bytes())
    pastes_masks = onnx_export.leaves_masks_unpasted(model)
    loaded = functools.cache(lambda: peers.call_exported(runtime, file, inputs, result, threads, pastes_masks))
    return Runner(lambda: loaded()())


# Eager is first, as the others are checked against it.
CONTENDERS = {
    BASELINE: Contender("PyTorch eager", "torch", _eager),
    OURS: Contender("Boxwright", OURS, _boxwright),
    "inductor": Contender("Inductor", "torch", _inductor),
    "onnxruntime": Contender("ONNX Runtime", "onnxruntime", functools.partial(_exported, peers.onnx_runtime)),
    "openvino": Contender("OpenVINO", "openvino", functools.partial(_exported, peers.openvino)),
}
PEERS = tuple(name for name in CONTENDERS if name not in (BASELINE, OURS))


def reason_to_leave_out(peer: str, trains: bool) -> str | None:
    if peer == "inductor":
        return None
    missing = [module for module in (peer, "onnx") if not is_installed(module)]
    return "it does not train" if trains else f"{missing[0]} is not installed" if missing else None
