"""The example for many machines, on a Ray instance of this one."""

import os
import subprocess
import sys
import tempfile

import pytest
from PIL import Image
from torchvision.transforms.functional import to_pil_image, to_tensor

import boxwright
from saving import records_in
from tools.paths import ROOT
from tools.workload import photo

COUNT = 12
WITH_A_KILLED_WORKER = """
import os, signal, sys
from pathlib import Path
import ray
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

ray.init("local", num_cpus=3, include_dashboard=False, object_store_memory=200 << 20)
batch_inference.detect.__defaults__ = (Unlucky,)
sys.argv[1:] = [model, photos, output, "--actors", "2"]
sys.exit(batch_inference.main())
"""


@pytest.fixture
def variables(tmp_path):
    """Keeps Ray to this machine. Without a bootstrap file, it asks the cloud providers' addresses where it is."""
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # Its sockets' paths must be.
        yield os.environ | {
            "HOME": str(tmp_path),
            "PYTHONPATH": os.pathsep.join([str(ROOT / "examples" / "ray"), os.environ.get("PYTHONPATH", "")]),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_TMPDIR": short,
            "RAY_USAGE_STATS_ENABLED": "0",
        }


def test_a_killed_worker_loses_and_doubles_no_photo(detector_file, variables, tmp_path):
    photos, notes, output = tmp_path / "photos", tmp_path / "notes", tmp_path / "results.jsonl"
    photos.mkdir()
    notes.mkdir()
    paths = [photos / f"{index}.PNG" for index in range(COUNT)]
    for index, path in enumerate(paths):
        to_pil_image(photo(size=(40 + index, 60))).save(path)
    (photos / "bad.jpg").write_text("not a photo")

    command = [sys.executable, "-c", WITH_A_KILLED_WORKER, detector_file, photos, notes, output]
    result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=500)
    assert f"{photos / 'bad.jpg'}: cannot identify" in result.stderr
    assert result.returncode == 1
    assert (notes / "killed").exists()
    assert [each.read_text() for each in notes.glob("loaded-*")] in (["False"] * 2, ["False"] * 3)

    records, loaded = records_in(output.read_text()), boxwright.load(detector_file)
    assert sorted(record["file"] for record in records) == sorted(map(str, paths))
    for record in records:
        (expected,) = loaded([to_tensor(Image.open(record["file"]))])
        assert record["boxes"] == expected["boxes"].tolist()
