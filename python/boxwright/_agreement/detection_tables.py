"""Compares one image's detections as sets."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable

import torch
from torch import Tensor

from boxwright._agreement import matching
from boxwright._agreement.bounds import Bounds, rms_between
from boxwright._agreement.decisions import Decision
from boxwright._agreement.findings import CutMargin, DetectionCheck, TensorCheck, Unmatched
from boxwright._agreement.named_results import Table

_TOLERANCES = {
    "scores": matching.SCORE_TOLERANCE,
    "masks": matching.MASK_TOLERANCE,
    "keypoints": matching.KEYPOINT_TOLERANCE,
}
# Limits on the tolerance for boxes, as shares of the largest coordinate. They matter outside 50 to 1,000 pixels.
_BOX_SHARES = 5e-5, 1e-3


def form_of(table: Table) -> str:
    columns = sorted(table.columns.items())
    return ", ".join(f"{key}: rows of {each.dtype} {list(each.shape[1:])}" for key, each in columns)


class TableJudge:
    """Holds one compiled table, and the tolerances by which any eager run's is set against it."""

    def __init__(self, name: str, eager: Table, found: Table, reference: Callable[[], object], bounds: Bounds) -> None:
        self.name = name
        self.found = _columns_of(found)
        self._eager = _columns_of(eager)
        self._pairs = _pairs_of(self._eager, self.found)
        self._reference = reference
        self._bounds = bounds
        self._tolerances = {key: _tolerance_for(key, column) for key, column in self._eager.items()}
        self._columns: list[TensorCheck] = []

    def weigh_columns(self, shows_errors: bool) -> None:
        """A column that is beyond its tolerance still passes if it is as near to float64 as a dense tensor must be."""
        for key, column in self._eager.items() if self._pairs else ():
            if not column.is_floating_point():
                continue
            worst = float(torch.tensor([self._gap(key, column[i], j) for i, j in self._pairs]).max())
            is_close = worst <= self._tolerances[key]
            scale = rms_between((column[i], 0) for i, _ in self._pairs) or 1.0
            difference = rms_between((self.found[key][j], column[i]) for i, j in self._pairs) / scale
            check = TensorCheck(key, is_close, f"at most {worst:.2g} apart", difference)
            reference = self._reference() if shows_errors or not is_close else None
            if isinstance(reference, Table) and len(reference) == len(column):
                exact = _columns_of(reference)[key]
                error = rms_between((self.found[key][j], exact[i]) for i, j in self._pairs) / scale
                eager_error = rms_between((column[i], exact[i]) for i, _ in self._pairs) / scale
                check = dataclasses.replace(check, error=error, eager_error=eager_error)
                if not is_close and error <= self._bounds.factor * eager_error:
                    self._tolerances[key] = worst
                    verdict = f"{check.verdict}, and within {self._bounds.factor}x eager's error"
                    check = dataclasses.replace(check, ok=True, verdict=verdict)
            self._columns.append(check)

    def mismatches(self, table: Table, undecided: Tensor | None = None) -> dict[Hashable, Unmatched]:
        """By a key that names the same one in every run. Boolean masks count only if `undecided` pixels are given."""
        eager = _columns_of(table)
        pairs = _pairs_of(eager, self.found)
        found: dict[Hashable, Unmatched] = {}
        for row in sorted(set(range(len(table))) - {i for i, _ in pairs}):
            lost = _entry("lost", eager, row)
            found[self.name, "lost", lost.label, tuple(f"{side:.5g}" for side in lost.box)] = lost
        for row in sorted(set(range(len(self.found["scores"]))) - {j for _, j in pairs}):
            found[self.name, "extra", row] = _entry("extra", self.found, row)
        for key, column in eager.items():
            for i, j in pairs:
                if key == "masks" and column.dtype == torch.bool:
                    gap = 0.0 if undecided is None else float(((column[i] != self.found[key][j]) & ~undecided[i]).sum())
                else:
                    gap = self._gap(key, column[i], j)
                if not gap <= self._tolerances[key]:
                    found[self.name, key, j] = dataclasses.replace(_entry(key, self.found, j), difference=gap)
        return found

    def has_other_pixels(self, table: Table) -> bool:
        eager = _columns_of(table)
        if "masks" not in eager or eager["masks"].dtype != torch.bool:
            return False
        return any(not torch.equal(eager["masks"][i], self.found["masks"][j]) for i, j in _pairs_of(eager, self.found))

    def conclude(self, unmatched: list[Unmatched]) -> DetectionCheck:
        faults = sum(not each.is_tie for each in unmatched)
        is_in_order = matching.is_best_first(self.found) or not matching.is_best_first(self._eager)
        verdict = "the same, but for near ties" if unmatched else "the same"
        verdict = "they differ" if faults else verdict if is_in_order else "they are not in the order of their scores"
        wrong = {each.problem for each in unmatched if not each.is_tie}
        columns = [dataclasses.replace(each, ok=each.name not in wrong) for each in self._columns]
        counts = len(self._eager["scores"]), len(self.found["scores"]), len(self._pairs)
        return DetectionCheck(self.name, not faults and is_in_order, *counts, verdict, columns, unmatched)

    def by_recall(self, reference: Table) -> DetectionCheck:
        """For half types, in which eager itself loses detections."""
        recall = matching.recall(_columns_of(reference), self._eager, self.found)
        counts = len(self._eager["scores"]), len(self.found["scores"]), len(self._pairs)
        # What is invented counts as what is lost does.
        surplus = [
            count - recall.expected + missed
            for count, missed in zip(counts, (recall.missed_by_eager, recall.missed), strict=False)
        ]
        holds = recall.holds() and matching.Recall(recall.expected, surplus[1], surplus[0]).holds()
        verdict = (
            f"of float64's {recall.expected}, compiled misses {recall.missed} and adds {surplus[1]}; "
            f"eager misses {recall.missed_by_eager} and adds {surplus[0]}"
        )
        return DetectionCheck(self.name, holds, *counts, verdict)

    def _gap(self, key: str, expected: Tensor, row: int) -> float:
        found = self.found[key][row]
        if not found.numel() or torch.equal(expected, found):
            return 0.0
        gaps = (expected - found if found.is_floating_point() else expected.double() - found.double()).abs()
        return float(gaps.masked_fill((expected == found) | (expected.isnan() & found.isnan()), 0).max())


def decisions_on_scores(table: Table, decisions: Iterable[Decision]) -> list[Decision]:
    """Those that the table's scores went through."""
    best = table.columns["scores"][:4]
    return [
        decision for decision in decisions if not len(best) or any((decision.values == score).any() for score in best)
    ]


def nearest_decision(entry: Unmatched, decisions: Iterable[Decision]) -> CutMargin | None:
    """The one at which eager dropped an extra detection, or else the one that it passed most narrowly."""
    tests = [test for decision in decisions for test in decision.distances_of(entry.score)]
    failed = [margin for passed, margin in tests if not passed and entry.problem == "extra"]
    return failed[0] if failed else min((margin for _, margin in tests), key=lambda each: each.margin, default=None)


def _columns_of(table: Table) -> dict[str, Tensor]:
    columns = {"labels": torch.full((len(table),), -1), **table.columns}
    if (points := columns.get("keypoints")) is not None and points.shape[-1] == 3:
        columns |= {"keypoints": points[..., :2], "keypoints_confidence": points[..., 2:]}
    return columns


def _pairs_of(eager: dict[str, Tensor], found: dict[str, Tensor]) -> list[tuple[int, int]]:
    def finite(columns: dict[str, Tensor]) -> dict[str, Tensor]:
        labels = columns["labels"] if columns["labels"].dim() == 1 else torch.zeros(len(columns["labels"]))
        return {"labels": labels, **{key: columns[key].float().nan_to_num() for key in ("boxes", "scores")}}

    return matching.pairs_of(finite(eager), finite(found))


def _tolerance_for(key: str, column: Tensor) -> float:
    if not column.is_floating_point():
        return 0.0
    if key != "boxes":
        return _TOLERANCES.get(key, matching.KEYPOINT_SCORE_TOLERANCE)
    least, most = (
        share * float(column.abs().nan_to_num(0, 0).max()) if column.numel() else 1.0 for share in _BOX_SHARES
    )
    return min(max(matching.BOX_TOLERANCE, least), most) if column.numel() else matching.BOX_TOLERANCE


def _entry(problem: str, columns: dict[str, Tensor], row: int) -> Unmatched:
    label = int(columns["labels"][row]) if columns["labels"].dim() == 1 else -1
    box = tuple(columns["boxes"][row].tolist())
    return Unmatched(problem, None if label < 0 else label, float(columns["scores"][row]), box)
