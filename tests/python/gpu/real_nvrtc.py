"""What test_nvrtc.py runs in its other processes, which need no PyTorch."""

from boxwright import _native


def compile_cuda(library, architecture, source):
    return _native.compile_cuda(library, source, architecture)
