"""The installed library, as programs outside the tree use it."""

import ctypes
import os
import re
import shutil
import subprocess

import pytest
import torch
from torchvision.transforms.functional import to_pil_image

import boxwright
from agreement import assert_detected
from saving import CLASS_NAMES, installed, tiny_mask_rcnn
from tools.paths import ROOT
from tools.workload import photo


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def library_in(prefix):
    (library,) = prefix.glob("lib*/**/libboxwright.so")
    return library


@pytest.fixture
def prefix(tmp_path):
    """A copy, since an installation may be moved."""
    return shutil.copytree(installed(), tmp_path / "prefix", symlinks=True)


@pytest.fixture
def example(tmp_path):
    return shutil.copytree(ROOT / "examples" / "native", tmp_path / "example")


def test_the_cpp_example_builds_with_cmake(prefix, example, detector_file):
    output_of(
        "cmake",
        "-B",
        "build",
        "-GNinja",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror",
        cwd=example,
    )
    output_of("cmake", "--build", "build", cwd=example)
    to_pil_image(photo()).save(example / "photo.ppm")
    lines = output_of(example / "build" / "detect_cpp", detector_file, example / "photo.ppm").splitlines()
    found = [line.rsplit(" ", 5) for line in lines]
    (expected,) = boxwright.load(detector_file)([photo()])
    assert_detected(tiny_mask_rcnn(), [photo()], [expected])
    assert [name for name, *_ in found] == [CLASS_NAMES[label] for label in expected["labels"]] != []
    numbers = torch.tensor([[float(text) for text in rest] for _, *rest in found])
    torch.testing.assert_close(
        numbers, torch.cat([expected["scores"][:, None], expected["boxes"]], 1), atol=0.01, rtol=0
    )


def test_the_c_example_builds_with_pkg_config(prefix, example, detector_file):
    folder = library_in(prefix).parent
    variables = os.environ | {"PKG_CONFIG_PATH": str(folder / "pkgconfig"), "LD_LIBRARY_PATH": str(folder)}
    flags = output_of("pkg-config", "--cflags", "--libs", "boxwright", env=variables).split()
    output_of(
        "cc",
        "-std=c99",
        "-Wall",
        "-Wextra",
        "-Wpedantic",
        "-Werror",
        "describe.c",
        *flags,
        "-o",
        "describe",
        cwd=example,
    )
    printed = output_of(example / "describe", detector_file, env=variables)
    assert re.fullmatch(
        r"input image: 3 \? \?\noutput boxes: (\d+) 4\noutput labels: \1\noutput scores: \1\n"
        r"output masks: \1 1 120 160\n",
        printed,
    )
    failed = subprocess.run([example / "describe", "absent.bxw"], env=variables, capture_output=True, text=True)
    assert (failed.returncode, failed.stderr) == (1, "boxwright: absent.bxw: No such file or directory\n")


def test_the_library_is_small_and_exports_only_its_header():
    library = library_in(installed())
    assert library.stat().st_size < 15_000_000
    exported = {line.split()[-1] for line in output_of("nm", "-D", "--defined-only", library).splitlines()}
    header = installed("include", "boxwright", "boxwright.h").read_text()
    assert exported == set(re.findall(r"^BOXWRIGHT_API .*?(\w+)\(", header, re.MULTILINE))
    for binary in (library, installed("bin", "boxwright-run")):
        needed = set(re.findall(r"NEEDED +(lib[\w+]+)", output_of("objdump", "-p", binary)))
        assert needed <= {"libc", "libdl", "libgcc_s", "libm", "libpthread", "libstdc++"}


def test_the_versions_agree():
    version = ctypes.CDLL(library_in(installed())).boxwright_version
    version.restype = ctypes.c_char_p
    assert version().decode() == boxwright.__version__
