"""Kernels for a GPU, from the NVRTC that came with PyTorch."""

from __future__ import annotations

import ctypes
import functools
import sys
from pathlib import Path

from boxwright import _native
from boxwright._engine.disk_cache import contents_of, identity_of, stored
from boxwright._errors import UnsupportedError
from boxwright._torch.build import CUDA_MAJOR
from boxwright._version import __version__


@functools.cache
def library() -> Path:
    """A wheel of PyTorch has it among its packages, and any other build where the system's loader looks."""
    name = f"libnvrtc.so.{CUDA_MAJOR}"
    for packages in sys.path:
        if found := next(Path(packages).glob(f"nvidia/*/lib/{name}"), None):
            return found
    try:
        ctypes.CDLL(name)
    except OSError as error:
        raise UnsupportedError(
            f"cannot load NVRTC ({error}); install the CUDA toolkit that PyTorch was built for"
        ) from None
    mapped = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    return Path(next(path for path in mapped if name in path))


def image_for(source: str, architecture: int) -> bytes:
    def make() -> bytes:
        return _native.compile_cuda(str(library()), source, architecture)

    ingredients = [__version__, identity_of(library()), str(architecture), source]
    return contents_of(stored(ingredients, ".cuda", make)) or make()
