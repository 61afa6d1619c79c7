"""Finds the first module that diverges.

Each module that the model calls is compiled alone and given eager's inputs, so that no error or tie from before it can
be blamed on it. The search goes on inside the first that fails. When all the parts of a failing module pass, the fault
is in its own code, or it needs several parts to be compiled together, as fusion does. The module is then compiled
whole, with one part's result after another as an extra output.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from boxwright._agreement.decisions import CallPath
from boxwright._agreement.findings import Fault, Findings
from boxwright._agreement.repeatable_call import Function, RepeatableCall, copy_of
from boxwright._agreement.watching import Watcher
from boxwright._errors import UnsupportedError
from boxwright._tools.verification.submodule_compiler import SubmoduleCompiler, kept
from boxwright._torch.hooks import tapped
from boxwright._torch.modules import Arguments, Proceed


class _Recorder(Watcher):
    """Keeps the arguments of the outermost calls that can be made again."""

    def __init__(self, call: RepeatableCall, compiler: SubmoduleCompiler) -> None:
        super().__init__(call.model, compiler.origins)
        self.arguments: dict[CallPath, Arguments] = {}
        call.eager(self.watching(), backward=False)

    def call_module(self, path: CallPath, arguments: Arguments, proceed: Proceed) -> Any:
        if not any(path[:length] in self.arguments for length in range(len(path))):
            with contextlib.suppress(UnsupportedError):
                self.arguments[path] = copy_of(arguments)
        return proceed()


class FaultLocator:
    def __init__(self, compiler: SubmoduleCompiler, strict: bool) -> None:
        self._compiler = compiler
        self._strict = strict

    def fault_in(self, call: RepeatableCall, findings: Findings) -> Fault:
        """`call` is known to fail, with these findings."""
        recorder = _Recorder(call, self._compiler)
        for _, part in self._parts(recorder, call):
            if (failure := self._failure_of(part, self._compiler.compile(part.model, self._strict))) is not None:
                return self.fault_in(part, failure)

        name, symptom = self._compiler.name_of(call.model), _symptom_in(findings)
        if not recorder.calls:
            return Fault(name, f"Compiled alone, on eager's inputs, {symptom}.")
        inner = None if findings.error or findings.results_agree else self._diverging_in_place(call, recorder, ())
        if inner is None:
            where = "in its own code, or in a pass across them"
            return Fault(name, f"Compiled, {symptom}. The modules that it calls pass alone, so the fault is {where}.")
        together = f"as a part of {name or 'the whole model'}"
        return Fault(
            self._compiler.name_of(inner[-1].module),
            f"It passes alone, but its result is wrong {together}, so the fault is in fusion or a pass across modules.",
        )

    def fault_between_cuts(self, call: RepeatableCall) -> Fault | None:
        """Checks the largest parts that select nothing. In a half type, these say more than the detections can."""
        recorder = _Recorder(call, self._compiler)
        selecting = recorder.selecting_paths()
        for path, part in self._parts(recorder, call):
            if any(each[: len(path)] == path for each in selecting):
                if fault := self.fault_between_cuts(part):
                    return fault
            elif (failure := self._failure_of(part, self._compiler.compile(part.model, False))) is not None:
                return self.fault_in(part, failure)
        return None

    def _parts(self, recorder: _Recorder, call: RepeatableCall) -> Iterator[tuple[CallPath, RepeatableCall]]:
        """Their arguments are let go of one by one, as they are large."""
        for path in list(recorder.arguments):
            yield path, self._compiler.repeatable(path[-1].module, recorder.arguments.pop(path), call.differentiates)

    def _failure_of(self, call: RepeatableCall, compiled: Function) -> Findings | None:
        try:
            check = self._compiler.check(call, is_part=True)
        except Exception:  # It cannot run without its caller.
            return None
        findings = check.of(compiled)
        return None if findings.ok else findings

    def _diverging_in_place(self, call: RepeatableCall, recorder: _Recorder, outer: CallPath) -> CallPath | None:
        """The innermost call in `outer` that is the first to give a wrong result from right arguments."""
        for path in recorder.calls:
            if path[:-1] == outer and self._is_wrong_in_place(call, recorder.returned, path, inputs=False):
                if self._is_wrong_in_place(call, recorder.calls, path, inputs=True):
                    return None
                return self._diverging_in_place(call, recorder, path) or path
        return None

    def _is_wrong_in_place(self, call: RepeatableCall, calls: list[CallPath], path: CallPath, inputs: bool) -> bool:
        module = path[-1].module
        number = [each for each in calls if each[-1].module is module].index(path)
        eager = tapped(call.model, [module], kept, inputs)
        compiled = self._compiler.compile(eager, strict=True)

        def tap_of(function: Function) -> Function:
            return lambda *args, **kwargs: function(*args, **kwargs)[1][number]

        failure = self._failure_of(self._compiler.repeatable(tap_of(eager), call.arguments, False), tap_of(compiled))
        if failure is None:
            return False
        return any(not each.ok and each.name.startswith("output") for each in failure.tensors) or any(
            not each.ok for each in failure.detections
        )


def _symptom_in(findings: Findings) -> str:
    if findings.error:
        return "it raises"
    if tensor := next((each for each in findings.tensors if not each.ok), None):
        size = f" by {tensor.difference:.2g} of its RMS" if tensor.difference else ""
        return f"its {tensor.name} differs{size}"
    if gradient := next((each for each in findings.gradients if not each.ok and findings.results_agree), None):
        return f"its results are right, but the gradient of {gradient.name} is not"
    return "its detections differ"
