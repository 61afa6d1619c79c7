"""Both ways of installing give a package that works away from the checkout. Each builds all the C++ afresh."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tools.paths import ROOT

pytestmark = pytest.mark.full

USE_THE_PACKAGE = """
import importlib.metadata, pathlib, sys

sys.modules["torchvision"] = None  # It is not a requirement, so nothing may import it.
import boxwright, torch

assert pathlib.Path(boxwright.__file__).is_relative_to(sys.prefix), boxwright.__file__
assert importlib.metadata.requires("boxwright") == ["torch>=2.10"]

model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU()).eval()
image = torch.rand(1, 3, 16, 16)
with torch.no_grad():
    torch.testing.assert_close(boxwright.compile(model, strict=True)(image), model(image), atol=1e-4, rtol=1e-4)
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


def test_a_built_wheel_installs_and_needs_no_library(repository, python, tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, repository, cwd=tmp_path)
    (wheel,) = tmp_path.glob("boxwright-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        folders = {Path(name).parts[0] for name in archive.namelist()}
    assert {folder for folder in folders if not folder.endswith(".dist-info")} == {"boxwright"}

    run(python, "-m", "pip", "install", "--no-index", wheel, cwd=tmp_path)
    run(python, "-c", USE_THE_PACKAGE, cwd=tmp_path)

    (extension,) = (tmp_path / "venv" / "lib").glob("python*/site-packages/boxwright/_native*.so")
    linked = {Path(line.split()[0]).name.partition(".so")[0] for line in run("ldd", extension, cwd=ROOT).splitlines()}
    libraries = {name for name in linked if name.startswith("lib")}
    assert libraries <= {"libc", "libdl", "libgcc_s", "libm", "libpthread", "libstdc++"}


def test_pip_installs_from_git(repository, python, tmp_path):
    run(python, "-m", "pip", "install", f"git+{repository.as_uri()}", cwd=tmp_path)
    run(python, "-c", USE_THE_PACKAGE, cwd=tmp_path)
