"""Runs the C++ tests."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.dev.build import parallel_test_count
from tools.paths import ROOT


def run(program: Sequence[str | Path], arguments: list[str], variables: Mapping[str, str] = os.environ) -> int:
    """Gives the exit status. Without arguments, the tests are shared out among a process for each core."""
    command = [*program, "--gtest_brief=1", *arguments]
    if arguments:
        return subprocess.call(command, cwd=ROOT, env=variables)
    count = parallel_test_count()

    def shard_passes(index: int) -> bool:
        shard = {**variables, "GTEST_TOTAL_SHARDS": str(count), "GTEST_SHARD_INDEX": str(index)}
        result = subprocess.run(command, cwd=ROOT, env=shard, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        print(result.stdout.decode(errors="replace"), end="", flush=True)
        if result.returncode < 0:
            print(f"the tests were ended by signal {-result.returncode}", flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(count) as pool:
        return 0 if all(list(pool.map(shard_passes, range(count)))) else 1
