"""The two benchmarks of the server, at a size at which their figures mean nothing but their checks do."""

import subprocess
import sys

from colours import with_gain
from saving import installed
from served import COLOURS
from tools.bench.serving import measure_serving


def test_throughput_counts_only_the_runners_records(tmp_path):
    runner = installed("bin", "boxwright-run")
    assert measure_serving(COLOURS, runner, photos=3, clients=2, rounds=1).agrees

    other = tmp_path / "with-another-model"
    other.write_text(f'#!/bin/sh\nshift\nexec "{runner}" "{with_gain(0.5, tmp_path / "dim.bxw")}" "$@"\n')
    other.chmod(0o755)
    assert "differ" in measure_serving(COLOURS, other, photos=1, clients=1, rounds=1).target.verdict


def test_every_answer_under_bursts_is_right_or_a_refusal():
    command = [sys.executable, "-m", "tools.bench.serving_soak", COLOURS, "--requests", "1000"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout.startswith("Requests: 1000; wrong: 0\n"), result.stdout + result.stderr
    assert "Traceback" not in result.stdout
