"""`./dev wheel` gives a wheel that exports, runs and serves where there is no compiler."""

import contextlib
import importlib.metadata
import json
import os
import platform
import socket
import subprocess
import sys
import time
import urllib.request
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from PIL import Image

from tools.dev import wheel as wheels
from tools.dev.environment import CondaEnvironment
from tools.paths import ROOT

HAS_CONDA = CondaEnvironment.installer() is not None
needs_conda = pytest.mark.skipif(not HAS_CONDA, reason="old versions of glibc, and other Pythons, are from conda-forge")

COLOURS = ROOT / "tests" / "python" / "saved" / "data" / "release-0.1" / "colours.bxw"

# It ends with daemon threads in calls, of ours and of PyTorch's, since the two have a C++ runtime each.
EXPORT = """
import json, pathlib, shutil, sys, threading, time
import boxwright, torch

assert pathlib.Path(boxwright.__file__).is_relative_to(sys.prefix) and not shutil.which("c++")

class Finder(boxwright.Detector):
    def detect(self, image, thresholds):
        scores = self.model(image[None]).mean((0, 2, 3)).sigmoid()
        return {"boxes": torch.arange(8.0).reshape(2, 4), "scores": scores, "labels": torch.arange(2)}

finder, image = Finder(torch.nn.Conv2d(3, 2, 3), ["cup", "spoon"], 0), torch.full((3, 8, 12), 0.2)
boxwright.export(finder, ([image],), "finder.bxw")
compiled = boxwright.compile(finder, strict=True)
torch.testing.assert_close(compiled([image]), finder([image]))
finder.model.stride = (5, 5)  # The guards must see it.
torch.testing.assert_close(compiled([noise := torch.rand(3, 8, 12)]), finder([noise]))
finder.model.stride = (1, 1)
print(json.dumps(finder([image])[0]["scores"].tolist()))

def repeat(call):
    while True:
        call()

class SlowToGo:
    def __del__(self, sleep=time.sleep):
        sleep(0.3)

x, loaded = torch.rand(300, 300), boxwright.load("finder.bxw")
for call in (lambda: x @ x, lambda: loaded([image])):
    threading.Thread(target=repeat, args=(call,), daemon=True).start()
time.sleep(0.1)
sys.slow_to_go = SlowToGo()
"""

LOAD = f"""
import boxwright, json, numpy, os
(found,) = boxwright.load({str(COLOURS)!r}, threads=2)([numpy.full((3, 8, 12), 0.2, numpy.float32)])
try:
    boxwright.load("photo.png")
except boxwright.ModelFileError:
    print(json.dumps([os.confstr("CS_GNU_LIBC_VERSION"), found["scores"].tolist()]))
"""


class Installation:
    """A new environment, whose own programs are the only ones on the PATH."""

    def __init__(self, folder, python=sys.executable):
        subprocess.run([python, "-m", "venv", "--without-pip", folder / "venv"], check=True)
        self.programs = folder / "venv" / "bin"
        (self.packages,) = (folder / "venv" / "lib").glob("python3.??/site-packages")
        self._options = {"cwd": folder, "env": {"PATH": str(self.programs), "HOME": str(folder)}, "text": True}
        self.photo = folder / "photo.png"
        Image.new("RGB", (12, 8), (51, 51, 51)).save(self.photo)

    def borrow(self, requirements, extras):
        """Links in what is required from the tests' environment and nothing else, which saves downloading PyTorch."""
        pending, seen = [(requirements, extras)], set()
        while pending:
            requirements, extras = pending.pop()
            for each in map(Requirement, requirements):
                is_wanted = not each.marker or any(each.marker.evaluate({"extra": name}) for name in ("", *extras))
                if is_wanted and (key := (each.name, *sorted(each.extras))) not in seen:
                    seen.add(key)
                    package = importlib.metadata.distribution(each.name)
                    pending.append((package.requires or [], each.extras))
                    record = package.read_text("RECORD").splitlines()
                    for name in {line.split(",")[0].split("/")[0] for line in record} - {"..", "__pycache__"}:
                        if not (self.packages / name).exists():
                            (self.packages / name).symlink_to(package.locate_file(name))

    def install(self, *arguments):
        pip = [sys.executable, "-I", "-m", "pip", "--python", self.programs / "python", "install", "--no-compile"]
        variables = os.environ | {"PYTHONPATH": ""}
        subprocess.run([*pip, "--quiet", "--only-binary=:all:", *arguments], env=variables, check=True)

    def run(self, *command):
        result = subprocess.run(command, capture_output=True, timeout=300, **self._options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def served(self, model):
        """What `boxwright serve` finds in the photo."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = ["boxwright", "serve", model, "--port", str(port), "--grpc-port", "0"]
        send = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
        with subprocess.Popen(command, **self._options) as server:
            try:
                for _ in range(1200):
                    assert server.poll() is None
                    with contextlib.suppress(OSError), send(f"http://127.0.0.1:{port}/v2/health/ready", timeout=60):
                        break
                    time.sleep(0.1)
                for name in ("", "page.js", "drawing.js", "page.css"):
                    with send(f"http://127.0.0.1:{port}/{name}", timeout=60) as part_of_the_page:
                        assert part_of_the_page.read()
                url = f"http://127.0.0.1:{port}/detect/{Path(model).stem}"
                with send(url, self.photo.read_bytes(), timeout=60) as answer:
                    return json.load(answer)
            finally:
                server.terminate()


def built(folder, *arguments):
    command = [ROOT / "dev", "wheel", "--output", folder, *arguments, *([] if HAS_CONDA else ["--host-glibc"])]
    return Path(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip())


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return built(tmp_path_factory.mktemp("dist"))


@pytest.fixture(scope="module")
def installation(wheel, tmp_path_factory):
    made = Installation(tmp_path_factory.mktemp("installation"))
    (metadata,) = (path for path in zipfile.Path(wheel).iterdir() if path.name.endswith(".dist-info"))
    made.borrow(importlib.metadata.PathDistribution(metadata).requires, ["torch", "serve"])
    made.install("--no-index", f"{wheel}[torch,serve]")
    return made


def test_it_holds_the_package_the_runner_and_the_notices(wheel):
    python = f"cp3{sys.version_info.minor}"
    assert f"-{python}-{python}-manylinux_{'2_28_' if HAS_CONDA else ''}" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        files = [Path(name) for name in archive.namelist() if not name.endswith("/")]
    notices = {path.name for path in files if "licenses" in path.parts}
    assert notices == {"LICENSE", *os.listdir(ROOT / "licenses")}
    outside = [path.name for path in files if path.parts[0] != "boxwright" and ".dist-info" not in path.parts[0]]
    assert outside == ["boxwright-run"]
    native = {path.name for path in files if path.name.startswith("_native")}
    assert native == {f"_native.cpython-{python[2:]}-{platform.machine()}-linux-gnu.so", "_native.pyi"}


def test_it_exports_runs_and_serves(installation):
    scores = pytest.approx(json.loads(installation.run("python", "-c", EXPORT)), abs=1e-5)
    assert json.loads(installation.run("boxwright-run", "finder.bxw", "photo.png"))["scores"] == scores
    assert installation.served("finder.bxw")["scores"] == scores


def on_old_glibc():
    """What starts a program with the glibc of the wheel's tag, in place of this machine's."""
    prefix = wheels.old_system().folder
    (loader,) = prefix.glob("*/sysroot/lib64/ld-linux*.so.?")
    # NumPy needs a libstdc++, and the host's needs the host's glibc.
    folders = [loader.parent, prefix / "lib", *prefix.glob("*-conda-linux-gnu/lib")]
    return loader, "--library-path", os.pathsep.join(map(str, folders))


@needs_conda
def test_the_runner_runs_on_the_oldest_glibc(installation):
    arguments = (installation.programs / "boxwright-run", COLOURS, "photo.png", "--threads", "2")
    assert json.loads(installation.run(*on_old_glibc(), *arguments))["scores"] == pytest.approx([0.2] * 3)


@pytest.mark.full
@needs_conda
@pytest.mark.parametrize(("name", "python"), [("abi3", "3.12"), ("abi3", "3.14"), ("3.10", "3.10"), ("3.14", "3.14")])
def test_other_pythons_run_and_serve_without_torch(name, python, tmp_path):
    wheel = built(tmp_path, name)
    installation = Installation(tmp_path, wheels.python_for(python).python)
    installation.install(f"{wheel}[serve]")
    scores = pytest.approx([0.2] * 3)
    assert installation.served(COLOURS)["scores"] == scores
    loaded = installation.run(*on_old_glibc(), installation.programs / "python", "-c", LOAD)
    assert json.loads(loaded) == [f"glibc {wheels.GLIBC}", scores]
    if name == "abi3":
        assert "-cp312-abi3-" in wheel.name
        with pytest.raises(AssertionError, match="this is the abi3 wheel, which runs and serves"):
            installation.run("python", "-c", "import boxwright._torch")


def test_an_unknown_python_is_refused():
    result = subprocess.run([ROOT / "dev", "wheel", "3.9"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "expected any of 3.10, " in result.stderr
