"""The tables, the targets and the chart against peers, from made-up times."""

import json
from pathlib import Path

import pytest

from tools.bench.checks import OutputError
from tools.bench.cli import main
from tools.bench.measure import Entry, Settings
from tools.bench.network_cases import BareCase
from tools.bench.report import Report
from tools.bench.results import Machine, Result

RIGHT, WRONG = OutputError(0, 1), OutputError(2, 1)


def report(model, has_vnni=False, batch=1, **entries):
    usual = {"loaded": Entry([0.1], RIGHT), "onnxruntime": Entry([0.3], RIGHT), "openvino": Entry([0.2], RIGHT)}
    entries = usual | {name.replace("_", "-"): entry for name, entry in entries.items()}
    result = Result(BareCase(model, batch=batch), "640x640", {name: each for name, each in entries.items() if each})
    return Report(Machine("Some CPU", 2, False, False, {}, has_vnni), Settings(2, 1, False, 1, Path()), [result])


def merge(folder, *reports):
    files = [folder / f"{index}.json" for index in range(len(reports))]
    for file, each in zip(files, reports, strict=True):
        file.write_text(json.dumps(each.as_json()))
    assert main(["--merge", *map(str, files), "--output", str(folder)]) == 0
    return " ".join((folder / "results.md").read_text().split())


def test_runs_merge_into_tables_a_mean_and_a_chart(tmp_path):
    stale, behind = report("yolo11n", loaded=Entry([9.0], RIGHT)), report("detr", loaded=Entry([0.4], RIGHT))
    failed = report("dfine_s", loaded=Entry(failure="crashed"), openvino=Entry([0.2], WRONG))
    text = merge(tmp_path, stale, *map(report, ("yolo11n", "yolo26s", "yolov8m")), behind, failed)
    assert "| YOLO11n, 640x640 | 100 | 300 | 200 | 2.00x |" in text
    assert "| D-FINE S, 640x640 | FAILED | 300 | 200 (differs) | |" in text
    assert "| DETR, 640x640, bare: speed over the fastest peer | 0.5x | at least 1.3x | MISSED" in text
    assert "| The geometric mean of those four | 1.414x | at least 1.6x | MISSED" in text
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_a_mean_needs_all_four_on_one_machine(tmp_path):
    text = merge(tmp_path, *map(report, ("yolo11n", "yolo26s", "yolov8m")), report("detr", has_vnni=True))
    assert "geometric" not in text
    assert text.count("## Targets on Some CPU") == 2


@pytest.mark.parametrize(
    ("changes", "verdicts"),
    [
        ({}, ["met"]),
        ({"openvino": Entry([0.11], WRONG)}, ["MISSED"]),
        ({"inductor": Entry([0.11], RIGHT)}, ["MISSED"]),
        ({"loaded": Entry([0.1], WRONG)}, ["FAILED: the detections differ"]),
        ({"openvino": Entry(failure="crashed")}, ["FAILED: not measured"]),
        ({"openvino": None}, []),
        ({"batch": 8}, []),
    ],
)
def test_a_target_is_met_only_by_a_right_answer_against_the_fast_peers(changes, verdicts):
    assert [target.verdict for target in report("resnet50", **changes).targets()] == verdicts


@pytest.mark.parametrize(("has_vnni", "verdict"), [(True, "MISSED"), (False, "does not apply")])
def test_int8_stands_against_openvinos_and_our_float32(has_vnni, verdict):
    ours = Entry([0.08], RIGHT, figures={"int8_share": 0.97})
    raced = report("retinanet_resnet50_fpn", has_vnni, boxwright_int8=ours, openvino_int8=Entry([0.16], RIGHT))
    measured = [(target.measured, target.bound, target.verdict.partition(":")[0]) for target in raced.targets()]
    assert measured == [(2, 1.1, "met"), (1.25, 1.6, verdict)]
    assert "| 80.0 | 160 | 2.00x | 1.25x | 97.0% |" in " ".join(raced.as_markdown().split())


def test_the_share_of_the_peak_is_of_the_work_that_was_done():
    ours = Entry([0.1], RIGHT, figures={"flops": 12e9, "executed_flops": 6e9, "peak_flops": 100e9})
    assert "| 2.00x | 60% | 120% |" in " ".join(report("yolo11n", loaded=ours).as_markdown().split())


@pytest.mark.parametrize("contents", [None, "", "[]", "{}", '{"standings": [{}]}', '{"standings": []}'])
def test_what_cannot_be_merged_is_refused(contents, tmp_path, capsys):
    if contents is not None:
        (tmp_path / "run.json").write_text(contents)
    assert main(["--merge", str(tmp_path / "run.json"), "--output", str(tmp_path)]) == 2
    assert ("against a peer" if contents == '{"standings": []}' else "run.json") in capsys.readouterr().err
