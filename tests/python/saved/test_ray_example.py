"""The example for many machines, on a Ray instance of this one."""

import json
import os
import subprocess
import sys
import tempfile

import pytest

from colours import MODEL, paint
from folders import HIDDEN_FOLDERS, jpegs_whole_and_cut, unread_photos
from saving import records_in, run_program
from tools.paths import ROOT

WITH_A_KILLED_WORKER = """
import os, signal, sys
from pathlib import Path
import batch_inference

model, photos, notes, output = sys.argv[1:]

class Unlucky(batch_inference.Detector):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        Path(notes, f"loaded-{os.getpid()}").write_text(str("torch" in sys.modules))

    def __call__(self, photo):
        found = super().__call__(photo)
        if photo["path"].endswith("7.PNG") and not Path(notes, "killed").exists():
            Path(notes, "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return found

batch_inference.start_ray(num_cpus=2, object_store_memory=200 << 20)
batch_inference.detect.__defaults__ = (Unlucky,)
sys.argv[1:] = [model, photos, output, "--actors", "2"]
sys.exit(batch_inference.main())
"""

# It stops Ray where the first process would start, and reports on the state that the others would start in.
WITHOUT_STARTING_RAY = """
import json, sys
import batch_inference
from ray._common.usage import usage_lib
from ray._private import node, ray_constants, services

real_api_server = services.start_api_server

def report(ray_params, **_):
    print(json.dumps({
        "usage statistics": usage_lib.usage_stats_enabled(),
        "API server": services.start_api_server is real_api_server,
        "looks for TPUs": ray_params.resources.get("TPU") is None,
        "looks for its address": ray_constants.ENABLE_RAY_CLUSTER,
    }))
    sys.exit(0)

assert not usage_lib.usage_stats_enabled()
assert "services.start_api_server(" in open(node.__file__).read()
node.Node = report
batch_inference.main()
"""


@pytest.fixture
def python(tmp_path):
    """Runs a script that can import the example. Only the example keeps Ray to this machine."""
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # Its sockets' paths must be.
        variables = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
            "HOME": str(tmp_path),
            "PYTHONPATH": os.pathsep.join([str(ROOT / "examples" / "ray"), os.environ.get("PYTHONPATH", "")]),
            "RAY_TMPDIR": short,
        }

        def run(script, *arguments):
            command = [sys.executable, "-c", script, *arguments]
            return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=500)

        yield run


@pytest.fixture
def reaching_out(python, tmp_path):
    result = python(WITHOUT_STARTING_RAY, MODEL, paint(tmp_path / "one", "a.png"), tmp_path / "none.jsonl")
    assert result.returncode == 0, result.stderr
    return [way for way, is_on in json.loads(result.stdout).items() if is_on]


def test_ray_stays_here_and_the_results_are_the_runners_though_a_worker_is_killed(reaching_out, python, tmp_path):
    assert reaching_out == []  # Only then may Ray start.

    photos, notes, output = tmp_path / "_photos", tmp_path / "notes", tmp_path / "results.jsonl"
    notes.mkdir()
    odd = ["_DSC0001.JPG", "_more/a.png", ".dot.png", "no extension", "100%41 #?.png", os.fsdecode(b"caf\xe9.png")]
    good = [*odd, *(f"{index}.PNG" for index in range(8))]
    paint(photos, *good, "a.png.overlay.png", *(f"x/{name}/a.png" for name in HIDDEN_FOLDERS))
    run_program(MODEL, photos / "0.PNG", "--overlays", notes)
    (notes / "0.PNG.overlay.png").rename(photos / "renamed.png")
    whole, cut = jpegs_whole_and_cut()
    bad = cut | unread_photos() | {"bad.jpg": b"not a photo"}
    for name, contents in (whole | bad | {"notes.txt": b"notes", "._0.PNG": b"attributes"}).items():
        (photos / name).write_bytes(contents)
    (photos / "gone.jpg").symlink_to("absent")
    (photos / "link").symlink_to(notes)
    os.mkfifo(photos / "pipe.png")

    result = python(WITH_A_KILLED_WORKER, MODEL, photos, notes, output)
    assert result.returncode == 1, result.stderr
    assert (notes / "killed").exists()
    assert [each.read_text() for each in notes.glob("loaded-*")] in (["False"] * 2, ["False"] * 3)
    lines = result.stderr.splitlines()
    failed = [line.removeprefix(f"{photos}/").partition(": ")[0] for line in lines if line.startswith(str(photos))]
    assert sorted(failed) == sorted([*bad, "gone.jpg"])
    assert [line for line in lines if " left out: " in line] == [
        "files that are not photos left out: 3",
        f"hidden and thumbnail folders left out: {len(HIDDEN_FOLDERS)}",
        "links to folders left out: 1",
        "overlays of an earlier run left out: 2",
    ]

    records = records_in(output.read_text())
    expected = {record["file"]: record for record in records_in(run_program(MODEL, photos).stdout)}
    assert sorted(record["file"] for record in records) == sorted(expected)
    assert sorted(expected) == sorted(str(photos / name) for name in [*good, *whole])
    for record in records:
        same = expected[record["file"]]
        assert (record["boxes"], record["labels"]) == (same["boxes"], same["labels"])
        assert record["scores"] == pytest.approx(same["scores"])
