"""`./dev fuzz`: runs the programs of a range of seeds in worker processes, so that a crash or a hang costs only one."""

from __future__ import annotations

import argparse
import collections
import gc
import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection

import torch

from tools.fuzz.comparison import Outcome, compare, shrunk
from tools.fuzz.generator import generate

MOST_REFUSED = 0.05  # Of the programs. Refusing one proves nothing.
_PROGRESS_EVERY = 1000


def judge(seed: int) -> Outcome:
    """The reason for a failure ends with the least program that shows it."""
    program = generate(seed)
    outcome = compare(program)
    if outcome.verdict != "failed":
        return outcome
    program = shrunk(program)
    return Outcome("failed", f"{compare(program).reason}\n{program}")


def _work(task: Callable[[int], Outcome], seeds: range, answers: Connection) -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    gc.freeze()  # A capture may collect, which would otherwise walk all of PyTorch.
    for seed in seeds:
        answers.send(task(seed))


def outcomes(task: Callable[[int], Outcome], seeds: range, timeout: float) -> Iterator[Outcome]:
    """One for each seed, in order."""
    context = multiprocessing.get_context("fork")
    while seeds:
        answers, theirs = context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(task, seeds, theirs), daemon=True)
        worker.start()
        theirs.close()
        try:
            while seeds and answers.poll(timeout):
                yield answers.recv()
                seeds = seeds[1:]
            cause = f"no answer in {timeout:g} s"
        except EOFError:
            worker.join()
            status = worker.exitcode or 0
            cause = f"crashed with {signal.Signals(-status).name if status < 0 else f'exit status {status}'}"
        finally:
            worker.kill()
            worker.join()
            answers.close()
        if seeds:
            yield Outcome("failed", f"{cause}; ./dev fuzz --seed {seeds[0]} prints the program")
            seeds = seeds[1:]


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="./dev fuzz",
        description="Compare random programs with eager: their results, their writes and their gradients.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--count", type=int, default=20_000, help="how many programs")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first")
    parser.add_argument("--seed", type=int, help="print the program of this seed, and run only that")
    parser.add_argument("--timeout", type=float, default=300, help="seconds after which a program has hung")
    options = parser.parse_args(arguments)
    if options.count < 1:
        parser.error(f"--count: expected at least 1, but got {options.count}")
    os.environ["BOXWRIGHT_VERIFY"] = "1"
    seeds = range(options.first, options.first + options.count)
    task = judge
    if options.seed is not None:
        seeds, task = range(options.seed, options.seed + 1), _print_and_judge

    verdicts: collections.Counter[str] = collections.Counter()
    refusals: collections.Counter[str] = collections.Counter()
    gradients = 0
    for seed, outcome in zip(seeds, outcomes(task, seeds, options.timeout), strict=True):
        verdicts[outcome.verdict] += 1
        gradients += outcome.gradients
        if outcome.verdict == "refused":
            refusals[outcome.reason] += 1
        elif outcome.verdict == "failed":
            print(f"seed {seed}: {outcome.reason}\n", flush=True)
        if verdicts.total() % _PROGRESS_EVERY == 0:
            print(f"{verdicts.total()} of {len(seeds)}", file=sys.stderr, flush=True)

    counts = ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in ("agreed", "refused", "failed"))
    print(f"{len(seeds)} programs: {counts}; {gradients} gradients compared")
    for reason, count in refusals.most_common():
        print(f"  {count} refused for {reason}")
    refuses_too_many = verdicts["refused"] > MOST_REFUSED * max(len(seeds), 100)
    if refuses_too_many:
        print(f"More than {MOST_REFUSED:.0%} were refused.")
    return int(verdicts["failed"] > 0 or refuses_too_many)


def _print_and_judge(seed: int) -> Outcome:
    print(f"{generate(seed)}\n", flush=True)
    return judge(seed)
