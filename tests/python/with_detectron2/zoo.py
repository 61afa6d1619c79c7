"""detectron2's models with fewer boxes than usual, and their comparison with eager."""

from agreement import assert_only_ties_differ
from boxwright._agreement.matching import compare_instances, run_as_reference
from support import built_once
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


@built_once
def detector(name):
    """One of the R50-FPN models."""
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


def assert_detected(model, batch, found):
    """As its namesake in agreement.py, for `Instances`."""
    pairs = zip(run_as_reference(model, batch), found, strict=True)
    results = [compare_instances(theirs["instances"], ours["instances"]) for theirs, ours in pairs]
    assert_only_ties_differ(results, model, batch, found)
    return results


def assert_agrees(model, fast, *batches):
    assert sum(result.matched for batch in batches for result in assert_detected(model, batch, fast(batch))) > 0
