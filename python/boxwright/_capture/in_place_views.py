"""Ops such as `unsqueeze_`, which make a Python tensor stand for another view of its storage."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from torch import Tensor

from boxwright._capture.session import Session, Traced
from boxwright._errors import UnsupportedError

IN_PLACE_VIEWS = ("squeeze_", "unsqueeze_", "t_", "transpose_")


class InPlaceViews:
    """Every name of the tensor sees the change, so it matters here whether two tensors are one object in eager."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def notice(self, op: str, args: Sequence[Any], results: list[Tensor]) -> None:
        """Takes note of an op that may return its argument itself in eager but not in a capture, or the reverse."""
        if not args or op.endswith("_") or "dropout" in op:
            return
        sources = args[0] if isinstance(args[0], (list, tuple)) else args[:1]
        if op in ("contiguous", "flatten", "to", "type_as"):
            source, result = args[0], results[0]
            is_alike = (result.dtype, result.dim()) == (source.dtype, source.dim())
            unsure = [source, result] if is_alike and result is not source else []
        else:
            unsure = [result for result in results if any(result is source for source in sources)]
        self._session.of_unsure_identity.update({id(tensor): tensor for tensor in unsure})

    def apply(self, op: str, arguments: dict[str, Any]) -> Traced:
        """Gives the view, whose sizes the tensor has yet to take."""
        session, tensor = self._session, arguments["self"]
        if not isinstance(tensor, Traced) or self._is_argument(tensor) or id(tensor) in session.of_unsure_identity:
            cause = f"{op}() on a tensor that other code may hold is not compiled; use {op.removesuffix('_')}()"
            raise session.fail(UnsupportedError(cause))
        before = session.wrap(session.handle_of(tensor), tensor.device, detached=tensor.detached)
        before.view_of = tensor.view_of
        for other in list(session.alive.values()):
            if other.view_of and other.view_of.source is tensor:
                other.view_of = other.view_of._replace(source=before)
        view = cast("Traced", session.call(op.removesuffix("_"), arguments | {"self": before})[0])
        if view is not before:
            tensor.handle, tensor.view_of = view.handle, view.view_of
        return view

    def _is_argument(self, tensor: Traced) -> bool:
        return tensor.view_of is None and self._session.importer.storage_of(tensor.handle) < len(self._session.inputs)
