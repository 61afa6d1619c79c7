"""A random program: Python source, and the calls to make of it."""

from __future__ import annotations

import dataclasses
import re
from typing import Any, NamedTuple

import torch

from tools.fuzz.tensors import sample


class Call(NamedTuple):
    arguments: dict[str, str]  # Each is the source of a tensor.
    records: bool  # Whether gradients are on.


def new_namespace() -> dict[str, Any]:
    return {"__name__": "program", "torch": torch, "F": torch.nn.functional, "sample": sample}


def names_in(source: str) -> list[str]:
    """Arguments are a0, a1 and so on, weights w0, and values v0."""
    return list(dict.fromkeys(re.findall(r"\b[awv]\d+\b", source)))


@dataclasses.dataclass(frozen=True)
class Program:
    seed: int
    weights: dict[str, str]
    statements: list[str]
    results: list[str]
    calls: list[Call]
    threads: int
    has_halves: bool

    def definition(self) -> str:
        """Defines the weights that are used, and the function `program`."""
        # Assigning to a weight's name would make it a local variable.
        statements = [re.sub(r"\b(w\d+) ([-*]=)", r"\1[...] \2", line) for line in self.statements]
        body = [*statements, f"return [{', '.join(self.results)}]"]
        lines = [f"{name} = {self.weights[name]}" for name in names_in(" ".join(body)) if name in self.weights]
        lines.append(f"def program({', '.join(self.calls[0].arguments)}):")
        return "\n".join([*lines, *(f"    {line}" for line in body)])

    def __str__(self) -> str:
        lines = [f"# ./dev fuzz --seed {self.seed}; threads: {self.threads}", self.definition()]
        for arguments, records in self.calls:
            lines.append(f"{'' if records else 'with torch.no_grad(): '}program({', '.join(arguments.values())})")
        return "\n".join(lines)
