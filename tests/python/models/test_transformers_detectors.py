"""Nothing is special to DETR: tiny, untrained models of transformers' other families, and of rfdetr."""

import pytest
import torch

import boxwright
import tiny_networks
from support import assert_same, check
from tiny_networks import awake, check_compiled_and_saved, tensors_in, transformers

FAMILIES = ["segmenting_detr", "deformable_detr", "rt_detr_v2", "d_fine", "yolos"]


def images(*shapes):
    return [torch.randn(count, 3, height, width) for count, height, width in shapes]


@pytest.mark.parametrize("family", FAMILIES)
def test_one_program_and_one_file_serve_every_size(family, tmp_path):
    calls = [{"pixel_values": each} for each in images((1, 128, 160), (2, 192, 96))]
    check_compiled_and_saved(awake(getattr(tiny_networks, family)()), calls, tmp_path)


@pytest.mark.parametrize("family", ["detr", "mask2former"])
def test_padded_batches(family, tmp_path):
    """Swin pads the first at no stage, and the others at different ones."""
    calls = []
    for batch in images((1, 96, 192), (2, 101, 77), (1, 64, 90)):
        calls.append({"pixel_values": batch, "pixel_mask": torch.ones_like(batch[:, 0], dtype=torch.int64)})
        calls[-1]["pixel_mask"][1:, :, 50:] = 0
    check_compiled_and_saved(awake(getattr(tiny_networks, family)()), calls, tmp_path)


@pytest.mark.parametrize("name", ["Swinv2", "MaskFormerSwin"])
def test_the_other_swins_are_one_program_too(name):
    sizes = {"embed_dim": 8, "depths": [2, 1], "num_heads": [1, 2], "window_size": 3, "out_indices": [1, 2]}
    model = awake(getattr(transformers, f"{name}Backbone")(getattr(transformers, f"{name}Config")(**sizes)))
    check(model, *zip(images((1, 48, 72), (2, 37, 50), (1, 44, 41))), tolerance=1e-4)


@pytest.mark.parametrize("has_masks", [pytest.param(False, marks=pytest.mark.full), True])
def test_rf_detr(has_masks, tmp_path):
    """The second size is the one that its positions were made for."""
    first, native, transposed = images((1, 128, 160), (2, 64, 64), (3, 96, 64))
    calls = [{"samples": each} for each in (first, native, transposed.transpose(2, 3))]
    model = awake(tiny_networks.rf_detr(segmentation_head=has_masks))
    loaded = check_compiled_and_saved(model, calls, tmp_path)
    (with_fewer_patches_than_queries,) = images((1, 32, 64))
    found, expected = (tensors_in(each(with_fewer_patches_than_queries)) for each in (loaded, model))
    assert_same(found, expected, 1e-4)


def test_rf_detr_pads_a_list_itself():
    model = awake(tiny_networks.rf_detr())
    check(model, ([torch.randn(3, 96, 50), torch.randn(3, 70, 64)],), tolerance=1e-4)


def test_a_check_on_tensors_holds_in_every_call():
    def root(x):
        transformers.utils.import_utils.torch_compilable_check(x >= 0, "no negative numbers")
        return x.sqrt()

    fast = check(root, (torch.rand(3),))
    with pytest.raises(boxwright.InputError, match="no negative numbers"):
        fast(torch.tensor([1.0, -1]))


def test_a_lazy_mapping_that_the_code_names_is_left_alone():
    mapping = transformers.MODEL_MAPPING
    check(lambda x: x * 2 if x.dim() else mapping, (torch.ones(2),))
    assert boxwright.verify(lambda x: x * 2 if x.dim() else mapping, (torch.ones(2),)).ok
