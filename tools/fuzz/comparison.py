"""Runs a program in eager and compiled, and says whether they agree."""

from __future__ import annotations

import dataclasses
import random
import re
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

import boxwright
from tools.fuzz.generator import EAGER_ERRORS
from tools.fuzz.program import Call, Program, names_in, new_namespace
from tools.fuzz.tensors import LAYOUTS, leaf_behind, sample

# Relative to the largest element, or to 1.
_TOLERANCE, _HALF_TOLERANCE = 1e-4, 5e-2
# The documented limits. Any other refusal is a failure.
_LIMITS = {
    "a write that may or may not reach a reshaped or windowed alias": "share memory for some strides",
    "a write to an expanded tensor": "write to an expanded tensor",
    "a write that gives a detached tensor a gradient": "a detached tensor is given a gradient",
    "a write to an argument that overlaps itself": "shares memory with another tensor or itself",
    "an index that is a mask without dimensions": "mask without dimensions",
    "contiguous() under no_grad": "keeps a tensor's gradient only for some strides",
    "what eager takes only if empty or 0-d": "matmul: is not defined on bool|roll: dim|cumsum: cannot write",
    "a second backward through a call that wrote to a weight": "backward through the graph a second time",
    "out= of another dtype": "but out is",
}


class Outcome(NamedTuple):
    verdict: Literal["agreed", "refused", "failed"]
    reason: str = ""
    gradients: int = 0  # How many were compared.


def _sample_in_float64(seed: int, shape: list[int], dtype: torch.dtype, *others: str) -> Tensor:
    return sample(seed, shape, torch.float64 if dtype is torch.float32 else dtype, *others)


class _Side:
    """The program with weights of its own."""

    def __init__(self, program: Program, prepare: Callable[[Any], Any], in_float64: bool = False) -> None:
        self._namespace: dict[str, Any] = new_namespace() | ({"sample": _sample_in_float64} if in_float64 else {})
        exec(program.definition(), self._namespace)
        self._function = prepare(self._namespace["program"])
        self._weights = {name: self._namespace[name] for name in program.weights if name in self._namespace}
        self._names = program.results

    def forward(self, call: Call) -> dict[str, Tensor]:
        """The results, and all that the call may have written."""
        arguments = {name: eval(source, self._namespace) for name, source in call.arguments.items()}
        sources = arguments | self._weights
        self._leaves = {name: leaf_behind(tensor) for name, tensor in sources.items() if tensor.requires_grad}
        around = {f"the memory around {name}": each._base for name, each in sources.items() if each._base is not None}
        with torch.set_grad_enabled(call.records):
            results = self._function(*arguments.values())
        results = results if call.records else [each.detach() for each in results]  # See `is_view_without_history`.
        return {f"result {name}": each for name, each in zip(self._names, results, strict=True)} | sources | around

    def backward(self, outputs: list[Tensor], retain: bool) -> dict[str, Tensor | None]:
        seeds = [sample(i, each.shape, each.dtype, "reversed") for i, each in enumerate(outputs)]
        found = torch.autograd.grad(outputs, list(self._leaves.values()), seeds, retain, allow_unused=True)
        return {f"the gradient of {name}": each for name, each in zip(self._leaves, found, strict=True)}


def _describe(tensor: Tensor | None) -> str:
    if tensor is None:
        return "None"
    return f"{tensor.dtype}{list(tensor.shape)}{', which requires a gradient' * tensor.requires_grad}"


def _differences(found: dict[str, Any], expected: dict[str, Any], tolerance: float, in_float64: bool) -> Iterator[str]:
    for name, wanted in expected.items():
        ours = found[name]
        theirs = wanted.to(ours.dtype) if in_float64 and wanted is not None and ours is not None else wanted
        if _describe(ours) != _describe(theirs):
            yield f"{name}: expected {_describe(theirs)}, got {_describe(ours)}"
        elif theirs is not None and not torch.equal(ours, theirs):
            slack = tolerance * max(theirs.abs().max().item(), 1) if theirs.is_floating_point() else 0
            if len(wrong := (~((ours.double() - theirs.double()).abs() <= slack)).nonzero()):
                place = tuple(wrong[0].tolist())
                yield f"{name}: expected {theirs[place].item()} at {list(place)}, got {ours[place].item()}"


def compare(program: Program, compiler: Callable[..., Any] = boxwright.compile) -> Outcome:
    """Where a long sum cancels, it may be eager that is off. So float64 has the last word on a value."""
    outcome = _compare(program, compiler, in_float64=False)
    if outcome.verdict == "failed" and " at [" in outcome.reason:
        second = _compare(program, compiler, in_float64=True)
        return second if second.verdict == "agreed" else outcome
    return outcome


def _compare(program: Program, compiler: Callable[..., Any], in_float64: bool) -> Outcome:
    eager = _Side(program, lambda function: function, in_float64)
    compiled = _Side(program, lambda function: compiler(function, strict=True, options={"threads": program.threads}))
    tolerance = _HALF_TOLERANCE if program.has_halves else _TOLERANCE
    gradients = 0
    for call in program.calls:
        try:
            expected = eager.forward(call)
        except EAGER_ERRORS as error:
            if "a leaf Variable" in str(error) and _is_fine_when_dense(program, call):
                break  # Eager takes a view for a leaf, once another view has given their base a history.
            outcome = _refuses_too(compiled, call, error)
            if outcome.verdict != "agreed" or program.weights:  # Eager may have written to them before it raised.
                return outcome._replace(gradients=gradients)
            continue
        try:
            found = compiled.forward(call)
        except Exception as error:
            return _outcome_of(error)
        if difference := next(_differences(found, expected, tolerance, in_float64), None):
            return Outcome("failed", difference)

        # First some of the results, which leaves the others without a gradient, and then all.
        names = [name for name, tensor in expected.items() if tensor.requires_grad and "around" not in name]
        some = [name for name in names if random.Random(f"{program.seed}{name}").random() < 0.4]
        for chosen, retain in ((some if program.seed % 3 == 0 else [], True), (names, False)):
            try:
                wanted = eager.backward([expected[name] for name in chosen], retain) if chosen else {}
            except RuntimeError:  # The program has overwritten what eager's backward needs.
                break
            try:
                given = compiled.backward([found[name] for name in chosen], retain) if chosen else {}
            except Exception as error:
                return _outcome_of(error)
            if difference := next(_differences(given, wanted, tolerance, in_float64), None):
                return Outcome("failed", f"{difference}, from {', '.join(chosen)}")
            gradients += len(wanted)
    return Outcome("agreed", gradients=gradients)


def _is_fine_when_dense(program: Program, call: Call) -> bool:
    dense = {name: re.sub("|".join(LAYOUTS), "dense", source) for name, source in call.arguments.items()}
    try:
        _Side(program, lambda function: function).forward(call._replace(arguments=dense))
    except EAGER_ERRORS:
        return False
    return True


def _refuses_too(compiled: _Side, call: Call, refusal: Exception) -> Outcome:
    try:
        compiled.forward(call)
    except boxwright.InputError:
        return Outcome("agreed")
    except Exception as error:
        return _outcome_of(error)
    return Outcome("failed", f"no error: eager raises {refusal!r}")


def _outcome_of(error: Exception) -> Outcome:
    for limit, words in _LIMITS.items():
        if isinstance(error, boxwright.Error) and re.search(words, str(error)):
            return Outcome("refused", limit)
    return Outcome("failed", f"{type(error).__name__}: {error}")


def shrunk(program: Program, compiler: Callable[..., Any] = boxwright.compile) -> Program:
    """A smaller program that fails in the same way."""

    def way(candidate: Program) -> tuple[str, str]:
        verdict, reason, _ = compare(candidate, compiler)
        return verdict, reason[:6]

    wanted = way(program)
    while smaller := next((each for each in _smaller_than(program) if way(each) == wanted), None):
        program = smaller
    return program


def _smaller_than(program: Program) -> Iterator[Program]:
    for field in ("calls", "results", "statements"):
        items = getattr(program, field)
        for index in reversed(range(len(items))):
            smaller = dataclasses.replace(program, **{field: items[:index] + items[index + 1 :]})
            source = smaller.calls and smaller.definition()
            if source and all(name[0] != "v" or f"{name} = " in source for name in names_in(source)):
                yield smaller
