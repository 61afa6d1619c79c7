"""Tiny networks of transformers and rfdetr, with seeded weights."""

from unittest import mock

import pytest
import torch

import boxwright
from support import assert_same, compilations

transformers = pytest.importorskip("transformers", reason="only the main environment has it")

RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16, 32, 64], "depths": [1, 1, 1, 1]}
LAYERS = {"encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "num_queries": 10}
TOWER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 32}


def awake(model):
    """In eval mode. Many weights start at or near zero, which would hide the layers before them."""
    with torch.no_grad():
        for name, weight in model.state_dict().items():
            if weight.dim() > 1 and weight.is_floating_point():
                weight.normal_(std=weight[0].numel() ** -0.5)
            elif name.endswith(".weight"):
                weight.uniform_(0.8, 1.2)
    return model.eval()


def resnet(*stages):
    return transformers.ResNetConfig(**RESNET, out_indices=list(stages))


def swin(*stages):
    sizes = {"embed_dim": 8, "depths": [2, 1, 1, 1], "num_heads": [1, 2, 2, 4], "window_size": 3}
    return transformers.SwinConfig(**sizes, out_indices=list(stages))


def detr():
    return transformers.DetrForObjectDetection(transformers.DetrConfig(backbone_config=resnet(4), d_model=32, **LAYERS))


def segmenting_detr():
    config = transformers.DetrConfig(backbone_config=resnet(1, 2, 3, 4), d_model=128, **LAYERS)
    return transformers.DetrForSegmentation(config)


def deformable_detr():
    config = transformers.DeformableDetrConfig(backbone_config=resnet(2, 3, 4), d_model=64, **LAYERS)
    return transformers.DeformableDetrForObjectDetection(config)


def real_time_detr(family, **settings):
    backbone = transformers.RTDetrResNetConfig(**RESNET, out_indices=[2, 3, 4])
    widths = {"encoder_hidden_dim": 32, "encoder_in_channels": [16, 32, 64], "decoder_in_channels": [32] * 3}
    config = getattr(transformers, f"{family}Config")(
        backbone_config=backbone, d_model=32, **widths, **LAYERS, **settings
    )
    return getattr(transformers, f"{family}ForObjectDetection")(config)


def rt_detr_v2():
    return real_time_detr("RTDetrV2")


def d_fine():
    return real_time_detr("DFine")


def mask2former():
    widths = dict.fromkeys(("feature_size", "mask_feature_size", "hidden_dim", "dim_feedforward"), 32)
    layers = {"encoder_layers": 1, "decoder_layers": 3, "encoder_feedforward_dim": 32, "num_queries": 10}
    config = transformers.Mask2FormerConfig(backbone_config=swin(1, 2, 3, 4), **widths, **layers)
    return transformers.Mask2FormerForUniversalSegmentation(config)


def yolos():
    sizes = TOWER | {"num_hidden_layers": 2}
    return transformers.YolosForObjectDetection(transformers.YolosConfig(image_size=[64, 96], **sizes))


def grounding_dino():
    text = transformers.BertConfig(vocab_size=1100, max_position_embeddings=32, **TOWER)
    config = transformers.GroundingDinoConfig(
        backbone_config=swin(2, 3, 4), text_config=text, d_model=64, max_text_len=24, **LAYERS
    )
    return transformers.GroundingDinoForObjectDetection(config)


def owlv2():
    text = {"vocab_size": 100, "bos_token_id": 98, "eos_token_id": 99, **TOWER}
    vision = {"image_size": 64, "patch_size": 16, **TOWER}
    config = transformers.Owlv2Config(text_config=text, vision_config=vision, projection_dim=32)
    return transformers.Owlv2ForObjectDetection(config)


def sam():
    sizes = {"image_size": 64, "patch_size": 8}
    vision = {"hidden_size": 32, "output_channels": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "mlp_dim": 32}
    config = transformers.SamConfig(
        vision_config={"window_size": 3, "global_attn_indexes": [1], "num_pos_feats": 16, **vision, **sizes},
        prompt_encoder_config={"hidden_size": 32, **sizes},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 32, "num_attention_heads": 4, "iou_head_hidden_dim": 32},
    )
    return transformers.SamModel(config)


def publish(monkeypatch):
    """`from_pretrained` then gives tiny promptable models, and processors to match."""
    words = {"[PAD]": 0, "[UNK]": 100, "[CLS]": 101, "[SEP]": 102, "[MASK]": 103, ".": 1012, "a": 1037, "cup": 1050}
    taken = set(words.values())
    tokenizer = transformers.BertTokenizer(words | {f"[unused{at}]": at for at in range(1100) if at not in taken})
    pixels = transformers.GroundingDinoImageProcessor(size={"shortest_edge": 64, "longest_edge": 128})
    square = transformers.SamImageProcessor(size={"longest_edge": 64}, pad_size={"height": 64, "width": 64})
    processors = {
        "IDEA-Research/grounding-dino-tiny": transformers.GroundingDinoProcessor(pixels, tokenizer),
        "facebook/sam-vit-base": transformers.SamProcessor(square),
    }
    monkeypatch.setattr(transformers.AutoProcessor, "from_pretrained", processors.get)
    for kind, make in (transformers.GroundingDinoForObjectDetection, grounding_dino), (transformers.SamModel, sam):
        monkeypatch.setattr(kind, "from_pretrained", lambda _name, make=make: awake(make()))


def rf_detr(**settings):
    """Its sides must be multiples of 32. No weights are downloaded."""
    config = pytest.importorskip("rfdetr.config", reason="only the main environment has it")
    from rfdetr.models import lwdetr
    from rfdetr.models.backbone import dinov2

    sizes = {"hidden_dim": 32, "sa_nheads": 4, "ca_nheads": 4, "dim_feedforward": 32, "out_feature_indexes": [1, 2]}
    counts = {"num_queries": 10, "num_select": 10, "num_classes": 5, "group_detr": 2}
    settings = {"resolution": 64, "positional_encoding_size": 4, "device": "cpu", **sizes, **counts, **settings}
    backbone = dinov2.get_config("small", False) | {"hidden_size": 48, "num_hidden_layers": 2}
    with (
        mock.patch.object(dinov2, "get_config", return_value=backbone),
        mock.patch.dict(dinov2.size_to_width, small=48),
    ):
        # Given a checkpoint's name, the builder fetches no backbone. Nothing here loads that checkpoint.
        return lwdetr.build_model_from_config(config.RFDETRNanoConfig(pretrain_weights="unused.pth", **settings))


@torch.no_grad()
def check_compiled_and_saved(model, calls, folder):
    """One strict program, and a file that was made from the first call, give eager's results in all the calls."""
    fast = boxwright.compile(model, strict=True)
    boxwright.export(model, (), folder / "model.bxw", kwargs=calls[0])
    loaded = boxwright.load(folder / "model.bxw")
    for call in calls:
        expected = model(**call)
        assert_same(fast(**call), expected, 1e-4)
        assert_same(tensors_in(loaded(**call)), tensors_in(expected), 1e-4)
    assert compilations(fast) == 1
    return loaded


def tensors_in(result):
    """A loaded model gives plain dicts."""
    if isinstance(result, (dict, list, tuple)):
        return [each for item in (result.values() if isinstance(result, dict) else result) for each in tensors_in(item)]
    return [result] if isinstance(result, torch.Tensor) else []
