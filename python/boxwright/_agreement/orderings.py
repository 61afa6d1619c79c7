"""The decisions that put things in order: top-k, sort, argmax and NMS."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boxwright._agreement.decisions import MOST_TIES, Decision, Tie, nearest
from boxwright._agreement.findings import CutMargin
from boxwright._agreement.matching import SCORE_TOLERANCE

_NEAR_IOU = 0.005


class Ordering(Decision):
    """Gives indices, best first. Only the first `used` of them count, if the code then slices them."""

    dim: int
    used: int

    def chosen(self) -> Tensor:
        return self.choice[..., : self.used].sort().values

    def _keys(self, tipped: Sequence[Tie], sign: int = 1) -> Tensor:
        """What to sort by. A tie of one member moves it just past its limit."""
        keys = sign * self.values.double()
        for tie, indices in self._located([tie for tie in tipped if len(tie.members) == 1]):
            value, limit = sign * tie.distance.value, sign * tie.distance.limit
            step = (abs(limit) * 1e-12 + 1e-300) * (-1 if isinstance(tie, _Drop) else 1)
            keys.view(-1)[indices[0]] += limit - value + step
        return keys

    def _crossings(self, cut: str, inside: Tensor, outside: Tensor, sign: int = 1) -> Iterator[Tie]:
        """The ties between what was taken and the rest. Both are flat indices, with a row for each ranking."""
        if not inside.numel() or not outside.numel():
            return
        flat, reach = sign * self.values.flatten(), self._reach()
        last, first = flat[inside].amin(1, keepdim=True), flat[outside].amax(1, keepdim=True)
        for place in nearest(last - flat[outside], reach):
            index = int(outside.flatten()[place])
            yield self._tie(cut, sign * flat[index], sign * last[place // outside.shape[1]], reach, index)
        for place in nearest(flat[inside] - first, reach) if inside.shape[1] > 1 else ():
            index = int(inside.flatten()[place])
            yield _Drop(
                **vars(self._tie(cut, sign * flat[index], sign * first[place // inside.shape[1]], reach, index))
            )

    def _swaps(self, inside: Tensor, sign: int = 1) -> Iterator[Tie]:
        flat, reach = self.values.flatten(), self._reach()
        ahead, behind = inside[:, :-1].flatten(), inside[:, 1:].flatten()
        for place in nearest(sign * (flat[ahead] - flat[behind]), reach):
            yield self._tie("order", flat[behind[place]], flat[ahead[place]], reach, int(behind[place]))

    def _index_of(self, score: float) -> int | None:
        gaps = (self.values.flatten() - score).abs().nan_to_num(torch.inf)
        return int(gaps.argmin()) if len(gaps) and gaps.min() <= SCORE_TOLERANCE else None

    def _rank_distance(self, index: int, inside: Tensor, outside: Tensor) -> Iterator[tuple[bool, CutMargin]]:
        if inside.numel() and outside.numel():
            flat, passed = self.values.flatten(), bool((inside == index).any())
            limit = flat[outside].max() if passed else flat[inside].min()
            yield passed, CutMargin("top-k", self.at, float(flat[index]), float(limit))


class _Drop(Tie):
    """Its member falls behind the limit. That of any other tie in an order gets ahead of it."""


class Ranking(Ordering):
    """topk, sort, argmax and their kin. The ranked axis is kept last."""

    def __init__(
        self, values: Tensor, dim: int, count: int, largest: bool, shape: Callable[[Tensor, Tensor], Any]
    ) -> None:
        """`shape` makes the op's result of the values and indices."""
        super().__init__(values.movedim(dim, -1))
        self.dim, self.used, self.selects = dim % values.dim(), count, count > 1
        self._count, self._sign, self._shape = count, 1 if largest else -1, shape

    def ties(self) -> Iterator[Tie]:
        inside, outside = self._sides()
        yield from self._crossings("top-k" if self.selects else "argmax", inside, outside, self._sign)
        yield from self._swaps(inside, self._sign)

    def decide(self, tipped: Sequence[Tie]) -> Tensor:
        keys = self._keys(tipped, self._sign).nan_to_num(self._sign * torch.inf, 1e308, -1e308)
        if self._count == 1:
            return keys.argmax(-1, keepdim=True)
        return keys.argsort(dim=-1, descending=True, stable=True)[..., : self._count]

    def choice_in(self, result: Any) -> Tensor:
        indices: Tensor = result if isinstance(result, Tensor) else result[1]
        if indices.dim() == self.values.dim():
            indices = indices.movedim(self.dim, -1)
        return indices.reshape(*self.values.shape[:-1], self._count).clone()

    def result_of(self, choice: Tensor) -> Any:
        picked = (self.values.gather(-1, choice), choice.clone())
        return self._shape(*(each.movedim(-1, self.dim).contiguous() for each in picked))

    def distances_of(self, score: float) -> Iterator[tuple[bool, CutMargin]]:
        if self.selects and (index := self._index_of(score)) is not None:
            yield from self._rank_distance(index, *(side[index // self.values.shape[-1]] for side in self._sides()))

    def _sides(self) -> tuple[Tensor, Tensor]:
        length = self.values.shape[-1]
        rows = self.values.numel() // length
        inside = self.choice.reshape(rows, self._count)[:, : self.used] + length * torch.arange(rows)[:, None]
        is_outside = torch.ones(self.values.numel(), dtype=torch.bool).index_fill_(0, inside.flatten(), False)
        return inside, is_outside.nonzero().view(rows, length - inside.shape[1])


class Suppression(Ordering):
    """NMS, class by class."""

    selects = True
    dim = 0

    def __init__(self, boxes: Tensor, scores: Tensor, classes: Tensor | None, threshold: float) -> None:
        super().__init__(scores)
        self.used = len(scores)
        self._boxes = boxes.detach().to("cpu", torch.promote_types(boxes.dtype, torch.float32), copy=True)
        self._classes = torch.zeros(len(scores)) if classes is None else classes.detach().to("cpu", copy=True)
        self._threshold = threshold
        self._rows = torch.cat([self._boxes, self.values[:, None], self._classes[:, None]], 1)

    def ties(self) -> Iterator[Tie]:
        inside, outside = self.choice[None, : self.used], self.choice[None, self.used :]
        yield from self._crossings("top-k", inside, outside)
        yield from self._swaps(inside)

        scores, reach = self.values.double().numpy(), self._reach()
        least = scores[int(inside[0, -1])] - reach if outside.numel() else -np.inf
        rank = np.argsort(np.argsort(-scores, kind="stable"))
        ties: list[tuple[Any, ...]] = []
        for kept in inside[0].tolist():
            rivals = np.flatnonzero((self._classes.numpy() == self._classes[kept].item()) & (scores >= least))
            rivals = rivals[rank[rivals] > rank[kept]]
            overlaps = self._overlaps(kept, rivals)
            for place in np.flatnonzero(abs(overlaps - self._threshold) <= _NEAR_IOU):
                ties.append(("NMS", overlaps[place], self._threshold, _NEAR_IOU, kept, int(rivals[place])))
            for rival in rivals[(overlaps > self._threshold) & (scores[kept] - scores[rivals] <= reach)]:
                ties.append(("NMS order", scores[rival], scores[kept], reach, int(rival)))
        ties.sort(key=lambda tie: abs(tie[1] - tie[2]) / tie[3])
        yield from (self._tie(*tie) for tie in ties[:MOST_TIES])

    def decide(self, tipped: Sequence[Tie]) -> Tensor:
        reversed_for: dict[int, set[int]] = {}
        for _, (first, second) in self._located([tie for tie in tipped if len(tie.members) == 2]):
            reversed_for.setdefault(first, set()).add(second)
            reversed_for.setdefault(second, set()).add(first)
        order, classes = self._keys(tipped).argsort(descending=True, stable=True).numpy(), self._classes.numpy()
        is_kept = np.zeros(len(order), bool)
        for label in np.unique(classes):
            left = order[classes[order] == label]
            while len(left):
                best, left = int(left[0]), left[1:]
                is_kept[best] = True
                beaten = self._overlaps(best, left) > self._threshold
                if best in reversed_for:
                    beaten ^= np.isin(left, list(reversed_for[best]))
                left = left[~beaten]
        return torch.from_numpy(order[is_kept[order]])

    def distances_of(self, score: float) -> Iterator[tuple[bool, CutMargin]]:
        if (index := self._index_of(score)) is None:
            return
        passed = bool((self.choice == index).any())
        ahead = self.choice[(self.values[self.choice] >= self.values[index]) & (self.choice != index)]
        ahead = ahead[self._classes[ahead] == self._classes[index]]
        if len(ahead):
            yield passed, CutMargin("NMS", self.at, float(self._overlaps(index, ahead.numpy()).max()), self._threshold)
        if passed:
            yield from self._rank_distance(index, self.choice[: self.used], self.choice[self.used :])

    def _features(self) -> Tensor:
        return self._rows

    def _overlaps(self, index: int, others: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """In the steps of torchvision's kernel, so that they round alike."""
        box, rest = self._boxes.numpy()[index], self._boxes.numpy()[others]
        with np.errstate(all="ignore"):
            sides = (np.minimum(box[2:], rest[:, 2:]) - np.maximum(box[:2], rest[:, :2])).clip(min=0)
            shared = sides[:, 0] * sides[:, 1]
            areas = (box[2] - box[0]) * (box[3] - box[1]) + (rest[:, 2] - rest[:, 0]) * (rest[:, 3] - rest[:, 1])
            return np.asarray(shared / (areas - shared), np.float64)
