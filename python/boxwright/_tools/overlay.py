"""Draws a detector's boxes, masks, keypoints and labels over the photo."""

from __future__ import annotations

import colorsys
from collections.abc import Sequence
from itertools import pairwise

from PIL import Image, ImageDraw
from torch import Tensor

from boxwright import _native
from boxwright._agreement.matching import Detections

_MASK_OPACITY = 0.4
_GOLDEN_RATIO = 0.618
# Lines through COCO's keypoints of a person: the face, the arms, the legs, and the two sides of the trunk.
_PERSON_KEYPOINTS = 17
_PERSON_LINES = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12))


def draw(photo: Tensor, detections: Detections, class_names: Sequence[str] | None, least_score: float) -> Image.Image:
    """The photo with each detection that scores at least `least_score`. Without names, classes are numbered."""
    canvas = _picture(photo)
    # Worst first, so that the best end up on top.
    rows = [row for row in detections["scores"].argsort().tolist() if detections["scores"][row] >= least_score]
    for row in rows if "masks" in detections else []:
        inside = detections["masks"][row] > 0.5
        canvas.paste(_colour(row), mask=_picture(inside * _MASK_OPACITY))

    pen = ImageDraw.Draw(canvas)
    text_size = max(14, max(canvas.size) // 60)
    stroke = max(2, max(canvas.size) // 400)
    for row in rows:
        left, top, right, bottom = detections["boxes"][row].tolist()
        pen.rectangle((left, top, right, bottom), outline=_colour(row), width=stroke)
        if "keypoints" in detections:
            _draw_keypoints(
                pen, detections["keypoints"][row], detections["keypoints_scores"][row], _colour(row), stroke
            )
        label = int(detections["labels"][row])
        name = class_names[label] if class_names and 0 <= label < len(class_names) else f"#{label}"
        caption = lettering(f"{name} {detections['scores'][row]:.2f}", text_size, canvas.width)
        x, y = int(max(0, min(left, canvas.width - caption.width))), int(max(0, top - caption.height))
        pen.rectangle((x, y, x + caption.width - 1, y + caption.height - 1), fill=_colour(row))
        pen.bitmap((x, y), caption, fill="black")
    return canvas


def lettering(text: str, size: int, max_width: int) -> Image.Image:
    """A mask of the text, as boxwright-run writes it. Pillow's own font has few letters beyond English."""
    width, height, ink = _native.render_caption(text.encode(errors="replace").decode(), size, max_width)
    return Image.frombytes("L", (width, height), ink)


def _picture(levels: Tensor) -> Image.Image:
    """From levels between 0 and 1, with one or three channels first, or none."""
    pixels = (levels.float() * 255).byte().reshape(-1, *levels.shape[-2:])
    return Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy())


def _draw_keypoints(
    pen: ImageDraw.ImageDraw, keypoints: Tensor, logits: Tensor, colour: tuple[int, ...], stroke: int
) -> None:
    """The model places every keypoint, even one that is out of sight, which then has a low logit."""
    seen = {index: (x, y) for index, (x, y, _) in enumerate(keypoints.tolist()) if logits[index] > 0}
    for line in _PERSON_LINES if len(keypoints) == _PERSON_KEYPOINTS else ():
        for start, end in pairwise(line):
            if start in seen and end in seen:
                pen.line((seen[start], seen[end]), fill=colour, width=stroke)
    for x, y in seen.values():
        pen.ellipse((x - 2 * stroke, y - 2 * stroke, x + 2 * stroke, y + 2 * stroke), fill=colour, outline="black")


def _colour(row: int) -> tuple[int, ...]:
    """Steps of the golden ratio keep any number of hues apart."""
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb(row * _GOLDEN_RATIO % 1, 0.65, 1.0))
