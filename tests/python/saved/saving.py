"""What the tests of saved models share."""

import json
import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import torch
from torch import nn
from torchvision.models.detection import MaskRCNN, faster_rcnn, mask_rcnn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign

from support import built_once
from tools.workload import normalise_layers, photo

CLASS_NAMES = ["background", "cup", "crème brûlée", 'a "spoon"']
# The `boxwright` command, in a process that cannot import PyTorch.
WITHOUT_TORCH = [
    sys.executable,
    "-c",
    "import sys; sys.modules['torch'] = None; from boxwright._cli.main import main; sys.exit(main())",
]


def installed(*parts):
    """A path in the prefix into which ./dev test has installed the library and boxwright-run."""
    return Path(os.environ["BOXWRIGHT_TEST_PREFIX"], *parts)


def run_program(*arguments, **options):
    command = [installed("bin", "boxwright-run"), *map(os.fspath, arguments)]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=300, **options)


def records_in(text):
    return [json.loads(line) for line in text.splitlines()]


@built_once
def tiny_mask_rcnn():
    """Every stage of Mask R-CNN, a few channels wide."""
    backbone = nn.Sequential(
        nn.Conv2d(3, 4, 5, 2, 2), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(4, 4, 3, 2)
    )
    backbone.out_channels = 4
    model = MaskRCNN(
        backbone,
        min_size=96,
        max_size=160,
        rpn_anchor_generator=AnchorGenerator(((24, 48),), ((1.0,),)),
        rpn_post_nms_top_n_test=20,
        box_roi_pool=MultiScaleRoIAlign(["0"], 3, 2),
        box_head=faster_rcnn.TwoMLPHead(36, 8),
        box_predictor=faster_rcnn.FastRCNNPredictor(8, len(CLASS_NAMES)),
        box_score_thresh=0.3,
        box_detections_per_img=8,
        mask_roi_pool=MultiScaleRoIAlign(["0"], 6, 2),
        mask_head=mask_rcnn.MaskRCNNHeads(4, (4,), 1),
        mask_predictor=mask_rcnn.MaskRCNNPredictor(4, 4, len(CLASS_NAMES)),
    ).eval()
    with torch.no_grad():
        normalise_layers(model, lambda: model([photo()]))
    return model


def as_tensors(result):
    return {key: torch.as_tensor(value) for key, value in result.items()}


def split(path):
    """A file's header and data."""
    contents = Path(path).read_bytes()
    (length,) = struct.unpack("<Q", contents[:8])
    return json.loads(contents[8 : 8 + length]), contents[8 + length :]


def forge(path, header, data):
    """Writes a file with a right checksum, as docs/reference/format.md defines it."""
    header["__metadata__"]["checksum"] = "00000000"
    text = json.dumps(header, separators=(",", ":")).encode()
    blank = struct.pack("<Q", len(text)) + text + data
    Path(path).write_bytes(blank.replace(b"00000000", b"%08x" % zlib.crc32(blank), 1))
    return path
