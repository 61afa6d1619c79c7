"""Holds a detector to its library's own pipeline, in eager, compiled, saved and in boxwright-run."""

import torch
from pycocotools import mask as coco_masks
from torchvision.transforms.functional import to_pil_image

import boxwright
from agreement import assert_detected, is_exact
from boxwright._agreement.matching import all_hold, compare
from saving import records_in, run_program
from support import assert_same, compilations
from tools.workload import PHOTOS, photo

ORDINARY = 2  # So many of `photos()` come before the tiny and the blank one.


def in_bytes(image):
    return (255 * image).round().byte()


def photos():
    """Landscape, portrait, tiny and blank."""
    sizes = (121, 187), (203, 131), (5, 7)
    blank = torch.full((3, 90, 90), 128, dtype=torch.uint8)
    return [*(in_bytes(photo(name, size)) for name, size in zip(PHOTOS, sizes, strict=False)), blank]


def threshold_for(pipeline, count=6):
    """One at which `pipeline(photo, threshold)` finds at least `count` in each ordinary photo, and cuts some."""
    ranked = [pipeline(image, 0.0)["scores"].sort(descending=True).values for image in photos()[:ORDINARY]]
    return min(float(scores[count - 1 : count + 1].mean()) for scores in ranked)


def assert_is_the_pipeline(detector, pipeline):
    """`pipeline(photo, threshold)` is the library's own, in torchvision's form."""
    images = photos()
    pairs = zip(images, detector(images), strict=True)
    results = [compare(pipeline(image, detector.score_threshold), found) for image, found in pairs]
    assert all_hold(results), results
    assert all(result.matched >= 5 for result in results[:ORDINARY]), results


def assert_compiles(detector):
    fast, images = boxwright.compile(detector, strict=True), photos()
    for image in images:
        assert_detected(detector, [image], fast([image]))
    assert compilations(fast) == 1


def assert_deploys(detector, folder):
    """The file is exported from a landscape photo of floats."""
    path, images = folder / "model.bxw", photos()
    boxwright.export(detector, ([photo(size=(100, 150))],), path)
    saved = boxwright.load(path, threads=1)
    assert saved.class_names == detector.class_names
    results = saved(images)
    assert_same(saved([images[0] / 255]), results[:1], tolerance=0)

    files = [folder / f"{number}.png" for number in range(len(images))]
    for image, file in zip(images, files, strict=True):
        to_pil_image(image).save(file)
    records = records_in(run_program(path, *files, "--threads", "1").stdout)
    for image, result, record in zip(images, results, records, strict=True):
        assert_detected(detector, [image], [result])
        if not len(result["scores"]):
            assert record["scores"] == []
            continue
        plain = {key: values for key, values in result.items() if key != "masks"}
        assert is_exact(compare(plain, {key: torch.tensor(record[key]) for key in plain}))
        if "masks" in result:
            masks = torch.tensor(coco_masks.decode(record["masks"])).permute(2, 0, 1)
            assert torch.equal(masks.bool(), result["masks"][:, 0] > 0.5)
