import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from boxwright._tools.bench.page_faults import most_extra_bytes
from tools.bench.measure import Settings
from tools.bench.options import parse
from tools.bench.plan import includes_roi_align, plan
from tools.bench.report import Report
from tools.bench.results import Machine
from tools.bench.roi_align import ADAPTIVE, LARGE, Figures, Problem, agrees, measure_roi_align


@pytest.mark.parametrize(
    ("arguments", "included", "races"),
    [
        ("", True, 27),
        ("--quick", True, 13),
        ("--roi-align", True, 0),
        ("--models detr", False, 1),
        ("--detectron2", False, 4),
    ],
)
def test_when_it_is_measured(arguments, included, races):
    options = parse(arguments.split())
    assert (includes_roi_align(options), len(plan(options, False))) == (included, races)


def test_its_targets_stand_beside_the_figures():
    size = LARGE.input_and_output_bytes
    figures = [
        Figures(LARGE, "boxwright", 0.1, 7.5, size, agrees=True),
        Figures(LARGE, "torch-compile", 3.0, None, size, agrees=False),
        Figures(ADAPTIVE, "torch-compile", failure="crashed"),
    ]
    report = Report(Machine("Some CPU", 2, True, True, {}), Settings(2, 1, False, 1, Path()), [], figures)
    targets = json.loads(json.dumps(report.as_json()))["targets"]
    assert [(target["measured"], target["bound"], target["verdict"]) for target in targets] == [
        (7.5, 8, "MISSED"),
        (1, 2, "met"),
        (1, 2, "FAILED: the detections differ"),
        (None, 2, "FAILED: not measured"),
    ]
    assert "FAILED: crashed" in report.as_markdown()


def test_a_wrong_gradient_is_noticed():
    expected = {"pooled": torch.ones(9), "gradient": torch.ones(9)}
    verdicts = [agrees(expected | {"gradient": torch.full((9,), value)}, expected) for value in (1.0, 1.001, torch.nan)]
    assert verdicts == [True, False, False]


@pytest.mark.parametrize(
    ("call", "kilobytes"), [("None", 0), ("len(b'x' * 800_000)", 800), ("held.append(b'x' * 400_000)", 800)]
)
def test_small_memory_is_counted_whether_it_is_freed_or_held(call, kilobytes):
    script = f"from {most_extra_bytes.__module__} import *; held = []; print(most_extra_bytes(lambda: {call}, 2))"
    counted = subprocess.check_output([sys.executable, "-c", script])  # Apart, since it turns off huge pages for good.
    assert int(counted) / 1000 == pytest.approx(kilobytes, abs=70)


@pytest.mark.full
def test_every_way_agrees_and_stays_small(tmp_path):
    settings = Settings(threads=2, rounds=1, avx2=False, timeout=600, log_folder=tmp_path)
    measured = measure_roi_align(settings, print, Problem(500, (256, 100, 152), 2), Problem(4, (3, 20, 30), -1))
    assert [(each.failure, each.agrees) for each in measured] == [(None, True)] * 4
    assert [0.9 < each.extra_memory < 2 for each in measured[1:3]] == [True, True]
