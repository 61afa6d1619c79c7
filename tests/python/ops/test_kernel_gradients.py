"""The gradient of each op that has a kernel is within 1e-4 of eager's in relative L2, at several sizes."""

import pytest
import torch
import torch.nn.functional as F
from gradients import check_gradient_norms, check_gradients, differentiated, relative_error
from torch import nn
from torchvision import ops
from torchvision.models.detection import roi_heads

import boxwright
from support import random_boxes

IMAGES = [(2, 13, 17), (1, 40, 33), (0, 9, 9), (3, 7, 7)]  # The batch, height and width.
LAYERS = {
    "3x3": lambda: nn.Conv2d(8, 20, 3, padding=1),
    "1x1": lambda: nn.Conv2d(8, 70, 1),
    "strided 1x1": lambda: nn.Conv2d(8, 16, 1, 2, bias=False),
    "strided": lambda: nn.Conv2d(8, 16, 3, 2, 1),
    "stem": lambda: nn.Conv2d(8, 16, 7, 2, 3),
    "dilated": lambda: nn.Conv2d(8, 16, 3, 1, 2, 2),
    "uneven": lambda: nn.Conv2d(8, 5, (2, 3), (3, 1), (3, 0), (1, 2)),
    "same": lambda: nn.Conv2d(8, 5, 4, padding="same"),
    "grouped": lambda: nn.Conv2d(8, 12, 3, 2, 1, groups=2),
    "depthwise": lambda: nn.Conv2d(8, 8, 5, 1, 2, groups=8),
    "depthwise, strided and doubled": lambda: nn.Conv2d(8, 16, 3, 2, 1, groups=8),
    "transposed": lambda: nn.ConvTranspose2d(8, 20, 2, 2),
    "transposed and grouped": lambda: nn.ConvTranspose2d(8, 6, 3, 2, 1, 1, 2, dilation=2),
    "1-d": lambda: nn.Sequential(nn.Flatten(2), nn.Conv1d(8, 9, 5, 2, 1), nn.ConvTranspose1d(9, 4, 3, 3)),
    "3-d": lambda: nn.Sequential(nn.Unflatten(1, (2, 4)), nn.Conv3d(2, 6, 3, 1, 1), nn.ConvTranspose3d(6, 3, 2, 2)),
    "linear": lambda: nn.Sequential(nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(72, 50), nn.GELU()),
    "group norm": lambda: nn.Sequential(nn.GroupNorm(2, 8), nn.SiLU()),
    "layer norm": lambda: nn.Sequential(ops.Permute([0, 2, 3, 1]), nn.LayerNorm(8)),
    "folded norm": lambda: nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8).eval(), nn.Hardswish()),
    "squeeze and excitation": lambda: ops.SqueezeExcitation(8, 4),
    "max pool": lambda: nn.MaxPool2d(3, 2, 1),
    "dilated max pool": lambda: nn.MaxPool2d(2, 3, 1, 2, ceil_mode=True),
    "average": lambda: nn.AvgPool2d(2),
    "padded average": lambda: nn.AvgPool2d((3, 4), 2, (1, 2), ceil_mode=True),
    "average without its padding": lambda: nn.AvgPool2d(3, (1, 4), 1, True, count_include_pad=False),
    "average with a divisor": lambda: nn.AvgPool2d(3, 2, divisor_override=-2),
    "adaptive average": lambda: nn.AdaptiveAvgPool2d((5, 20)),
    "nearest": lambda: nn.Upsample(scale_factor=2),
    "nearest to a size": lambda: nn.Upsample((11, 29)),
    "bilinear": lambda: nn.Upsample(scale_factor=(2.3, 0.6), mode="bilinear"),
    "bilinear to a size": lambda: nn.Upsample((13, 200), mode="bilinear"),
    "bilinear by corners": lambda: nn.Upsample((1, 30), mode="bilinear", align_corners=True),
    "softmax": lambda: nn.Softmax(1),
}


def with_random_norms(model):
    for module in model.modules():
        if isinstance(module, (nn.GroupNorm, nn.LayerNorm, nn.BatchNorm2d)):
            nn.init.uniform_(module.weight, 0.5, 2)
            nn.init.normal_(module.bias)
    return model


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    check_gradient_norms(with_random_norms(LAYERS[name]()), *((torch.randn(n, 8, h, w),) for n, h, w in IMAGES))


@pytest.mark.parametrize("stride", [1, 2])
def test_convolutions_that_are_large_enough_for_winograd(stride):
    shapes = [(1, 96, 50, 76), (30, 96, 14, 14)]
    check_gradient_norms(nn.Conv2d(96, 128, 3, stride, 1), *((torch.randn(shape),) for shape in shapes))


@pytest.mark.parametrize("norm", [nn.BatchNorm2d, nn.InstanceNorm2d])
def test_norms_with_the_statistics_of_their_input(norm):
    shapes = [(2, 8, 30, 41), (1, 8, 2, 3)]
    check_gradient_norms(with_random_norms(norm(8, affine=True)), *((torch.randn(shape) + 3,) for shape in shapes))


def test_products_of_batches():
    sizes = [(3, 20, 70, 9), (1, 1, 1, 1), (2, 5, 0, 4)]
    check_gradient_norms(torch.bmm, *((torch.randn(b, m, k), torch.randn(b, k, n)) for b, m, k, n in sizes))


ATTENTIONS = {
    "plain": lambda q, k, v, bias: F.scaled_dot_product_attention(q[:, :2], k, v),
    "causal": lambda q, k, v, bias: F.scaled_dot_product_attention(q[:, :2], k, v, is_causal=True, scale=0.2),
    "grouped": lambda q, k, v, bias: F.scaled_dot_product_attention(q, k, v, bias, enable_gqa=True),
    "shared bias": lambda q, k, v, bias: F.scaled_dot_product_attention(q[:, :2], k, v, bias[0, 0, :1]),
    "blind queries": lambda q, k, v, bias: F.scaled_dot_product_attention(q[:, :2], k, v, (bias[:, :2] > 0).tril(-1)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention(name, dtype):
    def operands(n, queries, keys):
        shapes = [(n, 6, queries, 16), (n, 2, keys, 16), (n, 2, keys, 8), (n, 6, queries, keys)]
        return [torch.randn(shape, dtype=dtype) for shape in shapes]

    check_gradient_norms(ATTENTIONS[name], operands(2, 9, 13), operands(1, 70, 31))


def test_grid_sampling():
    sizes = [(2, 19, 9, 12), (1, 1, 1, 1), (0, 3, 4, 4)]
    check_gradient_norms(
        lambda x, grid: F.grid_sample(x, grid, align_corners=False),
        *((torch.randn(size), torch.randn(size[0], 7, 11, 2)) for size in sizes),
    )


@pytest.mark.parametrize("spread", [0, 2])
@pytest.mark.parametrize("masked", [False, True])
def test_deformable_convolution(masked, spread):
    """Offsets start at zero in training, which puts every sample on a pixel."""

    def convolve(x, offset, weight, bias, mask):
        return ops.deform_conv2d(x, offset, weight, bias, padding=1, mask=mask if masked else None)

    def operands(n, h, w):
        offset, mask = torch.randn(n, 36, h, w) * spread, torch.rand(n, 18, h, w)
        return torch.randn(n, 8, h, w), offset, torch.randn(6, 4, 3, 3), torch.randn(6), mask

    check_gradient_norms(convolve, operands(2, 7, 9), operands(1, 12, 4))


def test_pasted_masks():
    def paste(masks, boxes, image):
        return roi_heads.paste_masks_in_image(masks, boxes.detach(), image.shape)

    def operands(count, size):
        boxes = random_boxes(count, min(size)) - 3
        boxes[0] = torch.tensor([2.0, 2, 2.5, 40])
        return torch.rand(count, 1, 14, 14), boxes.clamp(min=torch.tensor([-9.0, -9, 1, 1])), torch.zeros(size).bool()

    check_gradient_norms(paste, operands(6, (50, 70)), operands(1, (200, 150)))


def test_what_reaches_pasted_masks_outside_their_boxes_is_ignored():
    boxes = torch.tensor([[5.0, 6, 25, 20]])
    check_gradients(
        lambda masks: roi_heads.paste_masks_in_image(masks, boxes, (30, 40), padding=0).sqrt(),
        (torch.rand(1, 1, 7, 7) + 0.1,),
    )


def test_the_scores_of_keypoints():
    check_gradient_norms(
        lambda maps, boxes: roi_heads.heatmaps_to_keypoints(maps, boxes.detach())[1],
        *((torch.randn(count, 5, 12, 9), random_boxes(count, 60)) for count in (4, 1)),
    )


def small_network():
    return nn.Sequential(
        *(nn.Conv2d(3, 32, 3, padding=1), nn.GroupNorm(4, 32), nn.SiLU(), nn.AvgPool2d(2)),
        *(nn.Conv2d(32, 32, 3), nn.Tanh(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(128, 10), nn.LogSoftmax(1)),
    )


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_types_are_about_as_close_to_float32_as_in_eager(dtype, autocast):
    model, x = small_network().to(dtype).float(), torch.randn(4, 3, 16, 16).to(dtype).float().requires_grad_()
    exact = differentiated(model, list(model.parameters()))(x)["gradients"]
    if not autocast:
        model, x = model.to(dtype), x.to(dtype)

    def gradients(network):
        forward = torch.autocast("cpu", dtype, enabled=autocast)(lambda x: network(x))
        return differentiated(forward, list(model.parameters()))(x)["gradients"]

    fast = boxwright.compile(model, strict=True)
    for found, expected, truth in zip(gradients(fast), gradients(model), exact, strict=True):
        assert found.dtype == expected.dtype
        assert relative_error(found.float(), truth) <= 2 * relative_error(expected.float(), truth)
