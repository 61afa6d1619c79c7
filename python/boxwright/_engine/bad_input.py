"""Lets eager judge a call whose capture failed in a way that may be the caller's mistake."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

import torch

from boxwright._capture.origin import Origins
from boxwright._errors import INPUT_EXCEPTIONS, Error, InputError, input_error_like
from boxwright._torch.modules import own_buffers
from boxwright._torch.tensors import is_compiled_on, is_strided


@contextlib.contextmanager
def judged_by_eager(capture_error: Error, root: object, modules: Iterable[torch.nn.Module]) -> Iterator[None]:
    """If eager raises too, the call is malformed: that is an `InputError`, and moves no norm's running statistics."""
    buffers = [buffer for module in modules if module.training for buffer in own_buffers(module)]
    copies = [(buffer, buffer.detach().clone()) for buffer in buffers if is_strided(buffer) and is_compiled_on(buffer)]
    try:
        yield
    except Exception as error:
        with torch.no_grad():
            for buffer, copy in copies:
                if buffer.shape == copy.shape and not torch.equal(buffer, copy):
                    buffer.copy_(copy)
        if isinstance(error, (Error, Warning)):
            raise
        if isinstance(capture_error, InputError):
            raise input_error_like(error, capture_error._cause, capture_error._origin) from None
        if not isinstance(error, INPUT_EXCEPTIONS) or type(error).__module__ != "builtins":
            raise
        raise input_error_like(error, f"{type(error).__name__}: {error}", Origins(root).of_exception(error)) from error
