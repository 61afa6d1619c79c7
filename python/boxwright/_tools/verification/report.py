"""The result of `boxwright.verify`, and its text."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from boxwright._agreement.findings import CutMargin, DetectionCheck, Fault, Findings, TensorCheck, Unmatched
from boxwright._values.wording import counted

_MOST_LINES = 10  # Of one list. The JSON has them all.
_CUTS = {
    "score": "the score threshold",
    "threshold": "a threshold",
    "top-k": "the top-k cut",
    "NMS": "the NMS threshold",
    "NMS order": "the score of its rival in NMS",
    "order": "the next in order",
    "argmax": "the maximum",
    "rounding": "a step in rounding",
}


class Verification:
    """What `verify` returns. Print it for the report.

    Attributes:
        ok: Whether the compiled model ran, and agrees with eager but for rounding and near ties.
        module: The name of the first module that diverges, or None. The model itself is "".
        fallbacks: Each reason for which something ran in PyTorch, and so was not put to the test.
    """

    def __init__(
        self,
        findings: Findings,
        fault: Fault | None,
        fallbacks: list[str],
        ran_compiled: bool,
        drawing: Callable[[Sequence[str] | None], Any],
    ) -> None:
        self.ok = findings.ok and fault is None and ran_compiled
        self.module = None if fault is None else fault.module
        self.fallbacks = fallbacks
        self._findings, self._fault, self._ran_compiled, self._drawing = findings, fault, ran_compiled, drawing

    def __bool__(self) -> bool:
        return self.ok

    def as_dict(self) -> dict[str, Any]:
        """What `boxwright verify --json` prints."""
        head = {"ok": self.ok, "summary": self._summary(), "module": self.module, "fallbacks": list(self.fallbacks)}
        return head | {"explanation": self._fault and self._fault.explanation} | dataclasses.asdict(self._findings)

    def draw(self, path: str | os.PathLike[str], class_names: Sequence[str] | None = None) -> None:
        """Saves a picture of eager's detections beside the compiled model's. It needs Pillow."""
        if not self._findings.detections:
            raise ValueError("boxwright: draw: there are no detections to draw, which need boxes and scores by name")
        self._drawing(class_names).save(path)

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _summary(self) -> str:
        findings = self._findings
        if findings.error:
            return "FAILED: the compiled model raises, and eager does not."
        if not findings.ok or self._fault:
            return "FAILED: the compiled model differs from eager."
        if not self._ran_compiled:
            return "FAILED: all of the model ran in PyTorch, so nothing was verified."
        ties = f", but for {counted(len(findings.ties), 'near tie')}" if findings.ties else ""
        untested = " Part of it ran in PyTorch." if self.fallbacks else ""
        return f"OK: the compiled model agrees with eager{ties}.{untested}"

    def _lines(self) -> Iterator[str]:
        findings = self._findings
        yield self._summary()
        if self._fault:
            yield f"The first module that diverges: {self._fault.module or 'the model itself'}"
            yield f"  {self._fault.explanation}"
        if findings.error:
            yield from ("", findings.error)
        if self.fallbacks:
            yield from ("", "Ran in PyTorch:", *(f"  {line}" for each in self.fallbacks for line in each.splitlines()))
        for check in findings.detections:
            yield from ("", *_detection_lines(check))
        for title, checks in (("tensor", findings.tensors), ("gradient", findings.gradients)):
            if checks:
                yield from ("", *_table(title, checks))
        shown = [entry.sat_on for check in findings.detections for entry in check.unmatched]
        if ties := [f"  {_margin(tie)}" for tie in findings.ties if tie not in shown]:
            yield from ("", "Near ties that the compiled model took the other way:", *_first_of(ties))
        if findings.notes:
            yield from ("", *findings.notes)


def _first_of(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _MOST_LINES + 1 else [*lines[:_MOST_LINES], f"  and {len(lines) - _MOST_LINES} more"]


def _detection_lines(check: DetectionCheck) -> Iterator[str]:
    counts = f"{counted(check.eager, 'detection')} in eager, {check.compiled} compiled, {check.matched} matched"
    yield f"{check.name}: {counts}: {check.verdict}"
    yield from _first_of([_unmatched(entry) for entry in check.unmatched])
    if check.columns:
        yield from (f"  {line}" for line in _table("matched", check.columns))


def _unmatched(entry: Unmatched) -> str:
    label = "" if entry.label is None else f"label {entry.label}, "
    problem = entry.problem if entry.difference is None else f"{entry.problem} off by {entry.difference:.3g}"
    what = f"  {problem}: {label}score {entry.score:.6f}, box ({', '.join(f'{side:.1f}' for side in entry.box)})"
    if entry.sat_on is None:
        return what
    return f"{what}\n    {'a near tie' if entry.is_tie else 'no tie explains it; nearest'}: {_margin(entry.sat_on)}"


def _margin(tie: CutMargin) -> str:
    place = f" at {tie.at}" if tie.at else ""
    return f"{tie.margin:.2g} from {_CUTS[tie.cut]} ({tie.value:.8g} against {tie.limit:.8g}){place}"


def _table(title: str, checks: list[TensorCheck]) -> list[str]:
    """A long one starts with the worst."""
    if len(checks) > _MOST_LINES + 1:
        checks = sorted(checks, key=lambda check: (check.ok, -(check.difference or 0)))
    rows = [(title, "from eager", "from float64", "eager from float64", "")]
    for check in checks:
        figures = ("" if each is None else f"{each:.1e}" for each in (check.difference, check.error, check.eager_error))
        rows.append((check.name, *figures, check.verdict if check.ok else f"WRONG: {check.verdict}"))  # type: ignore[arg-type]
    widths = [max(map(len, column)) for column in zip(*rows[: _MOST_LINES + 2], strict=True)]
    head, *lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    wrong = sum(not check.ok for check in checks[_MOST_LINES:])
    lines = _first_of(lines)
    if len(lines) < len(checks):
        lines[-1] = f"{lines[-1].strip()}, of which {wrong or 'none'} wrong"
    return [head, *lines]
