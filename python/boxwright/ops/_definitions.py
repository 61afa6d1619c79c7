"""Defines `torch.ops.boxwright`, the operators behind `boxwright.ops`. A capture knows them by their names.

They are registered piece by piece, since `torch.library.custom_op` imports Dynamo at the first call. Autocast needs no
kernel: half types are always computed in float32.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from boxwright import _native
from boxwright._errors import InputError
from boxwright._settings import on_main_thread, within_quota
from boxwright._torch.compiler import hide_from_dynamo
from boxwright._torch.memory import export
from boxwright._torch.operators import lasting_library
from boxwright._torch.symbols import require
from boxwright._torch.tensors import HALVES, is_strided, widened
from boxwright.ops import _on_gpu as on_gpu

_LIBRARY = lasting_library("boxwright")


def check_rows(op: str, name: str, tensor: object, width: int) -> None:
    if not isinstance(tensor, Tensor) or tensor.dim() != 2 or tensor.shape[1] != width:
        found = f"shape {list(tensor.shape)}" if isinstance(tensor, Tensor) else type(tensor).__name__
        raise InputError(f"{op}: expected {name} to be a tensor of shape [K, {width}], got {found}")


def _check_tensors(op: str, floats: dict[str, Tensor], **others: Tensor) -> None:
    tensors = floats | others
    device = next(iter(tensors.values())).device
    for name, tensor in tensors.items():
        if tensor.device != device or not (tensor.is_cpu or tensor.is_cuda or tensor.is_meta):
            place = (
                "the CPU" if device.type == "cpu" else device if device.type in ("cuda", "meta") else "the CPU or CUDA"
            )
            raise InputError(f"{op}: expected {name} to be on {place}, got a tensor on {tensor.device}")
        if not is_strided(tensor):
            raise InputError(f"{op}: expected {name} to be dense, got a sparse or nested tensor")
    dtypes = {tensor.dtype for tensor in floats.values()}
    if dtypes != {torch.float64} and not dtypes <= {torch.float32, *HALVES}:
        found = " and ".join(str(tensor.dtype) for tensor in floats.values())
        raise InputError(f"{op}: expected {' and '.join(floats)} to be floats, both float64 or neither, got {found}")


def _check_count(op: str, name: str, tensor: Tensor, rank: int, boxes: Tensor) -> None:
    count, same = boxes.shape[0], tensor.dim() == rank and tensor.shape[0] == boxes.shape[0]
    if isinstance(same, torch.SymBool):
        require(same)
    elif not same:
        raise InputError(f"{op}: expected {name} for each of {count} boxes, got shape {list(tensor.shape)}")


def _threads() -> tuple[int, bool]:
    return within_quota(torch.get_num_threads()), on_main_thread()


def _dense(tensor: Tensor) -> object:
    return export(widened(tensor).contiguous())


def _empty_pooled(
    input: Tensor, rois: Tensor, _scale: float, height: int, width: int, _sampling: int, _aligned: bool
) -> Tensor:
    _check_tensors("roi_align", {"input": input, "boxes": rois})
    check_rows("roi_align", "boxes", rois, 5)
    if input.dim() != 4:
        raise InputError(f"roi_align: expected input to have shape [N, C, H, W], got {list(input.shape)}")
    if height < 0 or width < 0:
        raise InputError(f"roi_align: expected an output_size that is not negative, got {height, width}")
    return input.new_empty(rois.shape[0], input.shape[1], height, width)


def _empty_gradient(
    gradient: Tensor, rois: Tensor, _scale: float, shape: list[int], channels_last: bool, _sampling: int, _aligned: bool
) -> Tensor:
    _check_tensors("roi_align", {"the gradient": gradient, "boxes": rois})
    check_rows("roi_align", "boxes", rois, 5)
    _check_count("roi_align", "a gradient", gradient, 4, rois)
    batch, height, width = shape
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(
        (batch, gradient.shape[1], height, width), dtype=gradient.dtype, device=gradient.device, memory_format=layout
    )


def _channels_last(images: Tensor) -> Tensor:
    return widened(images).permute(0, 2, 3, 1)


def _wide_room_for(result: Tensor) -> Tensor:
    return torch.empty_like(result, dtype=torch.float32) if result.dtype in HALVES else result


def _roi_align(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int, sampling: int, aligned: bool
) -> Tensor:
    pooled = _empty_pooled(input, rois, scale, height, width, sampling, aligned)
    if input.is_cuda:
        found = on_gpu.roi_align(_channels_last(input), widened(rois), scale, height, width, sampling, aligned)
        return pooled.copy_(found.permute(0, 3, 1, 2))
    pooled = _wide_room_for(pooled)
    _native.roi_align(
        export(widened(input)), _dense(rois), export(pooled), False, scale, sampling, aligned, *_threads()
    )
    return pooled.to(input.dtype)


def _roi_align_gradient(
    gradient: Tensor, rois: Tensor, scale: float, shape: list[int], channels_last: bool, sampling: int, aligned: bool
) -> Tensor:
    result = _empty_gradient(gradient, rois, scale, shape, channels_last, sampling, aligned)
    if gradient.is_cuda:
        found = on_gpu.roi_align_gradient(_channels_last(gradient), widened(rois), scale, shape, sampling, aligned)
        return result.copy_(found.permute(0, 3, 1, 2))
    result = _wide_room_for(result)
    arrays = export(result), _dense(rois), export(widened(gradient))
    _native.roi_align(*arrays, True, scale, sampling, aligned, *_threads())
    return result.to(gradient.dtype)


def _remember_map(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    input, rois, scale, _, _, sampling, aligned = inputs
    batch, _, height, width = input.shape
    # A gradient in its tensor's layout becomes `.grad` without a copy.
    channels_last = isinstance(input.stride(1), int) and input.stride(1) == 1
    ctx.save_for_backward(rois)
    ctx.settings = scale, [batch, height, width], channels_last, sampling, aligned


def _remember_bins(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    gradient, rois, scale, _, _, sampling, aligned = inputs
    ctx.save_for_backward(rois)
    ctx.settings = scale, *gradient.shape[2:], sampling, aligned


def _backward_through(adjoint: Any) -> Callable[[Any, Tensor], tuple[Tensor | None, ...]]:
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        result = adjoint(gradient, *ctx.saved_tensors, *ctx.settings) if ctx.needs_input_grad[0] else None
        return result, *[None] * 6

    return backward


def _check_candidates(boxes: Tensor, scores: Tensor, classes: Tensor | None) -> None:
    op, others = ("nms", {}) if classes is None else ("batched_nms", {"idxs": classes})
    _check_tensors(op, {"boxes": boxes, "scores": scores}, **others)
    check_rows(op, "boxes", boxes, 4)
    _check_count(op, "one score", scores, 1, boxes)
    if classes is not None:
        _check_count(op, "one index", classes, 1, boxes)


def _empty_kept(boxes: Tensor, scores: Tensor, classes: Tensor | None, _threshold: float) -> Tensor:
    _check_candidates(boxes, scores, classes)
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def _suppress(boxes: Tensor, scores: Tensor, classes: Tensor | None, threshold: float) -> Tensor:
    if classes is not None and boxes.numel() == 0:  # Whatever the rest is, as in torchvision.
        return boxes.new_empty(0, dtype=torch.int64)
    _check_candidates(boxes, scores, classes)
    if classes is not None:
        classes = classes.unique(return_inverse=True)[1] if classes.is_floating_point() else classes.long()
    if boxes.is_cuda:
        return on_gpu.nms(widened(boxes), widened(scores), classes, threshold)
    labels = None if classes is None else _dense(classes)
    kept = boxes.new_empty(boxes.shape[0], dtype=torch.int64)
    return kept[: _native.nms(_dense(boxes), _dense(scores), labels, export(kept), threshold, *_threads())].clone()


def _without_classes(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda boxes, scores, threshold: function(boxes, scores, None, threshold)


def _define(schema: str, kernel: Callable[..., Tensor], fake: Callable[..., Tensor]) -> Any:
    name = schema.partition("(")[0]
    # After a graph break at the op, Dynamo would go on to trace the kernel.
    hide_from_dynamo(kernel.__code__)
    _LIBRARY.define(f"{schema} -> Tensor", tags=[torch.Tag.pt2_compliant_tag])
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"boxwright::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.boxwright, name).default


_ROI_ALIGN = _define(
    "roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, SymInt pooled_width, "
    "int sampling_ratio, bool aligned)",
    _roi_align,
    _empty_pooled,
)
_ROI_ALIGN_GRADIENT = _define(
    "_roi_align_gradient(Tensor gradient, Tensor rois, float spatial_scale, SymInt[3] batch_height_width, "
    "bool channels_last, int sampling_ratio, bool aligned)",
    _roi_align_gradient,
    _empty_gradient,
)
_define(
    "nms(Tensor boxes, Tensor scores, float iou_threshold)", _without_classes(_suppress), _without_classes(_empty_kept)
)
_define("batched_nms(Tensor boxes, Tensor scores, Tensor classes, float iou_threshold)", _suppress, _empty_kept)

# Both are linear and each is the other's adjoint, so there are derivatives of every order.
for _op, _adjoint, _remember in (
    (_ROI_ALIGN, _ROI_ALIGN_GRADIENT, _remember_map),
    (_ROI_ALIGN_GRADIENT, _ROI_ALIGN, _remember_bins),
):
    torch.library.register_autograd(_op, _backward_through(_adjoint), setup_context=_remember, lib=_LIBRARY)
