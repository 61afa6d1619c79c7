"""The photos per second of `boxwright serve` under several clients, beside those of `boxwright-run` on a folder."""

from __future__ import annotations

import argparse
import dataclasses
import json
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.parse
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image

from tools import workload
from tools.bench.server_process import ServerProcess, exchange
from tools.bench.targets import Target
from tools.dev.build import RUNNER, host_build

_LEAST_SHARE = 0.8


@dataclasses.dataclass(frozen=True)
class Throughput:
    """Photos per second, in each round."""

    runner: list[float]
    server: list[float]
    lone_client: float
    agrees: bool

    @property
    def target(self) -> Target:
        share = statistics.median(self.server) / statistics.median(self.runner)
        return Target("The server's photos per second, over the runner's", share, _LEAST_SHARE, agrees=self.agrees)

    def __str__(self) -> str:
        runner, server = (", ".join(f"{rate:.1f}" for rate in rates) for rates in (self.runner, self.server))
        target = self.target
        return (
            f"Photos per second: the runner {runner}; the server {server}; with one client {self.lone_client:.1f}\n"
            f"{target.what}: {target.measured:.2f}x, against {target.bound}x: {target.verdict}"
        )


def measure_serving(model: Path, runner: Path, photos: int, clients: int, rounds: int) -> Throughput:
    """The two take turns. The runner's start is taken out of its time, as the server's is not in its own."""
    with tempfile.TemporaryDirectory() as folder, ServerProcess(model) as server:
        files = _jpeg_files(Path(folder), photos + 1)
        _served(server, files[:clients], clients)
        runner_rates, server_rates, agrees = [], [], True
        for _ in range(rounds):
            start_seconds, _ = _run(runner, model, files[:1])
            seconds, records = _run(runner, model, files)
            runner_rates.append(photos / (seconds - start_seconds))
            seconds, answers = _served(server, files[1:], clients)
            server_rates.append(photos / seconds)
            agrees &= all(records[json.loads(answer).get("file")] == answer for answer in answers)
        few = files[: max(photos // 4, 1)]
        return Throughput(runner_rates, server_rates, len(few) / _served(server, few, 1)[0], agrees)


def _jpeg_files(folder: Path, count: int) -> list[Path]:
    files = [folder / f"{index:05}.jpg" for index in range(count)]
    kinds = len(workload.PHOTOS)
    for file, name in zip(files, workload.PHOTOS, strict=False):
        Image.open(workload.photo_file(name)).convert("RGB").save(file, quality=90)
    for earlier, file in zip(files, files[kinds:], strict=False):
        file.write_bytes(earlier.read_bytes())
    return files


def _run(runner: Path, model: Path, files: Sequence[Path]) -> tuple[float, dict[str, bytes]]:
    start = time.perf_counter()
    output = subprocess.run([runner, model, *files], stdout=subprocess.PIPE, check=True).stdout
    seconds = time.perf_counter() - start
    return seconds, {json.loads(line)["file"]: line for line in output.splitlines(keepends=True)}


def _served(server: ServerProcess, files: Sequence[Path], clients: int) -> tuple[float, list[bytes]]:
    """Each client sends its next photo when it has the answer to the last."""
    remaining = iter(files)

    def client(_number: int) -> list[bytes]:
        connection, bodies = server.connect(), []
        for file in remaining:
            answer = exchange(connection, f"/detect?file={urllib.parse.quote(str(file))}", file.read_bytes())
            if answer.status != 200:
                raise RuntimeError(f"the server refused {file}: {answer.body.decode()}")
            bodies.append(answer.body)
        connection.close()
        return bodies

    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        answers = [body for bodies in pool.map(client, range(clients)) for body in bodies]
    return time.perf_counter() - start, answers


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="./dev python -m tools.bench.serving", description=__doc__)
    parser.add_argument("model", type=Path, help="a saved model that takes photos")
    parser.add_argument("--photos", type=int, default=100, help="in each round (default: %(default)s)")
    parser.add_argument("--clients", type=int, default=8, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    options = parser.parse_args(arguments)
    build = host_build()
    build.make(RUNNER)
    result = measure_serving(options.model, build.program(RUNNER), options.photos, options.clients, options.rounds)
    print(result)
    return int(result.target.verdict != "met")


if __name__ == "__main__":
    sys.exit(main())
