"""The result of `boxwright.bench`."""

from __future__ import annotations

import dataclasses
from typing import Any

from boxwright._tools.bench.contenders import BASELINE, CONTENDERS, OURS
from boxwright._tools.bench.markdown import table


@dataclasses.dataclass(frozen=True)
class Timing:
    """Of one contender. One that failed has only its `failure`."""

    seconds: float | None = None  # The median of the rounds.
    speedup: float | None = None  # Eager's time over this one.
    rounds: list[float] = dataclasses.field(default_factory=list)
    first_call_seconds: float | None = None
    agrees: bool = False
    difference: str | None = None
    failure: str | None = None
    remarks: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """What `bench` returns. Print it for the table of times."""

    contenders: dict[str, Timing]
    left_out: dict[str, str]  # Why each of these peers did not run.
    threads: int
    trains: bool

    @property
    def ok(self) -> bool:
        """Whether Boxwright ran, and agreed with eager."""
        return self.contenders[OURS].agrees

    @property
    def speedup(self) -> float | None:
        """Eager's time divided by Boxwright's, or `None` if Boxwright failed."""
        return self.contenders[OURS].speedup

    def as_dict(self) -> dict[str, Any]:
        """The times and verdicts, as `boxwright bench --json` prints them."""
        return {"ok": self.ok, "speedup": self.speedup, **dataclasses.asdict(self)}

    def __str__(self) -> str:
        what = "Forward and backward, in train mode" if self.trains else "Inference"
        rounds = len(self.contenders[BASELINE].rounds)
        heading = ["contender", "median ms", "range ms", "over eager", "first call s", "results"]
        rows = [_row(name, timing) for name, timing in self.contenders.items()]
        notes = [f"{CONTENDERS[name].title}: {each}" for name, one in self.contenders.items() for each in one.remarks]
        notes += [f"{CONTENDERS[name].title} was left out: {reason}." for name, reason in self.left_out.items()]
        conditions = f"{what}; threads: {self.threads}; alternating rounds: {rounds}"
        return "\n\n".join([conditions, table(heading, rows), "\n".join([self._conclusion(), *notes])])

    def _conclusion(self) -> str:
        ours = self.contenders[OURS]
        if ours.seconds is None:
            return "Boxwright FAILED; `boxwright minify` can shrink the fault."
        if not ours.agrees:
            return "Boxwright's results DIFFER from eager's; `boxwright verify` says whether rounding explains it."
        # A peer whose results differ still counts: leaving it out could only flatter Boxwright.
        others = {name: each.seconds for name, each in self.contenders.items() if name != OURS and each.seconds}
        fastest = min(others, key=others.__getitem__)
        text = f"Boxwright runs at {ours.speedup:.2f}x the speed of eager"
        if fastest == BASELINE:
            return f"{text}."
        return (
            f"{text}, and {others[fastest] / ours.seconds:.2f}x that of {CONTENDERS[fastest].title}, the fastest peer."
        )


def _row(name: str, timing: Timing) -> list[str]:
    title = CONTENDERS[name].title
    if timing.seconds is None:
        return [title, "", "", "", "", f"FAILED: {timing.failure}"]
    median, least, most = map(_milliseconds, (timing.seconds, min(timing.rounds), max(timing.rounds)))
    verdict = "the reference" if name == BASELINE else "agree" if timing.agrees else f"DIFFER: {timing.difference}"
    return [title, median, f"{least} to {most}", f"{timing.speedup:.2f}x", f"{timing.first_call_seconds:.2f}", verdict]


def _milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:.{0 if seconds >= 0.1 else 1 if seconds >= 0.01 else 3}f}"
