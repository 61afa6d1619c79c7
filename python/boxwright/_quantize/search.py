"""Ranks layers by the harm that int8 does in them, and finds how many have to go back to float."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

_FIRST_GROUPS = 12


def measure_harms(
    noises: Mapping[int, float], harm_of: Callable[[Sequence[int]], float], trials: int, harms: dict[int, float]
) -> Iterator[None]:
    """Fills `harms`, and yields before each of at most `trials` calls of `harm_of`, which puts only those in int8.

    If there are more layers than trials, neighbours are tried together and the worst group is halved in turn. A group
    that is left shares its harm out by each layer's own rounding noise.
    """
    layers = list(noises)
    size = 1 if len(layers) <= trials else math.ceil(len(layers) / _FIRST_GROUPS)
    waiting = [tuple(layers[start : start + size]) for start in range(0, len(layers), size)]
    groups: dict[tuple[int, ...], float] = {}
    while waiting:
        for group in waiting:
            yield
            groups[group] = harm_of(group)
        trials -= len(waiting)
        worst = max((group for group in groups if len(group) > 1), key=groups.__getitem__, default=())
        waiting = [worst[: len(worst) // 2], worst[len(worst) // 2 :]] if worst and trials >= 2 else []
        if waiting:
            del groups[worst]
    for group, harm in groups.items():
        total = sum(noises[layer] for layer in group)
        for layer in group:
            harms[layer] = harm * (noises[layer] / total if 0 < total < math.inf else 1 / len(group))


def fewest(passes: Callable[[int], bool], failing: int, passing: int) -> int:
    """A count that passes while the one before it fails. `failing` is known to fail, and `passing` to pass."""
    step = 1
    # Often one or two layers do all the harm, and noise could lead a bisection far past them.
    while step <= 4 and failing + step < passing:
        if passes(failing + step):
            passing = failing + step
            break
        failing, step = failing + step, 2 * step
    while passing - failing > 1:
        middle = (failing + passing) // 2
        failing, passing = (failing, middle) if passes(middle) else (middle, passing)
    return passing
