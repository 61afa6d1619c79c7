"""Grows a program from a seed. Each statement is tried in eager, on all the calls, before it is kept.

It tracks which values are *exact*: any right implementation gives them bit for bit. Only those are compared, sorted or
rounded, so that a difference in the last bit never becomes a large one.
"""

from __future__ import annotations

import functools
import math
import random
from typing import Any

import torch
from torch import Tensor

from tools.fuzz.operands import Operands, share_memory
from tools.fuzz.program import Call, Program, names_in, new_namespace
from tools.fuzz.statements import KINDS, Kind
from tools.fuzz.tensors import LAYOUTS

EAGER_ERRORS = (RuntimeError, IndexError, ValueError, TypeError, ZeroDivisionError, AssertionError)
_HALVES = (torch.float16, torch.bfloat16)
_INTEGERS = (torch.int64, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool, torch.bool)
# The sizes A, B and C change from call to call, and K does not.
_SHAPES = ("ABC", "ABC", "AB", "AB", "ABK", "AK", "AKBC", "AKBC", "BC", "AA", "A", "C", "K", "A1", "1B1", "A1C", "")
_SIZES = (0, 1, 1, 2, 2, 3, 3, 4, 5, 6, 8, 9, 17)
_LARGE_ELEMENTS = 70_000  # Enough for several tasks of a loop.
_MOST_ELEMENTS = 300_000
_LARGEST_VALUE = 1024


def generate(seed: int) -> Program:
    return _Generator(seed).program()


def _is_on_grid(tensor: Tensor) -> bool:
    """Products of such values, and sums of them up to the largest value, are exact in float32."""
    return not tensor.is_floating_point() or not (tensor.detach().double() * 64).frac().any()


def is_view_without_history(tensor: Tensor) -> bool:
    """In eager, a view taken under `no_grad` says that it requires a gradient, but passes none on."""
    return tensor.requires_grad and tensor.grad_fn is None and tensor._base is not None


def _is_tame(tensor: Tensor) -> bool:
    if tensor.numel() > _MOST_ELEMENTS or tensor.dim() > 6:
        return False
    return tensor.numel() == 0 or bool(tensor.detach().double().abs().max() <= _LARGEST_VALUE)


@functools.cache
def _saved_by(kind: type) -> list[str]:
    return [name.removeprefix("_raw") for name in dir(kind) if name.startswith("_raw_saved_")]


class _Generator:
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._choose = choose = random.Random(seed)
        self._has_halves = choose.random() < 0.08
        self._floats = [torch.float32] * 5 + [torch.float64] + list(_HALVES) * 2 * self._has_halves
        self._wants_gradients = choose.random() < 0.7
        self._is_large = choose.random() < 0.04
        self._weights: dict[str, str] = {}
        self._statements: list[str] = []
        self._calls = self._draw_calls()
        self._names = list(self._calls[0].arguments)[::-1]
        self._inexact: set[str] = set()
        self._refusing: set[int] = set()  # The calls in which eager has raised.
        self._replay()

    def program(self) -> Program:
        choose = self._choose
        length = choose.randint(3, 14)
        for _ in range(length * 10):
            if len(self._statements) < length:
                self._attempt(choose.choices(KINDS, [kind.weight for kind in KINDS])[0])
        unread = [name for name in self._names if sum(name in names_in(line) for line in self._statements) == 1]
        results = [*unread[-3:], *choose.sample(self._names, min(2, len(self._names)))]
        threads = choose.randint(1, 3) if self._is_large else 1
        return Program(self._seed, self._weights, self._statements, results, self._calls, threads, self._has_halves)

    def _history(self, dtype: torch.dtype, *kinds: str) -> str:
        return self._choose.choice(["", *kinds]) if self._wants_gradients and dtype.is_floating_point else ""

    def _sample(self, shape: list[int], dtype: torch.dtype, layout: str, history: str) -> str:
        options = [repr(layout), repr(history)] if history else [repr(layout)] * (layout != "dense")
        return f"sample({', '.join(map(str, [self._choose.randrange(1000), shape, dtype, *options]))})"

    def _draw_calls(self) -> list[Call]:
        choose = self._choose
        forms = []
        for index in range(choose.randint(1, 3)):
            dtype = choose.choice(self._floats if choose.random() < (0.6 if index else 0.9) else _INTEGERS)
            letters = choose.choice(_SHAPES if index else _SHAPES[:10])
            forms.append((letters, dtype, self._history(dtype, "leaf", "leaf", "copy")))
        fixed = {"1": 1, "K": choose.choice([1, 2, 3, 4, 8, 17])}
        calls = []
        for number in choose.sample(range(3), 3):
            sizes = fixed | {letter: choose.choice(_SIZES if number else _SIZES[3:]) for letter in "ABC"}
            while self._is_large and not number:
                sizes[choose.choice("ABC")] += choose.choice([1, 7, 30])
                if max(math.prod(sizes[letter] for letter in letters) for letters, *_ in forms) > _LARGE_ELEMENTS:
                    break
            arguments = {}
            for index, (letters, dtype, history) in enumerate(forms):
                layout = choose.choice(["dense"] * 4 + list(LAYOUTS))
                arguments[f"a{index}"] = self._sample([sizes[letter] for letter in letters], dtype, layout, history)
            calls.append(Call(arguments, records=not number or choose.random() < 0.9))
        return calls

    def _add_weight(self, shape: list[int], dtype: torch.dtype) -> str:
        name = f"w{len(self._weights)}"
        layout = self._choose.choice(["dense", "dense", "reversed"])
        self._weights[name] = self._sample(shape, dtype, layout, self._history(dtype, "leaf"))
        return name

    def _run(self, statement: str, number: int) -> None:
        variables = self._variables[number]
        for name in names_in(statement):
            if name in self._weights and name not in variables:
                variables[name] = eval(self._weights[name], variables)
        with torch.set_grad_enabled(self._calls[number].records):
            exec(statement, variables)

    def _replay(self) -> None:
        self._variables: dict[int, dict[str, Any]] = {}
        for number in sorted({*range(len(self._calls))} - self._refusing):
            self._variables[number] = variables = new_namespace()
            variables.update((name, eval(source, variables)) for name, source in self._calls[number].arguments.items())
            for statement in self._statements:
                self._run(statement, number)

    def _attempt(self, kind: Kind) -> None:
        choose = self._choose
        exact = [name for name in self._names if name not in self._inexact]
        if not exact:
            return
        calls, dtypes = list(self._variables.values()), [*self._floats, *_INTEGERS]
        fields = Operands(
            choose, calls, exact if kind.decides else self._names, exact, dtypes, self._add_weight, kind.writes
        )
        target = fields.subject if kind.writes else f"v{len(self._statements)}"
        if kind.writes and any(0 in call[target].stride() and call[target].numel() for call in calls):
            return
        if kind.writes and not any(call[target].numel() for call in calls):  # Eager checks no dtype for these.
            return
        try:
            source = choose.choice(kind.templates).format_map(fields)
        except (ValueError, IndexError):
            return
        if self._wants_gradients and ".data" in source:  # Eager's backward would not notice, and give nonsense.
            return
        statement = source if kind.writes else f"{target} = {source}"
        if self._wants_gradients and choose.random() < (0.2 if kind.writes else 0.04):
            statement = f"with torch.no_grad(): {statement}"

        operands = names_in(source)
        is_exact = not kind.rounds and self._inexact.isdisjoint(operands)
        if self._accepts(statement, target, kind, is_exact):
            self._statements.append(statement)
            new = [name for name in (*operands, target) if name not in self._names]
            self._names += dict.fromkeys(new)
            self._note_rounding(target, is_exact)
        elif kind.writes:
            self._replay()

    def _accepts(self, statement: str, target: str, kind: Kind, is_exact: bool) -> bool:
        # Now and then a call is kept that eager refuses, which compiled code must refuse too.
        may_refuse = self._choose.random() < 0.05 and not kind.writes
        refusing = set()
        for number, variables in self._variables.items():
            try:
                self._run(statement, number)
                if not _is_tame(variables[target]) or not (is_exact or variables[target].is_floating_point()):
                    return False
                if is_view_without_history(variables[target]) and self._calls[number].records:
                    return False
                if kind.writes:
                    self._check_history(variables)
            except EAGER_ERRORS:
                if not may_refuse:
                    return False
                refusing.add(number)
        if refusing == self._variables.keys():
            return False
        self._refusing |= refusing
        for number in refusing:
            del self._variables[number]
        return True

    def _check_history(self, variables: dict[str, Any]) -> None:
        """Raises if a write has spoilt a view, or something that backward needs."""
        pending = [variables[name].grad_fn for name in self._names]
        seen = set()
        while pending:
            if (node := pending.pop()) is not None and node not in seen:
                seen.add(node)
                pending += [earlier for earlier, _ in node.next_functions]
                kind: type = type(node)
                for name in _saved_by(kind):
                    getattr(node, name)

    def _note_rounding(self, target: str, is_exact: bool) -> None:
        calls = self._variables.values()
        # Half types are computed in float32, where eager rounds at every step.
        is_exact = is_exact and all(
            _is_on_grid(call[target]) and (call[target].dtype not in _HALVES or bool((call[target].abs() < 2).all()))
            for call in calls
        )
        if not is_exact:
            self._inexact.update(
                name for name in self._names if any(share_memory(call[name], call[target]) for call in calls)
            )
