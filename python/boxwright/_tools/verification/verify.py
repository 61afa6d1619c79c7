"""`boxwright.verify`."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from boxwright._agreement.findings import Fault
from boxwright._agreement.named_results import leaves_of
from boxwright._agreement.repeatable_call import Function, RepeatableCall
from boxwright._compile import compile, original_of
from boxwright._engine.arguments import check_call, describe_arguments
from boxwright._engine.engine import Engine
from boxwright._engine.program import PROFILE
from boxwright._errors import input_error_like
from boxwright._locks import CAPTURE_LOCK
from boxwright._saved.loaded import LoadedModel, load
from boxwright._settings import Settings
from boxwright._tools.verification import saved_models
from boxwright._tools.verification.fault_locator import FaultLocator
from boxwright._tools.verification.report import Verification
from boxwright._tools.verification.submodule_compiler import SubmoduleCompiler
from boxwright._torch.compiler import count_graph_breaks, is_compiled_in_place
from boxwright._torch.modules import Arguments, module_of
from boxwright._torch.patching import Patch, patched


def verify(
    model: Function,
    args: tuple[Any, ...],
    *,
    kwargs: Mapping[str, Any] | None = None,
    saved: str | os.PathLike[str] | LoadedModel | None = None,
) -> Verification:
    """Calls `model` in eager, compiled and in float64, and says whether they agree, and if not, why.

    Gradients are compared too, in train mode or if an argument requires one. The model, the arguments and the random
    generators are left as they were.

    Args:
        model: An `nn.Module` or a function, or what `boxwright.compile` or `torch.compile` made of one.
        args: Its arguments, such as `([image],)`.
        kwargs: Its arguments by name.
        saved: A file that was exported from `model`, to be checked in the place of a compiled model.

    Raises:
        InputError: The model raises in eager too.
    """
    _check_arguments(model, args, kwargs)
    original, arguments = original_of(model), (args, dict(kwargs or {}))
    if saved is not None and not isinstance(saved, LoadedModel):
        saved = load(saved, threads=torch.get_num_threads())
    is_compiled = original is not model or is_compiled_in_place(model)
    compiled = saved or (model if is_compiled else compile(model))
    with CAPTURE_LOCK, torch.inference_mode(False):
        return _verify(original, arguments, compiled)


def _check_arguments(model: object, args: object, kwargs: object) -> None:
    prefix = "boxwright: verify:"
    if isinstance(model, (LoadedModel, str, os.PathLike)):
        raise TypeError(f"{prefix} a saved model is checked against its original: verify(model, args, saved=file)")
    check_call("verify", model, args, kwargs)
    if isinstance(original_of(model), nn.parallel.DistributedDataParallel):
        raise TypeError(f"{prefix} model: expected the module that DistributedDataParallel wraps")


def _verify(model: Function, arguments: Arguments, compiled: Function) -> Verification:
    saved = compiled if isinstance(compiled, LoadedModel) else None
    compiler = SubmoduleCompiler(model, _settings_of(compiled))
    differentiates = saved is None and _wants_gradients(model, compiler, arguments)
    call = compiler.repeatable(saved_models.called_like(saved, model) if saved else model, arguments, differentiates)
    try:
        check = compiler.check(call, is_part=False)
    except Exception as error:
        cause = f"verify: the model raises in eager: {type(error).__name__}: {error}"
        failure = input_error_like(error, cause, compiler.origins.of_exception(error))
        failure._arguments = describe_arguments(model, *arguments)
        raise failure from error

    usage = _Usage()
    findings = check.of(compiled if saved else usage.watching(compiled))
    locator = FaultLocator(compiler, strict=findings.error is not None)
    fault = None
    if not findings.ok:
        fault = _fault_of_file(saved, model, call, compiler) if saved else None
        fault = fault or locator.fault_in(call, findings)
    elif check.bounds.is_half and check.eager.watcher.selecting_paths() and not saved:
        fault = locator.fault_between_cuts(call)

    results = check.eager.outcome.results, check.found.results

    def drawing(class_names: Sequence[str] | None) -> Any:
        from boxwright._tools.verification.side_by_side import side_by_side

        names = class_names or (saved.class_names if saved else None)
        return side_by_side(model, arguments, results, findings.detections, names)

    return Verification(findings, fault, usage.fallbacks, saved is not None or usage.ran_compiled, drawing)


def _settings_of(compiled: object) -> Settings:
    engine = getattr(compiled, "_boxwright_engine", None)
    return dataclasses.replace(engine.settings, strict=False) if engine else Settings(False, False, None)


def _wants_gradients(model: Function, compiler: SubmoduleCompiler, arguments: Arguments) -> bool:
    own = module_of(model)
    is_training = any(module.training for module in (compiler.modules if own is None else [own]))
    given = leaves_of(arguments, "").values()
    return is_training or any(isinstance(leaf, Tensor) and leaf.requires_grad for leaf in given)


def _fault_of_file(
    saved: LoadedModel, model: Function, call: RepeatableCall, compiler: SubmoduleCompiler
) -> Fault | None:
    """None if the model is wrong when it is compiled here too."""
    if fault := saved_models.first_other_weight(saved, model):
        return fault
    if not compiler.check(call, is_part=True).of(saved_models.called_like(saved, compile(model))).ok:
        return None
    causes = "from other code or settings, such as a threshold or train mode, or for other arguments"
    return Fault("", f"Compiled here, the model passes. The file may have been exported {causes}.")


class _Usage:
    """How much of a call ran in Boxwright."""

    def __init__(self) -> None:
        self.fallbacks: list[str] = []
        self.ran_compiled = False

    def watching(self, compiled: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            engines: list[Engine] = []
            steps: list[Any] = []

            def note(original: Function, engine: Engine, *arguments: Any) -> Any:
                engines.append(engine)
                return original(engine, *arguments)

            breaks, token = count_graph_breaks(), PROFILE.set(steps)
            try:
                with patched(Patch(Engine, "__call__", note)):
                    return compiled(*args, **kwargs)
            finally:
                PROFILE.reset(token)
                self._conclude(engines, bool(steps), count_graph_breaks() > breaks)

        return call

    def _conclude(self, engines: list[Engine], ran_steps: bool, has_broken: bool) -> None:
        self.fallbacks = list(dict.fromkeys(reason for engine in engines for reason in engine.reports.reasons()))
        self.ran_compiled = ran_steps or (bool(engines) and not self.fallbacks)
        if not engines:
            self.fallbacks.append("torch.compile handed nothing to Boxwright; is its backend 'boxwright'?")
        elif has_broken or len({id(engine.reports) for engine in engines}) > 1:
            self.fallbacks.append("torch.compile broke its graph; fullgraph=True or TORCH_LOGS=graph_breaks says where")
