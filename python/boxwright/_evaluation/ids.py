"""Matches photos with images, and classes with categories, by the rules in docs/reference/boxwright-run.md."""

from __future__ import annotations

import collections
import dataclasses
import os
import posixpath
import re
from collections.abc import Iterable, Sequence

from boxwright._errors import InputError
from boxwright._evaluation.annotations import Annotations, Id

_MOST_NAMED = 5


@dataclasses.dataclass
class Pairing:
    photos: dict[Id, str] = dataclasses.field(default_factory=dict)
    unlisted: list[str] = dataclasses.field(default_factory=list)
    failures: list[str] = dataclasses.field(default_factory=list)


def some_of(names: Iterable[object]) -> str:
    listed = list(map(repr, names))
    rest = len(listed) - _MOST_NAMED
    return ", ".join(listed[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")


def pair_photos(photos: Sequence[str], annotations: Annotations) -> Pairing:
    """An image goes to the first photo that it names; to one that differs from it in case only if there is no other."""
    exact: dict[str, set[Id]] = collections.defaultdict(set)
    near: dict[str, set[Id]] = collections.defaultdict(set)
    for image_id, image in annotations.images.items():
        for name in map(_comparable, image.file_names):
            exact[name].add(image_id)
            near[name.lower()].add(image_id)

    pairing, matches = Pairing(), []
    for photo in photos:
        ending = next((name for name in map(_comparable, _endings_of(photo)) if name.lower() in near), None)
        if ending is None:
            pairing.unlisted.append(photo)
        else:
            matches.append((ending not in exact, photo, exact.get(ending) or near[ending.lower()]))
    for _, photo, ids in sorted(matches, key=lambda match: match[0]):
        image_id, *others = ordered = sorted(ids, key=in_order)
        if others:
            pairing.failures.append(f"{photo}: the annotations list several images of this name: {some_of(ordered)}")
        elif (owner := pairing.photos.setdefault(image_id, photo)) != photo:
            pairing.failures.append(f"{photo}: its image_id, {image_id!r}, is another photo's: {owner}")
    return pairing


def in_order(each: Id) -> tuple[bool, Id]:
    """A key that sorts ids as pycocotools does, which decides how equal scores rank."""
    return isinstance(each, str), each


def _comparable(name: str) -> str:
    """Annotations that were made on Windows have backslashes."""
    return re.sub(r"^(\.\./)+", "", posixpath.normpath(name.strip().replace("\\", "/")))


def _endings_of(photo: str) -> list[str]:
    """The longest first, since an annotation's name is relative to some folder."""
    folder, name = os.path.split(photo)
    wholes = [os.path.abspath(photo).split("/"), os.path.join(os.path.realpath(folder), name).split("/")]
    return sorted(("/".join(parts[at:]) for parts in wholes for at in range(len(parts))), key=len, reverse=True)


def categories_by_label(class_names: Sequence[str], annotations: Annotations, model: str) -> dict[int, Id]:
    """A label that is left out has no category."""
    if not class_names:
        return {category: category for category, _ in annotations.categories if isinstance(category, int)}

    # A category that is spelt exactly as one class is not also that of another which is spelt nearly so.
    exact: dict[str, set[Id]] = collections.defaultdict(set)
    near: dict[str, set[Id]] = collections.defaultdict(set)
    classes = set(class_names)
    for category, name in annotations.categories:
        (exact[name] if name in classes else near[_plain_spelling(name)]).add(category)

    used = {each.category for each in annotations.objects()}
    by_label = {}
    for label, name in enumerate(class_names):
        ids = exact[name] or near[_plain_spelling(name)]
        # Some tools list a class once more, as its own supercategory, which has no objects.
        if len(ids & used) > 1:
            listed = some_of(sorted(ids & used, key=in_order))
            raise InputError(f"{model}: the annotations have several categories for the class {name!r}: {listed}")
        if ids:
            by_label[label] = min(ids & used or ids, key=in_order)
    if not by_label:
        raise InputError(
            f"{model}: none of its classes ({some_of(class_names)}) is among the categories "
            f"({some_of(name for _, name in annotations.categories)}); rename those, or export it with --class-names"
        )
    return by_label


def _plain_spelling(name: str) -> str:
    """The same for "Fire Hydrant", "fire_hydrant" and "firehydrant"."""
    return re.sub(r"[ _-]", "", name.strip().lower())
