"""Runs the calls of a compiled model. `engine` decides what each one runs, and `program_cache` finds or compiles it."""

from __future__ import annotations

import dataclasses


@dataclasses.dataclass(frozen=True)
class Stats:
    """What a compiled model has done so far. `stats` returns it.

    Attributes:
        compilations: How many programs have been compiled.
        fallbacks: Each reason for which something ran in PyTorch, once.
        capture_seconds: The time spent running the model's Python code to record its graphs.
        compile_seconds: The time spent optimising those graphs and turning them into programs.
        prepare_seconds: The time spent folding the weights and packing them for the kernels.
    """

    compilations: int
    fallbacks: list[str]
    capture_seconds: float
    compile_seconds: float
    prepare_seconds: float
