"""`boxwright.bench`."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from boxwright._compile import original_of
from boxwright._engine.arguments import check_call
from boxwright._errors import InputError
from boxwright._settings import checked_threads
from boxwright._tools.bench.benchmark import Benchmark, Timing
from boxwright._tools.bench.contenders import BASELINE, CONTENDERS, OURS, PEERS, PickledCall, reason_to_leave_out
from boxwright._tools.bench.race import Entry, Schedule, race_by_turns
from boxwright._tools.bench.result_check import Comparison, compare_results
from boxwright._tools.bench.worker import KEEP_THE_HEAP, ContenderError, Worker, worker_variables

_WARM_UP_CALLS = 2
_TURN_SECONDS = 0.1


def bench(
    model: Callable[..., Any],
    args: tuple[Any, ...],
    *,
    kwargs: Mapping[str, Any] | None = None,
    peers: Sequence[str] | None = None,
    rounds: int = 9,
    threads: int | None = None,
    timeout: float = 1800,
    progress: Callable[[str], object] | None = None,
) -> Benchmark:
    """Times `model(*args, **kwargs)` in eager, in Boxwright and in other runtimes, by turns. Print the result.

    Each contender has a process and a copy of the model to itself, and is checked against eager. One that fails is
    reported, and the rest go on. In train mode a call is forward and backward.

    Args:
        peers: Any of "inductor", "onnxruntime" and "openvino". By default, all that are installed.
        rounds: How many turns each contender gets.
        threads: For each contender. By default, `torch.get_num_threads()`.
        timeout: The seconds after which a contender that has not finished a step has failed.
        progress: Is called with a line of text before each step.

    Raises:
        InputError: The model fails in eager.
    """
    _check_arguments(model, args, kwargs, peers, rounds, timeout)
    threads = checked_threads(threads, "bench: threads") or torch.get_num_threads()
    variables = worker_variables(threads) | KEEP_THE_HEAP
    results: dict[str, Any] = {}

    def judge(name: str, found: Any) -> Comparison:
        if name == BASELINE:
            results[BASELINE] = found
            return Comparison(None)
        return compare_results(results[BASELINE], found)

    with tempfile.TemporaryDirectory(prefix="boxwright-bench-") as folder:
        saved_call = PickledCall.saved(original_of(model), args, dict(kwargs or {}), Path(folder))
        reasons = {peer: reason_to_leave_out(peer, saved_call.trains) for peer in (PEERS if peers is None else peers)}
        names = [BASELINE, OURS, *(peer for peer, reason in reasons.items() if reason is None)]
        try:
            entries = race_by_turns(
                saved_call,
                {name: CONTENDERS[name] for name in names},
                lambda name: Worker(variables, Path(folder, f"{name}.log"), timeout),
                judge,
                Schedule(threads, rounds, _WARM_UP_CALLS, _TURN_SECONDS),
                progress or str,
                essential=BASELINE,
            )
        except ContenderError as error:
            raise InputError(f"bench: the model fails in eager, in a process of its own: {error}") from None

    timings = {name: _timing(entry, entries[BASELINE].median) for name, entry in entries.items()}
    return Benchmark(timings, {peer: reason for peer, reason in reasons.items() if reason}, threads, saved_call.trains)


def _timing(entry: Entry, eager_seconds: float) -> Timing:
    if not isinstance(entry.agreement, Comparison):
        return Timing(failure=entry.failure)
    return Timing(
        seconds=entry.median,
        speedup=eager_seconds / entry.median,
        rounds=entry.seconds,
        first_call_seconds=entry.first_call_seconds,
        agrees=entry.agrees,
        difference=entry.agreement.difference,
        remarks=entry.remarks,
    )


def _check_arguments(model: object, args: object, kwargs: object, peers: Any, rounds: Any, timeout: Any) -> None:
    prefix = "boxwright: bench:"
    check_call("bench", model, args, kwargs)
    if peers is not None and (isinstance(peers, str) or not all(peer in PEERS for peer in peers)):
        raise ValueError(f"{prefix} peers: expected a list with any of {list(PEERS)}, got {peers!r}")
    if type(rounds) is not int or rounds < 1:
        raise ValueError(f"{prefix} rounds: expected an integer of at least 1, got {rounds!r}")
    if not isinstance(timeout, (int, float)) or not 0 < timeout <= 1e6:
        raise ValueError(f"{prefix} timeout: expected a number of seconds above 0, up to a million, got {timeout!r}")
