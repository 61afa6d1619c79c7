"""Tensors and numbers as the importer takes them, and what it gives back as Python's."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from boxwright import _native
from boxwright._capture.session import Session
from boxwright._torch.symbols import as_python_number, to_python


def like(session: Session, leaf: Any, model: Any) -> Any:
    """The handle or expression `leaf`, which in each call is `model` or one of its like."""
    if not isinstance(model, Tensor):
        return as_python_number(to_python(session.importer, leaf))
    assert isinstance(leaf, _native.Handle)
    tensor = session.wrap(leaf, model.device, kind=model.__class__)
    session.strides.add_choice(leaf, model.device)
    for each in (tensor, model):
        session.of_unsure_identity[id(each)] = each
    tensor._is_a_choice = True
    return tensor
