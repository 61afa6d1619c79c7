"""The result of `boxwright.detector` runs one program for each image."""

import pytest
import torch
from torch import nn

import boxwright
from boxwright._detectors.base import Detector
from support import assert_same, compilations, counting_programs, through_dynamo


class Brightest(Detector):
    def __init__(self):
        super().__init__(nn.Conv2d(3, 2, 3), [], 0.1)

    def detect(self, image, thresholds):
        scores = self.model(image).flatten()
        return {"scores": scores[scores > thresholds.score]}


class Counting(Brightest):
    def forward(self, images):
        return [{"scores": found["scores"] * len(images)} for found in super().forward(images)]


def images_of(count):
    return [torch.rand(3, 5 + index, 12 - index) for index in range(count)]


@pytest.mark.parametrize("compile_", [boxwright.compile, through_dynamo])
def test_one_program_serves_every_length(compile_):
    model = Brightest()
    fast = compile_(model)
    with counting_programs() as programs:
        for images in (*map(images_of, (3, 0, 1, 2, 7)), tuple(images_of(2)), torch.rand(4, 3, 6, 6)):
            assert_same(fast(images), model(images))
        assert_same(fast(images=images), model(images))
    assert len(programs) == 1


def hooked():
    model = Brightest()
    model.register_forward_hook(lambda _module, _args, found: found[::-1])
    return model


@pytest.mark.parametrize("make", [Counting, hooked])
def test_code_that_sees_the_list_gets_all_of_it(make):
    model = make()
    fast = boxwright.compile(model, strict=True)
    for images in map(images_of, (1, 2, 3)):
        assert_same(fast(images), model(images))
    assert compilations(fast) == 3


def test_an_error_describes_the_whole_list():
    with pytest.raises(boxwright.InputError, match=r"images\[1\]: float32\[1, 5, 5\]"):
        boxwright.compile(Brightest())([torch.rand(3, 5, 5), torch.rand(1, 5, 5)])
