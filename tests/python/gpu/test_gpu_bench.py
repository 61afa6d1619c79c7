"""The GPU's benchmark, with its contenders in this process. Inductor needs a real GPU, and is left out."""

import copy
import functools
from unittest import mock

import pytest
import torch
from test_models import MASK_RCNN, compiled, narrow

from agreement import photo_without_ties
from boxwright._tools.bench.race import Schedule
from boxwright._tools.bench.worker import Session
from tools.bench import gpu
from tools.bench.detector_case import DetectorCase, Reference
from tools.bench.roi_align import Problem


@functools.cache
def image():
    """The benchmark's check allows for one near tie, which can change several detections."""
    return photo_without_ties(narrow(MASK_RCNN), compiled(narrow(MASK_RCNN)))


class Narrow(DetectorCase):
    def image(self):
        return image()

    def load_model(self):
        return copy.deepcopy(narrow(MASK_RCNN))

    @torch.no_grad()
    def reference(self):
        return Reference(narrow(MASK_RCNN)([self.image()])[0], ())


def start(_way):
    session = Session()
    return mock.Mock(ask=lambda request, *arguments: getattr(session, request)(*arguments))


@pytest.mark.parametrize("uses_tf32", [False, True])
def test_both_races_are_checked_timed_and_set_against_their_targets(uses_tf32):
    schedule = Schedule(torch.get_num_threads(), rounds=1, warm_up_calls=0)
    detector = gpu.race_detector(Narrow(MASK_RCNN), [], uses_tf32, start, schedule)
    pooling = gpu.race_roi_align(Problem(3, (2, 20, 30), 2), start, schedule)
    assert [gpu.times_table(entries).count("agree") for entries in (detector, pooling)] == [2, 2]
    assert [target.verdict in ("met", "MISSED") for target in gpu.targets_of(detector, pooling)] == [True, True]


def test_without_a_gpu_it_skips_by_name(capsys):
    with mock.patch.object(torch.cuda, "is_available", return_value=False):
        assert gpu.main([]) == 0
    assert "SKIPPED maskrcnn_resnet50_fpn: there is no NVIDIA GPU\nSKIPPED RoIAlign" in capsys.readouterr().out
