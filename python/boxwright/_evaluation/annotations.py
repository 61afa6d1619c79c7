"""Reads a file of COCO annotations, and checks what scoring relies on."""

from __future__ import annotations

import dataclasses
import json
import math
import re
from pathlib import Path
from typing import Any

from boxwright._errors import InputError

Id = int | str


@dataclasses.dataclass(frozen=True)
class Annotated:
    """One object. `place` names it in messages."""

    place: str
    category: Id
    box: list[float] | None
    area: float | None
    is_crowd: bool
    segmentation: Any  # As the file has it, since it can be checked only against the photo's size.
    keypoints: list[float]


@dataclasses.dataclass(frozen=True)
class Image:
    file_names: list[str]
    size: tuple[int, int] | None  # The height and the width.
    objects: list[Annotated]


@dataclasses.dataclass(frozen=True)
class Annotations:
    images: dict[Id, Image]
    categories: list[tuple[Id, str]]

    def objects(self) -> list[Annotated]:
        return [each for image in self.images.values() for each in image.objects]


def read_annotations(path: Path) -> Annotations:
    try:
        dataset = json.loads(path.read_bytes())
        annotations = Annotations(_images_in(dataset), _categories_in(dataset))
        categories = dict(annotations.categories)
        for place, entry in _entries(dataset, "annotations"):
            image, category = _id(entry, "image_id", place), _id(entry, "category_id", place)
            if image not in annotations.images:
                raise ValueError(f"{place} has the image_id {image!r}, which no image has")
            if category not in categories:
                raise ValueError(f"{place} has the category_id {category!r}, which no category has")
            annotations.images[image].objects.append(_annotated(entry, category, f"{path}: {place}", place))
    except (ValueError, RecursionError, OverflowError) as error:
        raise InputError(f"{path}: expected COCO annotations: {error}") from None
    return annotations


def finite_numbers(values: Any, what: str) -> list[float]:
    if not isinstance(values, list):
        raise ValueError(f"{what} is not a list of numbers")
    return [_number(value, what) for value in values]


def _number(value: Any, what: str) -> float:
    """Tools that convert from XML or CSV often leave numbers in quotes."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{what} has {value!r:.40}, which is not a finite number")
    return number


def _entries(dataset: Any, name: str) -> list[tuple[str, dict[str, Any]]]:
    if not isinstance(dataset, dict) or not isinstance(dataset.get(name), list):
        raise ValueError(f"it has no list of {name}")
    entries = [(f"{name}[{index}]", entry) for index, entry in enumerate(dataset[name])]
    for place, entry in entries:
        if not isinstance(entry, dict):
            raise ValueError(f"{place} is not an object")
    return entries


def _id(entry: dict[str, Any], key: str, place: str) -> Id:
    """42, 42.0 and "42" are one id, and "042" is another."""
    value = entry.get(key)
    if isinstance(value, str):
        return int(value) if re.fullmatch(r"\s*(0|-?[1-9][0-9]*)\s*", value) else value
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value)
    raise ValueError(f"{place} has no {key} that is a whole number or a string")


def _name(entry: dict[str, Any], key: str, place: str) -> str:
    if type(entry.get(key)) not in (str, int):
        raise ValueError(f"{place} has no {key}")
    return str(entry[key])


def _is_absent(value: Any) -> bool:
    """pandas writes NaN where a row has no value."""
    return value in (None, "", [], [[]]) or (isinstance(value, float) and math.isnan(value))


def _images_in(dataset: Any) -> dict[Id, Image]:
    images: dict[Id, Image] = {}
    for place, entry in _entries(dataset, "images"):
        sides = [entry.get("height"), entry.get("width")]
        height, width = (0, 0) if any(map(_is_absent, sides)) else map(round, finite_numbers(sides, f"{place}'s size"))
        image = images.setdefault(_id(entry, "id", place), Image([], (height, width) if height and width else None, []))
        image.file_names.append(_name(entry, "file_name", place))
    return images


def _categories_in(dataset: Any) -> list[tuple[Id, str]]:
    return [(_id(entry, "id", place), _name(entry, "name", place)) for place, entry in _entries(dataset, "categories")]


def _annotated(entry: dict[str, Any], category: Id, whole_place: str, place: str) -> Annotated:
    given = {key: value for key, value in entry.items() if not _is_absent(value)}
    box = finite_numbers(given["bbox"], f"{place}'s bbox") if "bbox" in given else None
    if box is None and "segmentation" not in given:
        raise ValueError(f"{place} has neither a bbox nor a segmentation")
    if box is not None and (len(box) != 4 or min(box[2:]) < 0):
        raise ValueError(f"{place}'s bbox is not x, y, width and height: {box!r:.80}")
    keypoints = finite_numbers(given.get("keypoints", []), f"{place}'s keypoints")
    if len(keypoints) % 3:
        raise ValueError(f"{place}'s keypoints are not in threes of x, y and visibility")
    area = _number(given.get("area", 0), f"{place}'s area")
    is_crowd = bool(_number(given.get("iscrowd", 0), f"{place}'s iscrowd"))
    return Annotated(
        whole_place, category, box, area if area > 0 else None, is_crowd, given.get("segmentation"), keypoints
    )
