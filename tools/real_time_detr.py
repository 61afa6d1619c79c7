"""The small RT-DETR v2 and D-FINE of transformers, with seeded weights that are fitted to the photos."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from tools.workload import PHOTOS, normalise_layers, photo

RT_DETR_V2, D_FINE = "rtdetr_v2_r18", "dfine_s"

_SMALL = {"hidden_expansion": 0.5, "decoder_layers": 3, "num_labels": 80}


def unfitted(name: str) -> Any:
    """In eval mode. transformers is slow to import, so only this does."""
    import transformers

    if name == RT_DETR_V2:
        widths = [64, 128, 256, 512]
        backbone = transformers.RTDetrResNetConfig(
            hidden_sizes=widths, depths=[2] * 4, layer_type="basic", out_indices=[2, 3, 4]
        )
        config = transformers.RTDetrV2Config(backbone_config=backbone, encoder_in_channels=widths[1:], **_SMALL)
        return transformers.RTDetrV2ForObjectDetection(config).eval()
    widths = [64, 256, 512, 1024]
    backbone = transformers.HGNetV2Config(
        stem_channels=[3, 16, 16],
        stage_in_channels=[16, *widths[:3]],
        stage_mid_channels=[16, 32, 64, 128],
        stage_out_channels=widths,
        stage_num_blocks=[1, 1, 2, 1],
        stage_numb_of_layers=[3] * 4,
        hidden_sizes=widths,
        use_learnable_affine_block=True,
        out_indices=[2, 3, 4],
    )
    config = transformers.DFineConfig(
        backbone_config=backbone, encoder_in_channels=widths[1:], depth_mult=0.34, decoder_n_points=[3, 6, 3], **_SMALL
    )
    return transformers.DFineForObjectDetection(config).eval()


def build(name: str, side: int = 640, detections: int = 30) -> Any:
    """Fitted so that at least `detections` scores pass one half in each sample photo."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        model = unfitted(name)
        norms = nn.ModuleList(each for each in model.modules() if hasattr(each, "running_var"))
        for layer in model.modules():
            # Many start at zero, which would hide the layers before them, and sample every box at the same points.
            if isinstance(layer, nn.Linear):
                layer.weight.normal_(std=(1.0 if layer.weight.any() else 0.3) * layer.in_features**-0.5)
            elif isinstance(layer, nn.Conv2d):
                layer.weight.normal_(std=layer.weight[0].numel() ** -0.5)
            elif hasattr(layer, "running_var"):
                layer.bias.fill_(1.0)  # Around zero, so many random layers would magnify every rounding difference.
        photos, logits = torch.stack([photo(each, (side, side)) for each in PHOTOS]), []
        normalise_layers(norms, lambda: logits.append(model(photos).logits))
        # Between two scores, so that neither is on the threshold.
        shift = logits[0].flatten(1).topk(detections + 1).values[:, -2:].mean(1).min()
        model.model.decoder.class_embed[-1].bias.sub_(shift)
    return model
