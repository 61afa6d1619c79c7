"""Runs saved models on annotated photos, and gathers their AP and their speed."""

from __future__ import annotations

import collections
import dataclasses
import math
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

from boxwright import _native
from boxwright._errors import Error, InputError
from boxwright._evaluation import scoring
from boxwright._evaluation.annotations import Annotations, Id, read_annotations
from boxwright._evaluation.detections import Array, Detections, outputs_of, roles_in
from boxwright._evaluation.ids import categories_by_label, in_order, pair_photos, some_of
from boxwright._evaluation.progress import Progress
from boxwright._evaluation.report import Evaluation, ModelScores
from boxwright._saved.loaded import load
from boxwright._saved.photos import Feeder, list_photos, read_photo
from boxwright._settings import on_main_thread
from boxwright._values.wording import counted

# AP measures a ranking, so it is highest when hardly any detection is cut.
_LOW_SCORE_THRESHOLD = 0.001
_MOST_PHOTOS_TIMED = 24


@dataclasses.dataclass(frozen=True)
class Settings:
    threads: int
    score_threshold: float | None
    iou_threshold: float | None


def evaluate(
    models: Sequence[Path], photos: Sequence[Path], annotations_file: Path, settings: Settings, progress: Progress
) -> Evaluation:
    """Every model is scored on the same photos: those that the annotations list, and that all of them could run."""
    annotations = read_annotations(annotations_file)
    scorers = [_Scorer(path, annotations, settings) for path in models]
    notes: list[str] = []
    paired, failures = _photos_by_image(photos, annotations, annotations_file, notes)
    for failure in failures:
        progress.say(failure)

    # pycocotools takes only ids of one type, so images and categories are numbered.
    sizes: dict[int, tuple[int, int]] = {}
    done, images = [], sorted(paired, key=in_order)
    for number, image_id in enumerate(progress.through(images, "detecting")):
        photo, image = paired[image_id], annotations.images[image_id]
        try:
            pixels = read_photo(photo)
            size = _checked_size(pixels, image.size)
            found = [scorer.detect(pixels) for scorer in scorers]
        except (Error, OSError) as error:
            cause = error._cause if isinstance(error, Error) else error.strerror
            failures.append(f"{photo}: {cause}")
            progress.say(failures[-1])
            continue
        sizes[number] = size
        done.append(photo)
        for scorer, detections in zip(scorers, found, strict=True):
            scorer.add(number, image_id, size, detections)

    objects = sum(len(annotations.images[images[number]].objects) for number in sizes)
    if not done:
        raise InputError(f"no photo could be scored; the first to fail was {failures[0]}")
    if not objects:
        raise InputError(f"{annotations_file}: it has no object in these photos, so there is nothing to score against")
    boxes = [each.box for each in annotations.objects() if each.box]
    if boxes and max(map(max, boxes)) <= 1:
        notes.append("no bbox has a number over 1: they must be in pixels, and not in fractions of the photo")
    times = _milliseconds(models, done, settings, progress)
    progress.say("scoring")
    scores = [scorer.scores(sizes, each) for scorer, each in zip(scorers, times, strict=True)]
    notes += dict.fromkeys(note for scorer in scorers for note in scorer.notes())
    return Evaluation(scores, len(done), objects, settings.threads, notes, failures)


def _photos_by_image(
    paths: Sequence[Path], annotations: Annotations, file: Path, notes: list[str]
) -> tuple[dict[Id, str], list[str]]:
    """With the photos and folders that fail."""
    listing = list_photos(paths)
    pairing = pair_photos(list(map(str, listing.photos)), annotations)
    failures = [*listing.unreadable_folders, *pairing.failures]
    absent = [image.file_names[0] for each, image in annotations.images.items() if each not in pairing.photos]
    if not listing.photos:
        raise InputError("; ".join([f"found no photo in {some_of(map(str, paths))}", *failures, *listing.left_out]))
    if not pairing.photos:
        cause = f"the photos are {some_of(pairing.unlisted)}, and it lists {some_of(absent) or 'none'}"
        cause += "; a photo's path must end with all of its file_name, folders included"
        raise InputError(f"{file}: no photo could be matched with an image: {failures[0] if failures else cause}")
    notes += listing.left_out
    if absent:
        notes.append(
            f"the annotations list {counted(len(absent), 'image')} without a photo, which the AP leaves out: "
            + some_of(absent)
        )
    if pairing.unlisted:
        notes.append(
            f"the annotations do not list {counted(len(pairing.unlisted), 'photo')}: {some_of(pairing.unlisted)}"
        )
    return pairing.photos, failures


def _checked_size(pixels: Array, annotated: tuple[int, int] | None) -> tuple[int, int]:
    height, width = pixels.shape[:2]
    if annotated not in (None, (height, width)):
        advice = "; they may have been made without its EXIF orientation" if annotated == (width, height) else ""
        raise InputError(f"its height and width are {(height, width)}, but the annotations are for {annotated}{advice}")
    return height, width


class _Scorer:
    """One model, with what it has found so far and what it should have."""

    def __init__(self, path: Path, annotations: Annotations, settings: Settings) -> None:
        self._path, self._annotations, self._threads = path, annotations, settings.threads
        loaded = load(path, threads=settings.threads)
        self._score_threshold, self._iou_threshold = settings.score_threshold, settings.iou_threshold
        self._has_threshold = loaded.score_threshold is not None
        try:
            if self._has_threshold and self._score_threshold is None:
                self._score_threshold = min(loaded.score_threshold or 0.0, _LOW_SCORE_THRESHOLD)
            if self._has_threshold or self._iou_threshold is not None:
                threshold = self._score_threshold if self._has_threshold else None
                loaded = load(path, threads=self._threads, score_threshold=threshold, iou_threshold=self._iou_threshold)
            self._model, self._iou_threshold = loaded._model, loaded.iou_threshold
            roles = roles_in(self._model.outputs)
            if len(roles) != 1 or roles[0].labels is None:
                raise InputError(
                    "expected a model whose outputs include boxes, scores and labels, but this one gives "
                    f"{some_of(port.name for port in self._model.outputs)}; export it as a boxwright.detector"
                )
            self._roles, self._feeder = roles[0], Feeder(self._model)
        except InputError as error:
            raise InputError(f"{path}: {error._cause}") from None

        self._class_names = loaded.class_names
        self._categories = categories_by_label(self._class_names, annotations, str(path))
        self._numbers = {category: number for number, (category, _) in enumerate(annotations.categories)}
        self._notes: list[str] = []
        self._kinds = self._kinds_in_common()
        self._truth: dict[str, list[scoring.Record]] = {kind: [] for kind in self._kinds}
        self._found: dict[str, list[scoring.Record]] = {kind: [] for kind in self._kinds}
        self._stray_labels: collections.Counter[int] = collections.Counter()
        self._true_categories: set[Id] = set()

    def _kinds_in_common(self) -> list[str]:
        kinds, objects = ["boxes"], self._annotations.objects()
        with_masks = sum(each.segmentation is not None for each in objects)
        with_points = sum(any(each.keypoints[2::3]) for each in objects)
        for kind, output, count in (
            ("masks", self._roles.masks, with_masks),
            ("keypoints", self._roles.keypoints, with_points),
        ):
            if output is not None and count:
                kinds.append(kind)
            elif output is not None:
                self._notes.append(f"the annotations have no {kind}, so those are not scored")
        if "masks" in kinds and with_masks < len(objects):
            lacking = counted(len(objects) - with_masks, "object")
            self._notes.append(f"the annotations have no mask for {lacking}, which the AP of masks ignores")
        return kinds

    def detect(self, pixels: Array) -> Detections:
        detections = self._roles.read(outputs_of(self._model, self._feeder(pixels), self._threads))[0]
        masks, size = detections.masks, pixels.shape[:2]
        if "masks" in self._kinds and masks is not None and len(masks) and masks.shape[1:] != size:
            raise InputError(f"{self._path} gives masks of {masks.shape[1:]}, but the photo is of {size}")
        return detections

    def add(self, number: int, image_id: Id, size: tuple[int, int], detections: Detections) -> None:
        points = 0 if detections.keypoints is None else detections.keypoints.shape[1]
        for annotated in self._annotations.images[image_id].objects:
            self._true_categories.add(annotated.category)
            ids = {"image_id": number, "category_id": self._numbers[annotated.category]}
            for kind, record in scoring.true_records(annotated, size, self._kinds, points).items():
                self._truth[kind].append(ids | record)

        # A model with a threshold of its own has applied it.
        least = -math.inf if self._has_threshold or self._score_threshold is None else self._score_threshold
        for row, (label, score) in enumerate(zip(detections.labels.tolist(), detections.scores.tolist(), strict=True)):
            if label not in self._categories:
                self._stray_labels[label] += 1
            elif score >= least:
                common = {"image_id": number, "category_id": self._numbers[self._categories[label]], "score": score}
                for kind in self._kinds:
                    self._found[kind].append(common | scoring.found_record(detections, row, kind))

    def scores(self, sizes: dict[int, tuple[int, int]], milliseconds: float) -> ModelScores:
        figures = {
            kind: scoring.average_precisions(kind, self._truth[kind], self._found[kind], sizes) for kind in self._kinds
        }
        count = len(self._found["boxes"])
        return ModelScores(str(self._path), figures, milliseconds, count, self._score_threshold, self._iou_threshold)

    def notes(self) -> list[str]:
        own, names, categories = [], dict(enumerate(self._class_names)), dict(self._annotations.categories)
        if not self._has_threshold:
            own.append("is not a boxwright.detector, so its own score threshold stays, and a high one lowers the AP")
        if not names:
            own.append("has no class names to find among the categories, so each label is its category_id")
        if self._stray_labels:
            strays = some_of(names.get(label, label) for label, _ in self._stray_labels.most_common())
            own.append(f"finds classes that have no category, and are not scored: {strays}")
        if unknown := sorted(self._true_categories - set(self._categories.values()), key=in_order):
            own.append(f"has no class for some categories, which score 0: {some_of(map(categories.get, unknown))}")
        if not self._found["boxes"]:
            own.append("finds nothing in these photos that has a category")
        notes = [*self._notes, *(f"{self._path} {note}" for note in own)]
        if (
            "keypoints" in self._kinds
            and (points := len(self._truth["keypoints"][0]["keypoints"]) // 3) != scoring.COCO_KEYPOINTS
        ):
            notes.append(f"COCO's sigmas are for {scoring.COCO_KEYPOINTS} keypoints, so each of these has 1/{points}")
        return notes


def _milliseconds(models: Sequence[Path], photos: Sequence[str], settings: Settings, progress: Progress) -> list[float]:
    """Each model's median, taking turns. They have the thresholds that they were saved with, as they would in use."""
    loaded = [load(path, threads=settings.threads)._model for path in models]
    times: list[list[float]] = [[] for _ in models]

    def seconds_for(model: _native.LoadedModel, pixels: Array) -> float:
        inputs = Feeder(model)(pixels)
        start = time.perf_counter()
        model.run(inputs, settings.threads, on_main_thread())
        return time.perf_counter() - start

    for photo in progress.through(photos[:: math.ceil(len(photos) / _MOST_PHOTOS_TIMED)], "timing"):
        pixels = read_photo(photo)
        for model, own in zip(loaded, times, strict=True):
            if not own:
                seconds_for(model, pixels)  # A first call also gets its memory.
            own.append(seconds_for(model, pixels))
    return [1e3 * statistics.median(own) for own in times]
