"""Sends `boxwright serve` many requests in bursts past its queue's limit, some bad and some cut off.

Every answer is checked, and the server's memory must stay level.
"""

from __future__ import annotations

import argparse
import collections
import dataclasses
import itertools
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.bench import serving_requests as kinds
from tools.bench.server_process import ServerProcess

_MOST_GROWTH = 1.05
_QUEUE = 8
_CLIENTS = (2, 6, 32)  # In turn. The last are a burst.
_PHASES = 48
_EXPECTED = (kinds.RIGHT, kinds.REFUSED, kinds.BUSY, kinds.CUT_OFF)


@dataclasses.dataclass(frozen=True)
class ServingSoak:
    outcomes: collections.Counter[str]
    peaks: list[float]  # The most resident bytes in each quarter.
    complaints: str  # What the server printed after it had started.

    @property
    def wrong(self) -> dict[str, int]:
        return {outcome: count for outcome, count in self.outcomes.items() if outcome not in _EXPECTED}

    @property
    def growth(self) -> float:
        return max(self.peaks[1:]) / self.peaks[0]

    @property
    def is_met(self) -> bool:
        has_every_kind = all(self.outcomes[outcome] for outcome in _EXPECTED)
        return has_every_kind and not self.wrong and not self.complaints and self.growth <= _MOST_GROWTH

    def __str__(self) -> str:
        return (
            f"Requests: {self.outcomes.total()}; wrong: {sum(self.wrong.values())}\n"
            + "".join(f"{count:7}  {outcome}\n" for outcome, count in self.outcomes.most_common(12))
            + self.complaints
            + f"Most resident MB in each quarter: {', '.join(f'{peak / 1e6:.1f}' for peak in self.peaks)}\n"
            f"The most over the first quarter's: {self.growth:.3f}x, against {_MOST_GROWTH}x\n"
            f"{'met' if self.is_met else 'MISSED'}"
        )


def soak_server(model: Path, requests: int) -> ServingSoak:
    limits = ("--max-queue", _QUEUE, "--max-body", kinds.MOST_BODY_MIB, "--max-pixels", kinds.MOST_PIXELS)
    outcomes: collections.Counter[str] = collections.Counter()
    resident, seeds = [], itertools.count()
    with ServerProcess(model, "--at-once", 2, *limits) as server, ThreadPoolExecutor(max(_CLIENTS)) as pool:
        workload, greeting = kinds.Workload(model, server), server.log

        def send(count: int, seed: int) -> list[str]:
            client = kinds.Client(workload, seed)
            results = [client.send_one() for _ in range(count)]
            client.close()
            return results

        for phase, clients in zip(range(_PHASES), itertools.cycle(_CLIENTS)):
            in_phase = len(range(phase, requests, _PHASES))
            shares = [len(range(client, in_phase, clients)) for client in range(clients)]
            for results in pool.map(send, shares, seeds):
                outcomes.update(results)
            resident.append(server.metric("process_resident_memory_bytes"))
        workload.channel.close()
        # Every place has been given back, or this would never end.
        server.wait_until(lambda: not server.metric("boxwright_requests_open") + server.metric("boxwright_held_bytes"))
        complaints = server.log.removeprefix(greeting)
    quarter = _PHASES // 4
    peaks = [max(resident[start : start + quarter]) for start in range(0, _PHASES, quarter)]
    return ServingSoak(outcomes, peaks, complaints)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="./dev python -m tools.bench.serving_soak", description=__doc__)
    parser.add_argument("model", type=Path, help="a saved model that takes photos")
    parser.add_argument("--requests", type=int, default=20_000, help="default: %(default)s")
    options = parser.parse_args(arguments)
    result = soak_server(options.model, options.requests)
    print(result)
    return int(not result.is_met)


if __name__ == "__main__":
    sys.exit(main())
