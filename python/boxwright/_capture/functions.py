"""Steps in for the calls of PyTorch's Python API that never become an ATen op."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from boxwright import _native
from boxwright._capture.new_tensors import as_legacy_constructor, from_numbers, is_dynamic
from boxwright._capture.session import Session, Traced
from boxwright._errors import Error, UnsupportedError
from boxwright._torch.modules import check_batch_size
from boxwright._torch.symbols import to_python


class Functions(TorchFunctionMode):
    """Handles the calls that read a tensor's memory or strides, or a size's value, without an ATen op."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        handler = _HANDLERS.get(function)
        if handler is None:
            return function(*args, **(kwargs or {}))
        return handler(self.session, function, *args, **(kwargs or {}))


def _refuse(session: Session, function: Any, *_args: Any, **_kwargs: Any) -> Any:
    name = function.__self__.__name__ if function.__name__ in ("__get__", "__set__") else function.__name__
    raise session.fail(UnsupportedError(f"Tensor.{name} needs the tensor's data, strides or gradient in Python"))


def _make_tensor(session: Session, function: Any, *args: Any, **options: Any) -> Any:
    """torch.tensor and its kin, for data with sizes or tensors in it."""
    names = _POSITIONAL_NAMES[function]
    named = dict(zip(names, args, strict=False), **options)
    like, data = named.get("self"), named.get("data", named.get("obj"))
    if options.get("requires_grad"):
        _refuse(session, Tensor.requires_grad_)
    if isinstance(data, Tensor) or not is_dynamic(data) or len(args) > len(names):
        return function(*args, **options)
    device = named.get("device")
    if device is None:
        device = torch.get_default_device() if like is None else like.device
    return from_numbers(data, named.get("dtype") or (None if like is None else like.dtype), device)


def _new(_session: Session, function: Any, like: Tensor, *args: Any, **options: Any) -> Any:
    made = None if options else as_legacy_constructor(args, like.dtype, like.device)
    return function(like, *args, **options) if made is None else made


def _contiguous(session: Session, _function: Any, tensor: Tensor, memory_format: Any = torch.contiguous_format) -> Any:
    if isinstance(tensor, Traced) and session.tensor_objects.is_a_contiguous_parameter(session, tensor, memory_format):
        return tensor
    return torch.ops.aten.contiguous.default(tensor, memory_format=memory_format)


def _about_strides(session: Session, question: Callable[..., Any], tensor: Tensor, *args: Any) -> Any:
    session.importer.locate()
    try:
        return _native.run_untraced(question, session.handle_of(tensor), *args)
    except Error as error:
        raise session.fail(error) from None


def _is_contiguous(
    session: Session, _function: Any, tensor: Tensor, *, memory_format: Any = torch.contiguous_format
) -> bool:
    return bool(to_python(session.importer, _about_strides(session, session.strides.has_format, tensor, memory_format)))


def _stride(session: Session, _function: Any, tensor: Tensor, dim: int | None = None) -> Any:
    strides = [to_python(session.importer, each) for each in _about_strides(session, session.strides.of, tensor)]
    return tuple(strides) if dim is None else strides[dim]


def _to_list(session: Session, function: Any, tensor: Tensor) -> Any:
    return [_to_list(session, function, row) for row in tensor.unbind()] if tensor.dim() else session.item(tensor)


def _requires_grad(session: Session, _function: Any, tensor: Tensor) -> bool:
    return session.requires_grad(tensor)


def _is_integer(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dim() == 0 and value.dtype in (torch.int32, torch.int64)


def _index(session: Session, function: Any, tensor: Tensor, index: Any, *value: Any) -> Any:
    """A tensor that stands for one integer stays symbolic; PyTorch would ask for its value."""

    def symbolic(item: Any) -> Any:
        if isinstance(item, slice):
            return slice(symbolic(item.start), symbolic(item.stop), symbolic(item.step))
        return session.item(item) if _is_integer(item) else item

    def is_selected_here(item: Any) -> bool:
        """PyTorch would branch on whether the index is in range, and its older versions ask for a symbol's value."""
        if not all(isinstance(earlier, slice) for earlier in rest):
            return False
        sizes = tensor.shape[len(rest) :]
        return isinstance(item, torch.SymInt) or (type(item) is int and bool(sizes) and type(sizes[0]) is not int)

    if not isinstance(index, (tuple, slice, Tensor, int, torch.SymInt)):
        return function(tensor, index, *value)
    rest: list[Any] = []
    for item in map(symbolic, index if isinstance(index, tuple) else (index,)):
        if is_selected_here(item):
            tensor = torch.ops.aten.select.int(tensor, len(rest), item)
        else:
            rest.append(item)
    return function(tensor, tuple(rest), *value)


def _narrow(session: Session, function: Any, *args: Any, **kwargs: Any) -> Any:
    """A start that is a tensor would choose an overload that asks for its value."""
    named = dict(zip(("input", "dim", "start", "length"), args, strict=False), **kwargs)
    if not _is_integer(named.get("start")):
        return function(*args, **kwargs)
    return torch.narrow(**named | {"start": session.item(named["start"])})


def _linspace(session: Session, function: Any, *args: Any, **kwargs: Any) -> Any:
    """Its schema has a plain integer for the count, so PyTorch would ask for the value."""
    named = dict(zip(("start", "end", "steps"), args, strict=False), **kwargs)
    steps = named.get("steps")
    if not (_is_integer(steps) or isinstance(steps, torch.SymInt)) or named.keys() & {"out", "requires_grad"}:
        return function(*args, **kwargs)
    numbers = {name: session.item(value) for name, value in named.items() if isinstance(value, Tensor)}
    return session.call(
        "linspace",
        named | numbers | {"device": torch.device("cpu" if named.get("device") is None else named["device"])},
    )[0]


def _batch_norm(session: Session, function: Any, *args: Any, **kwargs: Any) -> Any:
    """Its schema has a plain float for the momentum, so PyTorch would ask for the value."""
    if not isinstance(kwargs.get("momentum"), torch.SymFloat):
        return function(*args, **kwargs)
    if kwargs["training"]:
        check_batch_size(args[0].shape)
    named = dict(zip(("input", "running_mean", "running_var"), args, strict=True), **kwargs)
    return session.call("batch_norm", named)[0]


_Any: Any = Tensor
_REFUSED = (
    *(_Any.numpy, _Any.__array__, _Any.__dlpack__, _Any.data_ptr, _Any.untyped_storage, _Any.storage),
    _Any.storage_offset,
    *(_Any.__repr__, _Any.__format__, _Any.__reduce_ex__, _Any.__deepcopy__, _Any.apply_, _Any.map_),
    *(_Any.backward, _Any.register_hook, _Any.retain_grad, _Any.requires_grad_, torch.autograd.grad),
    *(_Any.requires_grad.__set__, _Any.data.__set__, _Any.grad.__get__, _Any.grad_fn.__get__),
)
_POSITIONAL_NAMES: dict[Any, tuple[str, ...]] = {
    torch.tensor: ("data",),
    torch.as_tensor: ("data",),
    torch.asarray: ("obj",),
    _Any.new_tensor: ("self", "data"),
}
_STRIDE_OPS = ("stride", "sym_stride", "storage_offset", "sym_storage_offset", "is_contiguous", "sym_is_contiguous")
_STRIDE_PACKETS = [getattr(torch.ops.aten, name) for name in _STRIDE_OPS]
_HANDLERS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((*_REFUSED, *_STRIDE_PACKETS), _refuse),
    **{getattr(packet, overload): _refuse for packet in _STRIDE_PACKETS for overload in packet.overloads()},
    **dict.fromkeys(_POSITIONAL_NAMES, _make_tensor),
    **dict.fromkeys((_Any.__getitem__, _Any.__setitem__), _index),
    **dict.fromkeys((torch.narrow, _Any.narrow), _narrow),
    torch.linspace: _linspace,
    torch.nn.functional.batch_norm: _batch_norm,
    _Any.new: _new,
    _Any.contiguous: _contiguous,
    _Any.is_contiguous: _is_contiguous,
    _Any.stride: _stride,
    _Any.tolist: _to_list,
    _Any.requires_grad.__get__: _requires_grad,
    _Any.data.__get__: lambda _session, _function, tensor: torch.ops.aten.detach.default(tensor),
}
