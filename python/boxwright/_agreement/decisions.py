"""The places where a model decides something from floats, so that a small error can have a large effect.

A *decision* is one such op in one eager call. It can list its *ties*, the elements that nearly went the other way, and
decide again with some of those tipped over. Where eager leaves a case open, it then decides as Boxwright does.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from boxwright._agreement.findings import CutMargin
from boxwright._agreement.matching import SCORE_TOLERANCE

_NEAR_SHARE_OF_PEAK = 1e-4
_NEAR_WHOLE_NUMBER = 0.05
MOST_TIES = 256  # Of one kind in one decision, nearest first.
_MOST_EXACT_TIES = 8  # More values than this that equal a threshold are zeros or the like, which nothing has rounded.


class ModuleCall(NamedTuple):
    module: nn.Module
    number: int  # How often its caller had called it before.


# The module calls that lead to a place. The model itself is the empty one.
CallPath = tuple[ModuleCall, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Tie:
    path: CallPath
    key: Hashable  # The decision's.
    distance: CutMargin
    nearness: float  # The margin, as a share of the largest that is a tie.
    # Each element's index and values. Tipping an earlier decision moves it, and it is then found by its values.
    members: tuple[tuple[int, Tensor], ...]


class Decision:
    selects = False  # Whether it gives rows in the order of their scores.
    choice: Tensor  # What it decided.

    def __init__(self, values: Tensor) -> None:
        self.path: CallPath = ()
        self.key: Hashable = None  # The same for this decision in another run.
        self.at = ""
        self.device = values.device  # Of its result. All that a decision holds is on the CPU.
        self.values = values.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)

    def ties(self) -> Iterator[Tie]:
        raise NotImplementedError

    def decide(self, tipped: Sequence[Tie]) -> Tensor:
        raise NotImplementedError

    def choice_in(self, result: Any) -> Tensor:
        return result.detach().clone()  # type: ignore[no-any-return]

    def result_of(self, choice: Tensor) -> Any:
        return choice.clone()

    def chosen(self) -> Tensor:
        """The choice, without its order."""
        return self.choice

    def distances_of(self, score: float) -> Iterator[tuple[bool, CutMargin]]:
        """For the element that is nearest to `score`, if there is one: whether it passed each test, and how closely."""
        return iter(())

    def _reach(self) -> float:
        """The largest margin that is a tie: the tolerance for scores, scaled for values far below or above one."""
        peak = float(self.values.abs().nan_to_num(0, 0, 0).max()) if self.values.numel() else 0.0
        return max(SCORE_TOLERANCE * min(peak, 1), _NEAR_SHARE_OF_PEAK * min(peak, 1e4), 1e-30)

    def _features(self) -> Tensor:
        return self.values.reshape(-1, 1)

    def _tie(self, cut: str, value: Any, limit: Any, reach: float, *indices: int) -> Tie:
        distance, features = CutMargin(cut, self.at, float(value), float(limit)), self._features()
        return Tie(
            self.path, self.key, distance, distance.margin / reach, tuple((i, features[i].clone()) for i in indices)
        )

    def _located(self, tipped: Sequence[Tie]) -> Iterator[tuple[Tie, list[int]]]:
        features = self._features()
        if not tipped or not len(features):
            return

        def find(index: int, values: Tensor) -> int | None:
            if index >= len(features) or not torch.equal(features[index], values):
                index = int((features - values).abs().amax(1).nan_to_num(torch.inf).argmin())
            return index if torch.allclose(features[index], values, rtol=2e-5, atol=1e-7) else None

        for tie in tipped:
            indices = [index for member in tie.members if (index := find(*member)) is not None]
            if len(indices) == len(tie.members):
                yield tie, indices


def nearest(margins: Tensor, reach: float, exact: bool = True) -> list[int]:
    """The flat indices of the margins that are within reach, and of those that are zero only if `exact`."""
    margins = margins.flatten()
    (near,) = torch.where((margins >= 0 if exact else margins > 0) & (margins <= reach))
    return near[margins[near].argsort(stable=True)[:MOST_TIES]].tolist()


class Threshold(Decision):
    def __init__(self, compare: Callable[..., Tensor], values: Tensor, limit: Tensor | float) -> None:
        if isinstance(limit, Tensor):
            values, limit = (
                torch.broadcast_tensors(values, limit.detach().clone()) if limit.dim() else (values, limit.item())
            )
        super().__init__(values)
        self._compare, self._limit = compare, limit.cpu() if isinstance(limit, Tensor) else limit

    def ties(self) -> Iterator[Tie]:
        margins, reach = (self.values - self._limit).abs(), self._reach()
        for index in nearest(margins, reach, exact=(margins == 0).sum().item() <= _MOST_EXACT_TIES):
            yield self._tie(self._kind, self.values.flatten()[index], self._limit_at(index), reach, index)

    def leaning(self, shift: float) -> Tie:
        """Stands for all of its ties, on one side, up to this margin."""
        return Tie(self.path, self.key, CutMargin("threshold", self.at, shift, 0), 1, ())

    def decide(self, tipped: Sequence[Tie]) -> Tensor:
        shift = sum(tie.distance.value for tie in tipped if not tie.members)
        choice = self._compare(self.values + shift if shift else self.values, self._limit).contiguous()
        for index in {index for _, indices in self._located(tipped) for index in indices}:
            choice.view(-1)[index].logical_not_()
        return choice

    def distances_of(self, score: float) -> Iterator[tuple[bool, CutMargin]]:
        if not isinstance(self._limit, Tensor):
            passed = bool(self._compare(torch.tensor(score), self._limit))
            yield passed, CutMargin(self._kind, self.at, score, float(self._limit))

    def _limit_at(self, index: int) -> float:
        return float(self._limit.flatten()[index] if isinstance(self._limit, Tensor) else self._limit)

    @functools.cached_property
    def _kind(self) -> str:
        return "threshold" if ((self.values < 0) | (self.values > 1)).any() else "score"


class Rounding(Decision):
    def __init__(self, round_off: Callable[[Tensor], Tensor], values: Tensor, edge: float = 0) -> None:
        """The result steps at `edge` above each whole number."""
        super().__init__(values)
        self._round_off, self._edge = round_off, edge

    def ties(self) -> Iterator[Tie]:
        """A value that is exactly whole was most likely never rounded."""
        values, reach = self.values.flatten().double(), min(self._reach(), _NEAR_WHOLE_NUMBER)
        edges = self._edges_of(values)
        for index in nearest((values - edges).abs(), reach, exact=False):
            yield self._tie("rounding", values[index], edges[index], reach, index)

    def decide(self, tipped: Sequence[Tie]) -> Tensor:
        values = self.values.clone()
        for _, (index,) in self._located(tipped):
            value = self.values.view(-1)[index]
            edge = self._edges_of(value)
            values.view(-1)[index] = edge + 0.25 * (edge - value).sign()
        return self._round_off(values)

    def result_of(self, choice: Tensor) -> Tensor:
        return choice.to(self.values.dtype if choice.is_floating_point() else choice.dtype, copy=True)

    def _edges_of(self, values: Tensor) -> Tensor:
        return (values - self._edge).round() + self._edge
