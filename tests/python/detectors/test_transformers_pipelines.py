"""Tiny, seeded models of transformers' families, from photo to boxes."""

import functools
import itertools
import json
import re

import pytest
import torch
import transformers
from torchvision.ops import masks_to_boxes
from torchvision.transforms.functional import to_pil_image
from transformers.image_transforms import get_size_with_aspect_ratio
from transformers.models.yolos.image_processing_yolos import get_size_with_aspect_ratio_yolos

import boxwright
import tiny_networks
from agreement import assert_detected
from boxwright._agreement.matching import compare
from boxwright._cli.main import main
from boxwright._detectors.transformers.preparation import preparation_of
from boxwright._detectors.transformers.sizes import SizeRule
from pipelines import assert_compiles, assert_deploys, assert_is_the_pipeline, photos, threshold_for
from support import assert_same, built_once
from tools import detr
from tools.workload import photo

LAYERS = tiny_networks.LAYERS | {"num_queries": 12}
NAMES = {"id2label": {0: "cup", 1: "cat", 2: "rocket"}}
EDGES = {"shortest_edge": 96, "longest_edge": 144}
SQUARE = {"height": 128, "width": 128}


def like_detr(family, processor, *stages, **options):
    config = getattr(transformers, f"{family}Config")(
        backbone_config=tiny_networks.resnet(*stages), **options, **LAYERS, **NAMES
    )
    return getattr(transformers, f"{family}ForObjectDetection")(config), processor(size=EDGES)


def like_rt_detr(family):
    return tiny_networks.real_time_detr(family, **NAMES), transformers.RTDetrImageProcessor(size=SQUARE)


def yolos():
    sizes = tiny_networks.TOWER | {"num_hidden_layers": 2}
    config = transformers.YolosConfig(image_size=[64, 96], num_detection_tokens=12, **sizes, **NAMES)
    return transformers.YolosForObjectDetection(config), transformers.YolosImageProcessor(size=EDGES)


def mask2former():
    # With one channel in each of its 32 groups, a norm would make noise of a blank photo.
    widths = dict.fromkeys(("feature_size", "mask_feature_size", "hidden_dim"), 64)
    layers = {"encoder_layers": 1, "decoder_layers": 3, "encoder_feedforward_dim": 32, "dim_feedforward": 32}
    backbone = tiny_networks.swin(1, 2, 3, 4)
    config = transformers.Mask2FormerConfig(backbone_config=backbone, num_queries=12, **widths, **layers, **NAMES)
    return transformers.Mask2FormerForUniversalSegmentation(config), transformers.Mask2FormerImageProcessor(size=EDGES)


def maskformer():
    config = transformers.MaskFormerConfig(
        backbone_config=tiny_networks.resnet(1, 2, 3, 4),
        decoder_config=transformers.DetrConfig(d_model=32, **LAYERS),
        fpn_feature_size=32,
        mask_feature_size=32,
        **NAMES,
    )
    return transformers.MaskFormerForInstanceSegmentation(config), transformers.MaskFormerImageProcessor(size=EDGES)


def like_lw_detr(family, task, processor, backbone):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "num_windows": 4, "patch_size": 16}
    widths = {"d_model": 32, "decoder_ffn_dim": 32, "decoder_layers": 2, "num_queries": 12, "group_detr": 1}
    widths |= {"projector_scale_factors": [1.0]} if family == "LwDetr" else {}
    backbone = backbone(image_size=128, out_indices=[1, 2], **sizes)
    config = getattr(transformers, f"{family}Config")(backbone_config=backbone, **widths, **NAMES)
    return getattr(transformers, f"{family}For{task}")(config), processor(size=SQUARE)


FAMILIES = {
    "detr": lambda: like_detr("Detr", transformers.DetrImageProcessor, 4, d_model=32),
    "detr_by_pillow": lambda: like_detr("Detr", transformers.DetrImageProcessorPil, 4, d_model=32),
    "conditional_detr": lambda: like_detr("ConditionalDetr", transformers.ConditionalDetrImageProcessor, 4, d_model=32),
    "dab_detr": lambda: like_detr("DabDetr", transformers.ConditionalDetrImageProcessor, 4, hidden_size=32),
    "deformable_detr": lambda: like_detr(
        "DeformableDetr", transformers.DeformableDetrImageProcessor, 2, 3, 4, d_model=32
    ),
    "table_transformer": lambda: like_detr("TableTransformer", transformers.DetrImageProcessor, 4, d_model=32),
    "rt_detr": lambda: like_rt_detr("RTDetr"),
    "rt_detr_v2": lambda: like_rt_detr("RTDetrV2"),
    "d_fine": lambda: like_rt_detr("DFine"),
    "yolos": yolos,
    "lw_detr": lambda: like_lw_detr(
        "LwDetr",
        "ObjectDetection",
        transformers.DeformableDetrImageProcessor,
        functools.partial(transformers.LwDetrViTConfig, window_block_indices=[0]),
    ),
    "rf_detr": lambda: like_lw_detr(
        "RfDetr", "InstanceSegmentation", transformers.RfDetrImageProcessor, transformers.RfDetrDinov2Config
    ),
    "mask2former": mask2former,
    "maskformer": maskformer,
}
DEPLOYED_BY_DEFAULT = ("detr", "rt_detr_v2", "mask2former")


@built_once
@torch.no_grad()
def seeded(family):
    model, processor = FAMILIES[family]()
    for name, weight in tiny_networks.awake(model).named_parameters():
        if re.search("quer.*embed|tokens", name):  # Or all the queries would find the same.
            weight.normal_()
        elif re.search("class.*bias", name):
            weight.zero_()
    return model, processor


@torch.no_grad()
def pipeline_of(family, image, threshold):
    model, processor = seeded(family)
    outputs = model(**processor(to_pil_image(image), return_tensors="pt"))
    options = {"threshold": threshold, "target_sizes": [tuple(image.shape[1:])]}
    if "Segmentation" not in type(model).__name__:
        return processor.post_process_object_detection(outputs, **options)[0]
    (found,) = processor.post_process_instance_segmentation(outputs, **options, return_binary_maps=True)
    segments = found["segments_info"]
    masks = found["segmentation"].bool() if segments else torch.zeros(0, *image.shape[1:], dtype=torch.bool)
    boxes, scores = masks_to_boxes(masks).float(), torch.tensor([each["score"] for each in segments])
    if segments and hasattr(processor, "post_process_object_detection"):  # It keeps those with an empty mask too.
        (boxed,) = processor.post_process_object_detection(outputs, **options)
        boxes = boxed["boxes"][(scores[:, None] - boxed["scores"]).abs().argmin(1)]
    return {
        "boxes": boxes,
        "scores": scores,
        "labels": torch.tensor([each["label_id"] for each in segments], dtype=torch.int64),
        "masks": masks[:, None],
    }


@functools.cache
def detector_of(family):
    return boxwright.detector(*seeded(family), score_threshold=threshold_for(functools.partial(pipeline_of, family)))


@pytest.mark.parametrize("family", FAMILIES)
def test_it_is_the_processors_pipeline(family):
    assert_is_the_pipeline(detector_of(family), functools.partial(pipeline_of, family))
    assert detector_of(family).class_names == ["cup", "cat", "rocket"]


EVERY_FAMILY = [pytest.param(name, marks=[] if name in DEPLOYED_BY_DEFAULT else pytest.mark.full) for name in FAMILIES]


@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_one_program_serves_every_photo(family):
    assert_compiles(detector_of(family))


@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_one_file_serves_every_photo(family, tmp_path):
    assert_deploys(detector_of(family), tmp_path)


def test_sizes_round_as_the_librarys_do():
    sides = [*range(1, 40), *range(90, 150), 499, 500, 1333, 1334]
    for size in itertools.product(sides, repeat=2):
        for edges in ((96, 144), (800, 1333), (100, None)):
            assert SizeRule(*edges).of(*size) == get_size_with_aspect_ratio(size, *edges)
            assert SizeRule(*edges, cuts_to_patches=True).of(*size) == get_size_with_aspect_ratio_yolos(size, *edges)


BOUNDS = {"max_height": 80, "max_width": 100}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("DetrImageProcessor", {"size": BOUNDS, "pad_size": {"height": 96, "width": 112}}),
        ("DetrImageProcessor", {"size": EDGES, "pad_size": {"height": 200, "width": 200}, "do_pad": False}),
        ("DetrImageProcessor", {"size": SQUARE, "resample": 3, "image_mean": 0.5, "image_std": 0.25}),
        ("DetrImageProcessor", {"do_resize": False, "do_rescale": False}),
        ("DetrImageProcessorPil", {"size": BOUNDS, "resample": 3, "do_normalize": False}),
        ("Mask2FormerImageProcessor", {"size": {"height": 70, "width": 90}, "size_divisor": 32}),
        ("RfDetrImageProcessor", {"size": SQUARE}),
    ],
)
def test_the_pixels_follow_the_settings(kind, settings):
    processor = getattr(transformers, kind)(**settings)
    preparation = preparation_of(processor)
    for image in photos():
        expected = processor(to_pil_image(image), return_tensors="pt")
        pixels, mask = preparation.applied_to(image if preparation.pixel_type == torch.uint8 else image / 255)
        assert_same(pixels, expected["pixel_values"][0].float())
        assert mask is None if "pixel_mask" not in expected else torch.equal(mask, expected["pixel_mask"][0])


class Mirroring(transformers.DetrImageProcessor):
    def resize(self, image, *args, **kwargs):
        return super().resize(image, *args, **kwargs).flip(-1)


def test_what_is_not_supported_is_named():
    (model, processor), kind = seeded("detr"), transformers.DetrImageProcessor
    patched = kind(size=EDGES)
    patched.pad = lambda image, *_, **__: image
    for given, cause in [
        (None, "not from a checkpoint; pass its image processor"),
        (Mirroring(), "Mirroring has a 'resize' of its own"),
        (patched, "has a 'pad' of its own"),
        (kind(do_center_crop=True, crop_size=SQUARE), "the step do_center_crop"),
        (kind(resample=1), "resample="),
        (transformers.ViTImageProcessor(), "no post_process_object_detection"),
    ]:
        with pytest.raises(boxwright.UnsupportedError, match=cause):
            boxwright.detector(model, given)
    with pytest.raises(boxwright.UnsupportedError, match="Owlv2ImageProcessor has a step of its preprocess"):
        preparation_of(transformers.Owlv2ImageProcessor(size=SQUARE))
    with pytest.raises(boxwright.UnsupportedError, match="the task of DetrModel"):
        boxwright.detector(model.model, processor)
    with pytest.raises(boxwright.UnsupportedError, match="post_process_instance_segmentation of DetrImageProcessor"):
        boxwright.detector(seeded("maskformer")[0], processor)
    with pytest.raises(ValueError, match="has no NMS"):
        boxwright.detector(model, processor, iou_threshold=0.5)


def test_a_subclass_that_decodes_in_its_own_way_is_followed():
    class Halving(transformers.DetrImageProcessor):
        def post_process_object_detection(self, outputs, threshold=0.1, target_sizes=None):
            return super().post_process_object_detection(outputs, threshold, target_sizes / 2)

    model, processor = seeded("detr")
    (whole,), (half,) = (
        each(photos()[:1])
        for each in (
            boxwright.detector(model, processor, score_threshold=0.1),
            boxwright.detector(model, Halving(size=EDGES)),
        )
    )
    assert len(half["boxes"]) > 0
    assert_same(half["boxes"], whole["boxes"] / 2)


@pytest.fixture
def folder(tmp_path):
    for part in seeded("detr"):
        part.save_pretrained(tmp_path / "detr")
    return tmp_path / "detr"


def test_the_commands_take_a_folder(folder, tmp_path):
    expected, path = detector_of("detr"), tmp_path / "model.bxw"
    model = [str(folder), "--set", f"score_threshold={expected.score_threshold}"]
    assert main(["export", *model, "-o", str(path)]) == 0
    saved = boxwright.load(path)
    assert (saved.class_names, saved.iou_threshold) == (expected.class_names, None)
    assert_detected(expected, photos()[:1], saved(photos()[:1]))
    assert main(["explain", *model, "--size", "70x50", "--size", "50x70", "--max-graphs", "1"]) == 0
    with pytest.raises(boxwright.InputError, match="iou_threshold: the model has no NMS"):
        boxwright.load(path, iou_threshold=0.5)


def test_the_commands_refuse_remote_code_and_missing_weights(folder, tmp_path, capsys):
    config = json.loads((folder / "config.json").read_text())
    (folder / "remote.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for change, cause in [
        ({"auto_map": {"AutoModelForObjectDetection": "remote.Model"}}, "never run unasked"),
        ({"architectures": ["Model"]}, "has no architecture Model"),
        ({"decoder_layers": 3}, "tensors are missing"),
    ]:
        (folder / "config.json").write_text(json.dumps(config | change))
        assert main(["export", str(folder), "-o", str(tmp_path / "model.bxw")]) == 2
        assert cause in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()


@pytest.mark.full
def test_trained_detr_by_its_name_on_the_hub(tmp_path):
    library, path = detr.load(), tmp_path / "model.bxw"
    assert main(["export", detr.CHECKPOINT, "-o", str(path)]) == 0
    saved, image = boxwright.load(path), to_pil_image(photo("motorcycle_left.png"))
    with torch.no_grad():
        outputs = library.model(**library.processor(image, return_tensors="pt"))
    (expected,) = library.processor.post_process_object_detection(outputs, target_sizes=[image.size[::-1]])
    (found,) = saved([photo("motorcycle_left.png")])
    assert compare(expected, found).holds()
    assert saved.class_names[found["labels"][0]] == "motorcycle"
