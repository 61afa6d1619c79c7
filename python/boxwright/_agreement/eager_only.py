"""Runs a model with nothing compiled. It may hold parts that are, which would be compared with themselves."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator

from boxwright._torch.compiler import without_dynamo

IS_EAGER_ONLY = contextvars.ContextVar("is_eager_only", default=False)  # Each call of a compiled model looks at this.


@contextlib.contextmanager
def eager_only() -> Iterator[None]:
    token = IS_EAGER_ONLY.set(True)
    try:
        with without_dynamo():
            yield
    finally:
        IS_EAGER_ONLY.reset(token)
