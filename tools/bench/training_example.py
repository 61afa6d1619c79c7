"""The training example, run as a user would, and its mask AP beside the targets."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from tools.bench.report import targets_table
from tools.bench.targets import Target
from tools.paths import ROOT

_LEAST_AP = 0.5
_LARGEST_GAP = 0.03


def example_targets(runs: Mapping[str, Mapping[str, float]]) -> list[Target]:
    ours, eager = runs["compiled"]["mask_ap"], runs["eager"]["mask_ap"]
    gap = f"the example: distance from eager's mask AP of {eager:.3f}"
    return [
        Target("the example: mask AP after compiled training", ours, _LEAST_AP, unit=""),
        Target(gap, abs(ours - eager), _LARGEST_GAP, is_ceiling=True, unit=""),
    ]


def measure_example(threads: int, output: Path) -> int:
    """Returns 1 if the example failed or missed a target. Unlike a time, its AP owes nothing to the machine's load."""
    folder = output / "example"
    variables = os.environ | {"OMP_NUM_THREADS": str(threads)}
    if subprocess.call([ROOT / "dev", "example", "--output", folder], env=variables) != 0:
        return 1
    targets = example_targets(json.loads((folder / "results.json").read_text()))
    print(f"\n{targets_table(targets)}")
    return 0 if all(target.verdict == "met" for target in targets) else 1
