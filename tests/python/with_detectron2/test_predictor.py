"""`boxwright.detector` beside detectron2's `DefaultPredictor`."""

import copy

import pytest
import torch
from detectron2 import model_zoo
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.engine import DefaultPredictor
from zoo import NARROW, narrow_detector

import boxwright
from agreement import assert_detected
from boxwright._agreement.matching import from_instances
from pipelines import assert_compiles, assert_deploys, assert_is_the_pipeline, photos
from support import assert_same, built_once
from tools.workload import bias_detectron2_classifier, detectron2_input

CONFIGS = {
    "masks": "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml",
    "keypoints": "COCO-Keypoints/keypoint_rcnn_R_50_FPN_1x.yaml",
    "cascade": "Misc/cascade_mask_rcnn_R_50_FPN_1x.yaml",
    "dense": "COCO-Detection/retinanet_R_50_FPN_1x.yaml",
}
SIZES = {"INPUT.MIN_SIZE_TEST": 128, "INPUT.MAX_SIZE_TEST": 190}


@built_once
def predictor_of(name):
    config = model_zoo.get_config(CONFIGS[name])
    settings = NARROW | SIZES | {"MODEL.DEVICE": "cpu", "MODEL.WEIGHTS": ""}
    settings |= {"INPUT.FORMAT": "RGB"} if name == "keypoints" else {}
    config.merge_from_list([part for item in settings.items() for part in item])
    predictor = DefaultPredictor(config)
    predictor.model = narrow_detector(CONFIGS[name])
    if name == "dense":
        bias_detectron2_classifier(predictor.model, detectron2_input(size=(128, 190)), detections=10)
    return predictor


def predicted(predictor, image):
    found = from_instances(predictor(image.flip(0).permute(1, 2, 0).numpy())["instances"])
    found.pop("pred_keypoint_heatmaps", None)
    return found | ({"masks": found["masks"][:, None]} if "masks" in found else {})


@pytest.mark.parametrize("name", CONFIGS)
def test_it_is_the_predictor_and_deploys(name, tmp_path):
    predictor = predictor_of(name)
    detector = boxwright.detector(predictor)
    assert detector.class_names[0] == "person"
    assert_is_the_pipeline(detector, lambda image, _threshold: predicted(predictor, image))
    assert_compiles(detector)
    assert_deploys(detector, tmp_path)


def test_thresholds_are_set_when_loading(tmp_path):
    predictor, images = copy.deepcopy(predictor_of("masks")), photos()[:1]
    boxwright.export(boxwright.detector(predictor), (images,), tmp_path / "model.bxw")
    before = predicted(predictor, images[0])["scores"]
    head = predictor.model.roi_heads.box_predictor
    head.test_score_thresh, head.test_nms_thresh = float(before[-4:-2].mean()), 0.1
    saved = boxwright.load(tmp_path / "model.bxw", score_threshold=head.test_score_thresh, iou_threshold=0.1)
    (result,) = assert_detected(boxwright.detector(predictor), images, saved(images))
    assert 0 < result.matched < len(before)


def test_a_model_takes_its_config_or_says_what_it_gets():
    predictor, images = predictor_of("masks"), photos()[:1]
    assert_same(boxwright.detector(predictor.model, predictor.cfg)(images), boxwright.detector(predictor)(images))
    with pytest.warns(UserWarning, match="800 to 1333 pixels, in BGR"):
        boxwright.detector(predictor.model)
    lazy = model_zoo.get_config("COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.py")
    lazy.dataloader.test.mapper.augmentations[0].update(short_edge_length=128, max_size=190)
    assert_same(boxwright.detector(predictor.model, cfg=lazy)(images), boxwright.detector(predictor)(images))


def test_sizes_round_as_the_librarys_do():
    (resize,) = boxwright.detector(predictor_of("masks")).resizes
    for height in range(1, 300):
        for width in range(1, 300, 7):
            assert resize.size_for(height, width) == ResizeShortestEdge.get_output_shape(height, width, 128, 190)


def test_what_is_not_supported_is_named():
    predictor = copy.copy(predictor_of("masks"))
    with pytest.raises(boxwright.UnsupportedError, match="the task of detectron2's FPN"):
        boxwright.detector(predictor.model.backbone)
    predictor.aug = torch.nn.Identity()
    with pytest.raises(boxwright.UnsupportedError, match="step Identity"):
        boxwright.detector(predictor)
