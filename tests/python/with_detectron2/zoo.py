"""detectron2's models with fewer boxes than usual, and their comparison with eager."""

import functools

from boxwright._tools.matching import all_hold, compare_instances, run_as_reference
from tools import workload
from tools.workload import PHOTOS, detectron2_input

FEWER_BOXES = {"MODEL.RPN.POST_NMS_TOPK_TEST": 50, "TEST.DETECTIONS_PER_IMAGE": 12}
NARROW = {
    **FEWER_BOXES,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 32,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 8,
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 16,
    "MODEL.FPN.OUT_CHANNELS": 32,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 64,
    "MODEL.ROI_MASK_HEAD.CONV_DIM": 32,
    "MODEL.ROI_KEYPOINT_HEAD.CONV_DIMS": (32, 32),
}


@functools.cache
def detector(name):
    """One of the R50-FPN models. Tests must leave it as they found it."""
    config = workload.DETECTRON2_CONFIGS[name]
    model = workload.build_detectron2(config, overrides=FEWER_BOXES if "rcnn" in name else None)
    workload.bias_detectron2_classifier(model, picture(0), detections=10)
    return model


def narrow_detector(config="COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml", overrides=None):
    return workload.build_detectron2(config, overrides=NARROW | (overrides or {}))


def picture(index):
    """Each has another size, and asks for results at yet another."""
    height, width = (120, 200, 97, 128, 150)[index], (180, 133, 160, 128, 210)[index]
    return {**detectron2_input(PHOTOS[index], (height, width)), "height": 2 * height + index, "width": 250 - 30 * index}


def agreements(model, fast, batch):
    pairs = zip(run_as_reference(model, batch), fast(batch), strict=True)
    return [compare_instances(expected["instances"], found["instances"]) for expected, found in pairs]


def assert_agrees(model, fast, *batches):
    results = [result for batch in batches for result in agreements(model, fast, batch)]
    assert all_hold(results), results
    assert sum(result.matched for result in results) > 0
