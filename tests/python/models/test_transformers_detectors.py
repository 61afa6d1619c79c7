"""Nothing is special to DETR: tiny, untrained models of transformers' other families."""

import pytest
import torch

import boxwright
from support import check

transformers = pytest.importorskip("transformers", reason="only the main environment has it")

RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16, 32, 64], "depths": [1, 1, 1, 1]}
LAYERS = {"encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "num_queries": 10}


def segmenting_detr():
    backbone = transformers.ResNetConfig(**RESNET, out_indices=[1, 2, 3, 4])
    return transformers.DetrForSegmentation(transformers.DetrConfig(backbone_config=backbone, d_model=128, **LAYERS))


def deformable_detr():
    backbone = transformers.ResNetConfig(**RESNET, out_indices=[2, 3, 4])
    config = transformers.DeformableDetrConfig(backbone_config=backbone, d_model=64, **LAYERS)
    return transformers.DeformableDetrForObjectDetection(config)


def d_fine():
    backbone = transformers.RTDetrResNetConfig(**RESNET, out_indices=[2, 3, 4])
    widths = {"encoder_hidden_dim": 32, "encoder_in_channels": [16, 32, 64], "decoder_in_channels": [32] * 3}
    config = transformers.DFineConfig(backbone_config=backbone, d_model=32, **widths, **LAYERS)
    return transformers.DFineForObjectDetection(config)


def yolos():
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 32}
    return transformers.YolosForObjectDetection(transformers.YolosConfig(image_size=[64, 96], **sizes))


@pytest.mark.parametrize("make", [segmenting_detr, deformable_detr, d_fine, yolos])
@torch.no_grad()
def test_one_program_serves_every_size(make):
    model = make().eval()
    # Many weights start at zero, which would hide the layers before them.
    for weight in model.parameters():
        if weight.dim() > 1:
            weight.normal_(std=weight[0].numel() ** -0.5)
    check(model, (torch.randn(1, 3, 128, 160),), (torch.randn(2, 3, 192, 96),), tolerance=1e-4)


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
