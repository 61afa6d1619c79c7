"""A convolution's error follows the inputs in an output's own window, whichever algorithm computes it."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import boxwright

# The layer's channels, kernel and stride, and a batch for which Winograd's is the cheapest algorithm.
LAYERS = {
    "image": ((64, 64, 3, 1), (1, 40, 46)),
    "rois": ((64, 64, 3, 1), (9, 14, 14)),
    "strided": ((128, 256, 3, 2), (3, 47, 48)),
    "stem": ((3, 64, 7, 2), (1, 80, 90)),
}


def compiled_with_winograd(function, x):
    fast = boxwright.compile(function, strict=True)
    with torch.no_grad():
        assert any(kernel.detail.startswith("winograd") for kernel in boxwright.profile(fast, x).kernels)
    return fast


def layer_and_input(name):
    (inputs, outputs, kernel, stride), (n, h, w) = LAYERS[name]
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2), torch.randn(n, inputs, h, w)


def assert_local(found, x, weight, stride=1):
    """`found` is the padded convolution, within docs/reference/numerics.md's bound: exactly, for zeros."""
    x, weight, geometry = x.double(), weight.detach().double(), (None, stride, weight.shape[2] // 2)
    scales = (weight.abs() / weight.abs().amax((1, 2, 3), keepdim=True)).amax((0, 2, 3), keepdim=True)
    filters = (weight / scales).nan_to_num().flatten(1).norm(dim=1)
    windows = F.conv2d((x * scales).square(), torch.ones_like(weight[:1]), *geometry).sqrt()
    assert ((found - F.conv2d(x, weight, *geometry)).abs() <= 5e-5 * filters[:, None, None] * windows).all()


def scenes(x):
    """Versions of `x` whose pixels differ greatly in size."""
    h, w = x.shape[2:]
    for decades in (2, 3, 4, 6, 9, 20, 38):
        outlier = x.clone()
        outlier[0, 1, h // 2, w // 2 + decades % 3] = 10.0**decades
        yield outlier
    yield x * torch.logspace(-25, 25, w)
    yield x * (torch.rand(len(x), 1, h, w) < 0.02)
    yield F.pad(255 * x[..., 5:-4, :].abs(), (0, 0, 5, 4))
    yield F.pad(x[..., :-5, :-6], (0, 6, 0, 5))


@torch.no_grad()
def test_zeros_beside_a_bright_patch():
    x, conv = torch.zeros(1, 256, 100, 152), nn.Conv2d(256, 256, 3, padding=1, bias=False)
    x[..., 30:41, 70:83] = torch.rand(1, 256, 11, 13)

    def function(x):
        return F.normalize(conv(x))

    torch.testing.assert_close(compiled_with_winograd(function, x)(x), function(x), rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_an_outlier_outside_the_receptive_field():
    x, conv = torch.randn(1, 256, 100, 152), nn.Conv2d(256, 256, 3, padding=1)
    x[0, 3, 51, 77] = 1e9
    far = (torch.arange(152) - 77).abs() > 1
    torch.testing.assert_close(compiled_with_winograd(conv, x)(x)[..., far], conv(x)[..., far], rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_sparse_and_widely_ranging_inputs(name):
    conv, x = layer_and_input(name)
    conv.bias = None
    fast = compiled_with_winograd(conv, x)
    for scene in scenes(x):
        assert_local(fast(scene), scene, conv.weight, conv.stride)


@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_a_black_border_gives_exactly_the_bias(name):
    conv, x = layer_and_input(name)
    fast = compiled_with_winograd(conv, x)
    for border in range(5, 10):
        x[..., :border, :] = 0
        found = fast(x)[..., : (border - conv.padding[0] - 1) // conv.stride[0] + 1, :]
        assert torch.equal(found, conv.bias[:, None, None].expand_as(found))


@pytest.mark.parametrize("factor", [0, 1e-12])
@pytest.mark.parametrize("name", ["image", "stem"])
@torch.no_grad()
def test_a_huge_channel_with_tiny_weights_hides_no_outlier(name, factor):
    conv, x = layer_and_input(name)
    conv.bias = None
    conv.weight[:, 0] *= factor
    x[:, 0] *= 1e12
    x[0, 1, 20, 21] = 1e9
    assert_local(compiled_with_winograd(conv, x)(x), x, conv.weight, conv.stride)


@pytest.mark.parametrize("name", ["image", "rois"])
def test_the_input_gradient(name):
    conv, x = layer_and_input(name)
    found = compiled_with_winograd(conv, x)(x.requires_grad_())
    for gradient in scenes(torch.randn(found.shape)):
        (of_input,) = torch.autograd.grad(found, x, gradient, retain_graph=True)
        assert_local(of_input, gradient, conv.weight.transpose(0, 1).flip(2, 3))


@pytest.mark.parametrize("name", ["image", "rois", "strided"])
def test_the_weight_gradient(name):
    conv, x = layer_and_input(name)
    fast = compiled_with_winograd(conv, x)
    gradient = torch.randn(conv(x).shape)

    def of_weight(x, gradient):
        return torch.nn.grad.conv2d_weight(x, conv.weight.shape, gradient, conv.stride, conv.padding)

    def check(x, gradient):
        (found,) = torch.autograd.grad(fast(x), conv.weight, gradient)
        x, gradient = x.double(), gradient.double()
        own_terms = of_weight(x.square(), gradient.square()).sqrt()
        assert ((found - of_weight(x, gradient)).abs() <= 1e-3 * own_terms).all()

    # Some taps never read the first row of the input, and some pair that of the gradient with padding.
    for outlier in (1e3, 1e9, 1e30):
        check(x.index_put(tuple(torch.tensor([0, 3, 0, 6])), torch.tensor(outlier)), gradient)
        check(x, gradient.index_put(tuple(torch.tensor([0, 3, 0, 6])), torch.tensor(outlier)))

    # No tap joins the two halves.
    left = gradient * (torch.arange(gradient.shape[3]) < 9)
    right = torch.arange(x.shape[3]) > 8 * conv.stride[1] + 1
    check(x * right, left)
    check(x * (1 + 1e9 * right), left)
