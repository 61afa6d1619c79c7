"""The two places where PyTorch lets a capture step in: each ATen op, and each call of its Python API."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch

from boxwright._capture.autocast import AutocastOps, uncached_casts
from boxwright._capture.functions import Functions
from boxwright._capture.session import Session
from boxwright._torch.autograd import without_autograd_kernels
from boxwright._torch.dispatch import pushed


@contextlib.contextmanager
def recording(session: Session) -> Iterator[None]:
    """Within this, on this thread only, tensor ops go to `session` and compute nothing.

    Gradients are on, so that the model's own `no_grad` blocks show. But autograd's dispatch keys are off, so that
    composite ops such as `reshape` and `conv2d` arrive whole, before PyTorch's C++ branches on their sizes.
    """
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        without_autograd_kernels(),
        uncached_casts(),
        pushed(AutocastOps(session)),
        Functions(session),
    ):
        yield
