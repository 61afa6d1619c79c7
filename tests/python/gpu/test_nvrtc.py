"""The real NVRTC on our source. It needs no GPU; the test device only lets the programs be made."""

import functools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import pytest
import real_nvrtc
import test_kernels
import torch
from on_gpu import to_gpu
from test_models import FCOS, MASK_RCNN, narrow, step

import boxwright
from boxwright._engine.cuda import nvrtc
from boxwright._engine.cuda.host import host_for
from loop_cases import CASES
from support import small_detector
from tools.workload import photo

REAL_NVRTC = str(nvrtc.library.__wrapped__()) if torch.version.cuda else ""


@pytest.fixture(scope="module")
def compile_cuda():
    """In a process of its own, since the test device takes the place of NVRTC's functions even for NVRTC."""
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:

        def compile_all(sources, architecture, library=REAL_NVRTC):
            with mock.patch.dict(os.environ, LD_PRELOAD=""):
                return list(pool.map(functools.partial(real_nvrtc.compile_cuda, library, architecture), sources))

        yield compile_all


def detect(model):
    torch.no_grad()(boxwright.compile(to_gpu(model), strict=True))([photo().cuda()])


def train(name):
    model = to_gpu(narrow(name)).train()
    step(model, boxwright.compile(model, strict=True))


def other_kernels():
    for name in CASES:
        test_kernels.test_every_form_of_loop(name)
    test_kernels.test_counting()
    test_kernels.test_pooling_from_rois()
    test_kernels.test_pools_and_resizes()
    test_kernels.test_sampling_points()
    test_kernels.test_pasting_masks_and_finding_keypoints()
    test_kernels.test_sampled_pasting_is_the_cpus(0.5)
    test_kernels.test_boxwright_ops_in_eager_code()


WORK = {
    "Mask R-CNN": lambda: (detect(narrow(MASK_RCNN)), train(MASK_RCNN)),
    "FCOS": lambda: (detect(narrow(FCOS)), train(FCOS)),
    "other kernels": other_kernels,
    "ResNet-50's": lambda: [detect(small_detector(f"{name}_resnet50_fpn")) for name in (MASK_RCNN, FCOS)],
}


@pytest.mark.parametrize("name", [*list(WORK)[:3], pytest.param("ResNet-50's", marks=pytest.mark.full)])
def test_every_kernel_compiles_for_sm_80_and_sm_90(name, compile_cuda):
    with mock.patch.object(nvrtc, "image_for", wraps=nvrtc.image_for) as asked:
        host_for.cache_clear()
        WORK[name]()
    host_for.cache_clear()
    sources = {call.args[0] for call in asked.call_args_list}
    assert len(sources) > 3
    for architecture in (80, 90):
        assert all(image.startswith(b"\x7fELF") for image in compile_cuda(sources, architecture))


def test_a_gpu_that_is_newer_than_nvrtc_gets_assembly(compile_cuda):
    assert b".entry k" in compile_cuda(['extern "C" __global__ void k() {}'], 990)[0]


def test_failures_say_why(compile_cuda):
    with pytest.raises(boxwright.InternalError, match="oops"):
        compile_cuda(["#error oops"], 80)
    with pytest.raises(boxwright.UnsupportedError, match="sm_52 is too old"):
        compile_cuda([""], 52)
    with pytest.raises(boxwright.UnsupportedError, match="cannot load no-such-library"):
        compile_cuda([""], 80, "no-such-library.so")
