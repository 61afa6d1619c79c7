"""Draws eager's detections beside the compiled model's."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from boxwright._adapters import conventions_of
from boxwright._agreement.findings import DetectionCheck
from boxwright._agreement.named_results import Leaves, Table, leaves_of
from boxwright._tools import overlay

_TITLE_HEIGHT = 24
_LEAST_SIDE = 320


def side_by_side(
    model: object,
    args: object,
    results: tuple[Leaves, Leaves],
    checks: list[DetectionCheck],
    names: Sequence[str] | None,
) -> Image.Image:
    """A row for each image. What is unmatched is framed: in yellow for a tie, and in red for a fault."""
    photos = _photos_in(model, args)
    order = list(results[0])
    panels = []
    for index, check in enumerate(sorted(checks, key=lambda each: order.index(each.name))):
        tables = [each[check.name] for each in results]
        size = [
            int(each) for axis in (0, 1) if (each := results[0].get(f"{check.name}.image_size[{axis}]")) is not None
        ]
        photo = _background(photos[index] if index < len(photos) else None, size, tables[0])
        sides = zip(("eager", "compiled"), tables, ("extra", "lost"), strict=True)
        panels.append([_panel(photo, title, table, check, absent, names) for title, table, absent in sides])

    sheet = Image.new("RGB", (2 * max(row[0].width for row in panels), sum(row[0].height for row in panels)), "white")
    top = 0
    for left, right in panels:
        sheet.paste(left, (0, top))
        sheet.paste(right, (sheet.width // 2, top))
        top += left.height
    return sheet


def _photos_in(model: object, args: object) -> list[Tensor]:
    """In RGB from 0 to 1, however they were scaled."""
    tensors = [leaf for leaf in leaves_of(args, "").values() if isinstance(leaf, Tensor) and leaf.numel()]
    images = [image for each in tensors if each.dim() in (3, 4) for image in (each if each.dim() == 4 else [each])]
    photos = []
    for image in (each.detach().float().nan_to_num(0, 0, 0) for each in images if len(each) in (1, 3)):
        low, high = min(float(image.min()), 0), max(float(image.max()), 1)
        photo = ((image - low) / (high - low)).expand(3, -1, -1)
        photos.append(photo.flip(0) if conventions_of(model).properties.get("channel_order") == "BGR" else photo)
    return photos


def _background(photo: Tensor | None, size: list[int], table: Table) -> Tensor:
    if photo is None:
        side = table.columns["boxes"].nan_to_num(0, 0, 0).max().clamp(1, 4096) if len(table) else 1
        photo = torch.full((3, int(side) + 1, int(side) + 1), 0.5)
    return torch.nn.functional.interpolate(photo[None], size, mode="bilinear")[0] if size else photo


def _panel(
    photo: Tensor, title: str, table: Table, check: DetectionCheck, absent: str, names: Sequence[str] | None
) -> Image.Image:
    drawn = overlay.draw(photo, _drawable(table, photo), names, -torch.inf)
    pen = ImageDraw.Draw(drawn)
    for entry in check.unmatched:
        if entry.problem != absent:
            frame = _in_order(torch.tensor([entry.box]))[0].tolist()
            pen.rectangle(frame, outline="yellow" if entry.is_tie else "red", width=max(4, max(drawn.size) // 150))
    panel = Image.new("RGB", (max(drawn.width, _LEAST_SIDE), drawn.height + _TITLE_HEIGHT), "white")
    panel.paste(drawn, (0, _TITLE_HEIGHT))
    caption = f"{title}: {len(table)} detections, {check.matched} matched"
    ImageDraw.Draw(panel).bitmap((2, 2), overlay.lettering(caption, 16, panel.width), fill="black")
    return panel


def _drawable(table: Table, photo: Tensor) -> dict[str, Tensor]:
    """A faulty model's boxes may be anything."""
    columns = table.columns
    shown = {"boxes": _in_order(columns["boxes"]), "scores": columns["scores"].float().nan_to_num()}
    shown["labels"] = (
        columns["labels"] if "labels" in columns and columns["labels"].dim() == 1 else torch.zeros(len(table))
    )
    if "masks" in columns and columns["masks"].shape[1:] in (photo.shape[1:], (1, *photo.shape[1:])):
        shown["masks"] = columns["masks"]
    if "keypoints" in columns and columns["keypoints"].shape[2:] == (3,):
        points = columns["keypoints"].float().nan_to_num(0, 0, 0).clamp(-1e5, 1e5)
        shown |= {"keypoints": points, "keypoints_scores": columns.get("keypoints_scores", points[..., 2])}
    return shown


def _in_order(boxes: Tensor) -> Tensor:
    return boxes.float().nan_to_num(0, 0, 0).clamp(-1e5, 1e5).view(-1, 2, 2).sort(1).values.view(-1, 4)
