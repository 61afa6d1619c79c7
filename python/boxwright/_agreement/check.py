"""Judges what one compiled call gave."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Hashable
from typing import Any

import torch
from torch import Tensor

from boxwright._agreement.baselines import Baseline
from boxwright._agreement.bounds import Bounds, rms_between
from boxwright._agreement.decisions import Threshold
from boxwright._agreement.detection_tables import TableJudge, decisions_on_scores, form_of, nearest_decision
from boxwright._agreement.findings import DetectionCheck, Findings, TensorCheck, Unmatched
from boxwright._agreement.matching import MASK_TOLERANCE
from boxwright._agreement.named_results import Leaves, Table, leaves_of
from boxwright._agreement.names import ModelNames
from boxwright._agreement.repeatable_call import Function, Outcome, RepeatableCall
from boxwright._agreement.reruns import Given, Taken
from boxwright._agreement.tie_search import Gap, TieSearch
from boxwright._errors import Error
from boxwright._torch.trees import flatten

# What each call of one of these modules gives within the compiled model, in the order in which they return.
ResultsInside = Callable[[RepeatableCall, Collection[torch.nn.Module]], list[Any]]

_MOST_KEYS = 2000  # Of one dense tensor.
_FEW_MISMATCHES = 8  # When more than this are wrong, and most are, ties are not the cause.


class Check:
    def __init__(
        self, call: RepeatableCall, names: ModelNames, is_part: bool, results_inside: ResultsInside | None = None
    ) -> None:
        """Runs eager, and lets through what it raises. For a part, float64 runs only if it is needed.

        A call that differentiates needs `results_inside`.
        """
        self.findings = Findings()
        self.found = Outcome({}, {}, {}, torch.empty(0))
        self.eager = Baseline(call, names.origins, {}, backward=False)
        self._call, self._names, self._is_part = call, names, is_part
        self._results_inside = results_inside
        self._selecting = self.eager.watcher.selecting_paths()
        self.bounds = Bounds(self.eager.precision, rows_are_sets=is_part and bool(self._selecting))

    def of(self, compiled: Function, lets_errors_out: bool = False) -> Findings:
        try:
            self.found = self._call.compiled(compiled)
        except Warning:
            raise
        except Exception as error:
            if lets_errors_out:
                raise
            self.findings.error = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            return self.findings
        if self._call.differentiates:
            self.eager = Baseline(self._call, self._names.origins, self._selections_of_compiled())
            for taken in self.eager.watcher.taken:
                self._check_taken(taken)
        return self._judge()

    def _selections_of_compiled(self) -> Given:
        """Sampling picks proposals by their place, so two that swap would change a whole training step."""
        assert self._results_inside is not None
        modules = {path[-1].module for path in self._selecting if path}
        calls = [path for path in self.eager.watcher.returned if path[-1].module in modules]
        results = self._results_inside(self._call, modules) if calls else []
        return {path: flatten(result)[0] for path, result in zip(calls, results, strict=False)}

    def _check_taken(self, taken: Taken) -> None:
        """What eager took from the compiled model must itself be right, in any order."""
        module = taken.path[-1].module
        name = self._names.name_of(module)

        def picked(*args: Any, **kwargs: Any) -> list[Tensor]:
            tensors = flatten(module(*args, **kwargs))[0]
            return [tensors[place] for place in taken.places]

        if not taken.places:
            return
        check = Check(self._names.repeatable(picked, taken.arguments, False), self._names, is_part=True)
        results = leaves_of([self.eager.given[taken.path][place].cpu() for place in taken.places], "output")
        check.found = dataclasses.replace(check.eager.outcome, results=results)
        findings = check._judge()
        for each in findings.tensors:
            if each.name in results:
                verdict = "the same rows" if each.ok and not self.bounds.is_half else each.verdict
                self.findings.tensors.append(TensorCheck(f"{name}: {each.name}", each.ok, verdict))
        self.findings.ties += findings.ties
        self.findings.notes.append(f"Eager was given what {name} selects in the compiled model, to sample alike.")

    def _judge(self) -> Findings:
        judges = self._table_judges()
        tabled = {each.name for each in self.findings.detections} | judges.keys()
        dense = self._dense_checks(
            self.eager, [name for name in self._result_names() if name not in tabled], not self._is_part
        )
        failed = [name for name, check in dense.items() if not check.ok]
        at_first = {name: judge.mismatches(self.eager.outcome.results[name]) for name, judge in judges.items()}

        search = TieSearch(
            self.eager, functools.partial(self._gap_of, judges, failed), bool(failed) and not self._is_part
        )
        if not any(_is_hopeless(at_first[name], judge) for name, judge in judges.items()):
            search.run()
        final = self.eager
        if search.margins:
            final = self.eager.with_ties(search.tipped, backward=True) if self._call.differentiates else search.best
            for name, check in self._dense_checks(final, failed, False).items():
                dense[name] = dataclasses.replace(check, verdict=f"{check.verdict}, after near ties")
        if search.was_given_up:
            self.findings.notes.append("There are too many near ties to try them all, so they may be the cause.")

        self.findings.ties += search.margins
        self.findings.tensors += dense.values()
        self.findings.detections += [
            self._conclude(judge, at_first[name], final, search) for name, judge in judges.items()
        ]
        self.findings.gradients += [self._check_gradient(name, final) for name in final.outcome.gradients]
        if self.eager.no_reference:
            self.findings.notes.append(f"There is no float64 reference: {self.eager.no_reference}.")
        return self.findings

    def _result_names(self) -> list[str]:
        outcomes = self.eager.outcome, self.found
        return list({name: None for each in outcomes for name in (*each.results, *each.written)})

    def _value(self, outcome: Outcome | None, name: str) -> Any:
        return outcome and outcome.results.get(name, outcome.written.get(name, self._call.originals.get(name)))

    def _reference_for(self, baseline: Baseline, name: str) -> Callable[[], Any]:
        return lambda: self._value(baseline.reference, name)

    def _dense_checks(self, baseline: Baseline, names: list[str], shows_errors: bool) -> dict[str, TensorCheck]:
        values = {name: (self._value(baseline.outcome, name), self._value(self.found, name)) for name in names}
        return {
            name: self.bounds.check(name, eager, found, self._reference_for(baseline, name), shows_errors)
            for name, (eager, found) in values.items()
        }

    def _table_judges(self) -> dict[str, TableJudge]:
        """For the tables that ties may explain. The others are judged at once."""
        judges = {}
        for name, eager in self.eager.outcome.results.items():
            found = self.found.results.get(name)
            if not isinstance(eager, Table) or not isinstance(found, Table):
                continue
            reference = self._reference_for(self.eager, name)
            # Under autocast, eager's dtypes may depend on whether there is a row to work on.
            has_loose_dtypes = self.bounds.is_half and not len(eager) and eager.columns.keys() == found.columns.keys()
            if form_of(eager) != form_of(found) and not has_loose_dtypes:
                verdict = f"eager has {form_of(eager)}; compiled has {form_of(found)}"
                self.findings.detections.append(DetectionCheck(name, False, len(eager), len(found), 0, verdict))
                continue
            judge = TableJudge(name, eager, found, reference, self.bounds)
            if self.bounds.is_half and isinstance(reference(), Table):
                self.findings.detections.append(judge.by_recall(reference()))
            else:
                judge.weigh_columns(shows_errors=not self._is_part)
                judges[name] = judge
        return judges

    def _gap_of(self, judges: dict[str, TableJudge], dense: list[str], outcome: Outcome) -> Gap:
        keys: set[Hashable] = set()
        weight = 0
        for name, judge in judges.items():
            mismatches = judge.mismatches(outcome.results[name])
            keys.update(mismatches)
            # One that is there but wrong is better than one that is not there.
            weight += sum(1 if each.difference is not None else len(judge.found) for each in mismatches.values())
        for name in dense:
            wrong = self.bounds.wrong_elements(self._value(outcome, name), self._value(self.found, name))
            keys.update((name, index) for index in wrong[:_MOST_KEYS].tolist())
            weight += len(wrong)
        return Gap(frozenset(keys), weight)

    def _conclude(
        self, judge: TableJudge, at_first: dict[Hashable, Unmatched], final: Baseline, search: TieSearch
    ) -> DetectionCheck:
        table = final.outcome.results[judge.name]
        undecided = self._undecided_pixels(judge.name, final, search) if judge.has_other_pixels(table) else None
        left = judge.mismatches(table, undecided)
        decisions = decisions_on_scores(table, final.watcher.decisions.values()) if left else []
        mended = [
            dataclasses.replace(each, is_tie=True, sat_on=search.causes.get(key))
            for key, each in at_first.items()
            if key not in left
        ]
        faults = [
            dataclasses.replace(each, sat_on=nearest_decision(each, decisions)) if each.difference is None else each
            for each in left.values()
        ]
        return judge.conclude(faults + mended)

    def _undecided_pixels(self, name: str, final: Baseline, search: TieSearch) -> Tensor:
        """Those of boolean masks that depend on which way the last thresholds lean. They are too many to try singly."""
        decisions = list(final.watcher.decisions.values())
        start = max((place for place, decision in enumerate(decisions) if decision.selects), default=0)
        pictures = [
            decision for decision in decisions[start:] if isinstance(decision, Threshold) and decision.values.dim() > 2
        ]
        columns = final.outcome.results[name].columns
        masks = columns["masks"]
        undecided = torch.zeros_like(masks)
        for shift in (-MASK_TOLERANCE, MASK_TOLERANCE) if pictures else ():
            results: Leaves = final.with_ties(
                [*search.tipped, *(decision.leaning(shift) for decision in pictures)]
            ).outcome.results
            if (leaning := results[name].columns["masks"]).shape == masks.shape:
                undecided |= leaning != masks
            elif leaning.shape[1:] == masks.shape[1:]:
                undecided |= _masks_for(columns, results[name].columns) != masks
        return undecided

    def _check_gradient(self, name: str, baseline: Baseline) -> TensorCheck:
        """A value that rounding moves across a kink, such as ReLU's, changes gradients by far more than it changed."""
        eager, found = baseline.outcome.gradients[name], self.found.gradients.get(name)
        check = Bounds(self.bounds.precision).check(
            name, eager, found, lambda: baseline.reference and baseline.reference.gradients[name], not self._is_part
        )
        if check.ok or check.verdict != "differs" or eager is None or found is None or not self.findings.results_agree:
            return check
        others = [each for outcome in baseline.shaken if (each := outcome.gradients[name]) is not None]
        shake = math.hypot(*(rms_between([(each, eager)]) for each in others))
        if rms_between([(found, eager)]) <= self.bounds.factor * shake:
            return dataclasses.replace(check, ok=True, verdict="within what rounding does to eager's")
        return check


def _masks_for(rows: dict[str, Tensor], others: dict[str, Tensor]) -> Tensor:
    """Those that `others` has for the same detections. A model may drop a detection whose mask is empty."""
    is_same = (rows["boxes"][:, None] == others["boxes"]).all(2) & (rows["scores"][:, None] == others["scores"])
    masks = torch.zeros_like(rows["masks"])
    places, other_places = is_same.nonzero(as_tuple=True)
    masks[places] = others["masks"][other_places]
    return masks


def _is_hopeless(mismatches: dict[Hashable, Unmatched], judge: TableJudge) -> bool:
    wrong = sum(each.problem != "lost" for each in mismatches.values())
    return wrong > max(_FEW_MISMATCHES, len(judge.found["scores"]) / 2)
