"""Both ways of installing give a package that works away from the checkout. Each builds all the C++ afresh."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import numpy as np
import pytest
from torchvision.transforms.functional import to_pil_image

from tools.paths import ROOT
from tools.workload import photo

pytestmark = pytest.mark.full

USE_THE_PACKAGE = """
import importlib.metadata, pathlib, sys

sys.modules["torchvision"] = None  # It is not a requirement, so nothing may import it.
import boxwright, torch

assert pathlib.Path(boxwright.__file__).is_relative_to(sys.prefix), boxwright.__file__
assert [each for each in importlib.metadata.requires("boxwright") if "extra" not in each] == ["numpy>=1.24"]

model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU()).eval()
image = torch.rand(1, 3, 16, 16)
with torch.no_grad():
    torch.testing.assert_close(boxwright.compile(model, strict=True)(image), model(image), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(torch.compile(model, backend="boxwright")(image), model(image), atol=1e-4, rtol=1e-4)
"""


def run(*command, cwd):
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    result = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository of the working tree as it is now, committed or not."""
    copy = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, copy / name)
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Snapshot", cwd=copy)
    return copy


@pytest.fixture
def python(tmp_path):
    """A new environment that borrows this one's packages, so that pip finds torch installed already."""
    venv.create(tmp_path / "venv")
    (site_packages,) = (tmp_path / "venv" / "lib").glob("python*/site-packages")
    (site_packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return tmp_path / "venv" / "bin" / "python"


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, repository, cwd=folder)
    (built,) = folder.glob("boxwright-*.whl")
    return built


def test_a_built_wheel_installs_and_needs_no_library(wheel, python, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        folders = {Path(name).parts[0] for name in archive.namelist()}
        notices = {Path(name).name for name in archive.namelist() if ".dist-info/licenses/" in name}
    assert notices == {"LICENSE", *os.listdir(ROOT / "licenses")}
    assert {folder for folder in folders if not folder.endswith((".dist-info", ".data"))} == {"boxwright"}

    run(python, "-m", "pip", "install", "--no-index", wheel, cwd=tmp_path)
    run(python, "-c", USE_THE_PACKAGE, cwd=tmp_path)

    (extension,) = (tmp_path / "venv" / "lib").glob("python*/site-packages/boxwright/_native*.so")
    linked = {Path(line.split()[0]).name.partition(".so")[0] for line in run("ldd", extension, cwd=ROOT).splitlines()}
    libraries = {name for name in linked if name.startswith("lib")}
    assert libraries <= {"libc", "libdl", "libgcc_s", "libm", "libpthread", "libstdc++"}


def test_a_wheel_runs_a_saved_model_without_torch(wheel, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "bare", cwd=tmp_path)
    programs, model = tmp_path / "bare" / "bin", ROOT / "tests" / "python" / "saved" / "data" / "format1.bxw"
    run(programs / "pip", "install", wheel, cwd=tmp_path)
    assert "torch" not in run(programs / "pip", "list", cwd=tmp_path)
    to_pil_image(photo()).save(tmp_path / "photo.png")
    np.save(tmp_path / "photo.npy", photo().numpy())
    script = (
        f"import boxwright, numpy; print(boxwright.load('{model}')([numpy.load('photo.npy')])[0]['labels'].tolist())"
    )
    labels = json.loads(run(programs / "boxwright-run", model, "photo.png", cwd=tmp_path))["labels"]
    assert labels == json.loads(run(programs / "python", "-c", script, cwd=tmp_path)) != []
    assert "export" in run(programs / "boxwright", "--help", cwd=tmp_path)


def test_pip_installs_from_git(repository, python, tmp_path):
    run(python, "-m", "pip", "install", f"git+{repository.as_uri()}", cwd=tmp_path)
    run(python, "-c", USE_THE_PACKAGE, cwd=tmp_path)
