"""Where the time of one call goes."""

from __future__ import annotations

import dataclasses
import json
import os
from pathlib import Path

_ROWS_SHOWN = 30


@dataclasses.dataclass(frozen=True)
class KernelTime:
    """The time of one step of a program: a kernel or a fused loop.

    Attributes:
        name: The kind of step.
        module: The module and the source line that it came from.
        detail: The algorithm and the sizes, where there is a choice.
        start: When it started, in seconds from the start of the program.
        seconds: How long it took.
        flops: Its arithmetic by the op's definition. Zero for all but convolutions and matrix products.
        executed_flops: The arithmetic that was really done, which is less with Winograd or on sparse pixels.
        depth: How many branches and loops it is within. The time of an `if` or a `map` is without their steps'.
    """

    name: str
    module: str
    detail: str
    start: float
    seconds: float
    flops: float
    executed_flops: float
    depth: int = 0


@dataclasses.dataclass(frozen=True)
class Profile:
    """Where the time of one call went. `profile` returns it, and printing it shows the slowest steps.

    Attributes:
        kernels: The steps, in the order that they ran.
        seconds: The whole call, with the checks before it.
        peak_flops: The most float32 arithmetic that the call's threads can do in a second, measured on the spot.
    """

    kernels: list[KernelTime]
    seconds: float
    peak_flops: float

    def __str__(self) -> str:
        return self.table(_ROWS_SHOWN)

    def table(self, rows: int | None = None) -> str:
        """The slowest `rows` steps, or all of them, and then the totals for each kind of step."""
        slowest = sorted(self.kernels, key=lambda kernel: -kernel.seconds)[:rows]
        kinds: dict[str, list[KernelTime]] = {}
        for kernel in self.kernels:
            kinds.setdefault(kernel.name, []).append(kernel)
        totals = sorted(kinds.items(), key=lambda kind: -sum(kernel.seconds for kernel in kind[1]))
        return "\n".join(
            [
                f"{self.seconds * 1e3:.1f} ms in {len(self.kernels)} steps",
                f"FMA peak: {self.peak_flops / 1e9:.0f} GFLOP/s",
                f"{'ms':>9} {'of call':>7} {'GFLOP/s':>8} {'of peak':>7}  step",
                *(
                    self._row([k], " ".join(filter(None, (k.name, k.detail, k.module and f"at {k.module}"))))
                    for k in slowest
                ),
                "",
                *(self._row(kernels, f"all {len(kernels)} {name}") for name, kernels in totals),
            ]
        )

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes Chrome's trace format, which chrome://tracing and Perfetto open."""
        events = [
            {
                "name": kernel.name,
                "ph": "X",
                "pid": 0,
                "tid": 0,
                "ts": kernel.start * 1e6,
                "dur": kernel.seconds * 1e6,
                "args": {"module": kernel.module, "detail": kernel.detail, **self._rates([kernel])},
            }
            for kernel in self.kernels
        ]
        Path(path).write_text(json.dumps({"traceEvents": events}))

    def _rates(self, kernels: list[KernelTime]) -> dict[str, float]:
        seconds = max(sum(kernel.seconds for kernel in kernels), 1e-9)
        return {
            "GFLOP/s": sum(kernel.flops for kernel in kernels) / seconds / 1e9,
            "share of peak": sum(kernel.executed_flops for kernel in kernels) / seconds / self.peak_flops,
        }

    def _row(self, kernels: list[KernelTime], label: str) -> str:
        seconds = sum(kernel.seconds for kernel in kernels)
        speed, share = self._rates(kernels).values()
        rates = f"{speed:8.0f} {share:7.0%}" if speed else " " * 16
        return f"{seconds * 1e3:9.2f} {seconds / self.seconds:7.1%} {rates}  {label}"
