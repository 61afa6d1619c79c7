"""Where eager's answer depends on how a tensor lies in memory, so does ours. Other programs serve every layout."""

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

import boxwright
from support import assert_same, check, compilations

BOXES = torch.tensor([[0.0, 0, 0, 4, 4], [0, 1, 1, 3, 5]])
WEIGHT, MATRIX = torch.randn(4, 4, 3, 3) / 6, torch.randn(6, 6) / 2


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last if x.dim() == 4 else torch.channels_last_3d)


def check_seeded(fast, function, x):
    def seeded(run):
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(1)
            return run(x), torch.get_rng_state()

    assert_same(seeded(fast), seeded(function))


BEFORE_A_DRAW = {
    "convolution": lambda x: F.conv2d(x, WEIGHT).relu_(),
    "batch norm": lambda x: F.batch_norm(x, None, None, training=True),
    "group norm": lambda x: F.group_norm(x, 2),
    "pooling and padding": lambda x: F.pad(F.max_pool2d(x, 2), (1, 1, 1, 1)),
    "a pool to one pixel, stretched": lambda x: F.interpolate(F.adaptive_avg_pool2d(x, 1).relu(), size=(3, 3)),
    "a flattened pool": lambda x: F.adaptive_avg_pool2d(x, 2).flatten(1),
    "joined": lambda x: torch.cat([x, x * 2], 1),
    "joined with a contiguous one": lambda x: torch.cat([x, x.contiguous()], 1),
    "mixed operands": lambda x: x[:, :1].contiguous() + x,
    "tokens": lambda x: x.flatten(2).transpose(1, 2) + 1,
    "tokens, joined": lambda x: torch.cat([x.flatten(2).mT] * 2, 1),
    "told to be contiguous": lambda x: x.mT.to(memory_format=torch.contiguous_format),
    "reshaped": lambda x: x.reshape(-1, 5, 6) * 2,
    "unsqueezed in place": lambda x: (x[0] * 2).unsqueeze_(0).sin(),
    "out=": lambda x: torch.add(x, 1, out=torch.empty_like(x)).sin(),
    "einsum": lambda x: torch.einsum("nchw,wv->vnch", x, MATRIX),
    "indexed": lambda x: x[:, torch.tensor([2, 0, 1])],
    "indexed by a mask": lambda x: x[x[:, 0, 0, 0] > -9] * 2,
    "divided integers": lambda x: (x.long() // (x.long() * 0 + 2)).float(),
    "an earlier draw": lambda x: F.dropout(x) + 1,
    "attention": lambda x: F.scaled_dot_product_attention(*[x.transpose(1, 2)] * 3),
    "linear": lambda x: F.linear(x, MATRIX),
    "matmul": lambda x: MATRIX[:5, :5] @ x,
    "softmax": lambda x: x.softmax(1) + x.log_softmax(-1),
    "layer norm": lambda x: F.layer_norm(x, [6]),
    "torchvision's roi_align": lambda x: torchvision.ops.roi_align(x, BOXES, 2),
    "our roi_align": lambda x: boxwright.ops.roi_align(x, BOXES, 2),
}


@pytest.mark.parametrize("name", BEFORE_A_DRAW)
def test_a_draw_follows_the_layout_that_an_op_gives(name):
    def function(x):
        return torch.rand_like(BEFORE_A_DRAW[name](x))

    fast = boxwright.compile(function, strict=True)
    x, photo = torch.randn(2, 4, 5, 6), torch.randn(5, 6, 4).permute(2, 0, 1)[None]
    for each in (channels_last(x[:1]), channels_last(x), x, photo):
        check_seeded(fast, function, each)


@pytest.mark.parametrize("kernel", [1, 3])
def test_a_draw_follows_the_memory_format_of_a_weight(kernel):
    model, x = nn.Sequential(nn.Conv2d(4, 4, kernel), nn.ReLU(), nn.Dropout()), torch.randn(2, 4, 5, 6)
    fast = boxwright.compile(model, strict=True)
    for memory_format in (torch.contiguous_format, torch.channels_last, torch.contiguous_format):
        check_seeded(fast, model.to(memory_format=memory_format), x)


def test_a_channels_last_1x1_kernel_does_not_give_a_contiguous_result():
    conv = nn.Conv2d(4, 4, 1).to(memory_format=torch.channels_last)

    def function(x):
        return F.dropout(conv(x.contiguous()).contiguous())

    check_seeded(boxwright.compile(function, strict=True), function, torch.randn(2, 4, 5, 6))


def test_a_draw_whose_order_is_not_known_is_refused():
    grey = torch.randn(2, 5, 6, 1).permute(0, 3, 1, 2)
    weight = WEIGHT[:, :1].clone()
    fast = boxwright.compile(lambda x: F.dropout(F.conv2d(x.contiguous(), weight).contiguous()), strict=True)
    with pytest.raises(boxwright.UnsupportedError, match="axis of size 1"):
        fast(grey)


def test_one_program_draws_for_channels_last_images_of_any_size():
    model = nn.Sequential(nn.Conv2d(4, 4, 3), nn.Dropout())
    fast = boxwright.compile(model, strict=True)
    for shape in ((2, 4, 5, 6), (3, 4, 9, 4)):
        check_seeded(fast, model, channels_last(torch.randn(shape)))
    assert compilations(fast) == 1


def test_a_long_chain_of_ops_before_a_draw():
    def function(x):
        for _ in range(1100):
            x = x.detach()
        return F.dropout(x)

    check_seeded(boxwright.compile(function, strict=True), function, channels_last(torch.randn(2, 4, 5, 6)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.dropout(F.conv2d(x, WEIGHT), training=False),
        lambda x: F.dropout2d(x),
        lambda x: F.dropout(F.linear(x, MATRIX).transpose(0, 1)),
        lambda x: F.dropout(F.adaptive_avg_pool2d(x, 2).flatten(1)),
        lambda x: F.dropout(x.contiguous()),
        lambda x: F.interpolate(x, scale_factor=1.25),
    ],
)
def test_a_program_that_does_not_depend_on_layout_serves_all(function):
    fast, x = boxwright.compile(function, strict=True), torch.randn(2, 4, 5, 6)
    for each in (x, channels_last(x), channels_last(x[:1])):
        check_seeded(fast, function, each)
    assert compilations(fast) == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.uint8])
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("sides", [(5, 140), (3, 5, 30)])
def test_nearest_resizing_picks_eagers_pixels(sides, mode, dtype):
    def function(x):
        return [F.interpolate(x, scale_factor=factor, mode=mode) for factor in (1.003, 1.7, 2.05)]

    fast, x = boxwright.compile(function, strict=True), (torch.rand(1, 4, *sides) * 255).to(dtype)
    for each in (x, channels_last(x), channels_last(x[:, :3]), channels_last(x)[..., 1:], x):
        assert_same(fast(each), function(each), 0)


def test_nearest_resizing_of_a_convolutions_result():
    x = torch.randn(1, 4, 7, 140)
    calls = [(x,), (channels_last(x),)]
    check(lambda x: F.interpolate(F.conv2d(x, WEIGHT), scale_factor=2.05), *calls, graphs=2)


def test_nearest_resizing_is_guarded_only_at_sizes_where_the_pixels_differ():
    images = [torch.rand(shape) for shape in ((1, 4, 30, 70), (1, 4, 5, 6), (1, 3, 5, 140))]
    check(
        lambda x: F.interpolate(x, scale_factor=2.05), *[(x,) for x in images], *[(channels_last(x),) for x in images]
    )


@pytest.mark.parametrize("laid_out", [torch.clone, channels_last])
def test_the_gradient_of_nearest_resizing_goes_to_the_pixels_that_were_picked(laid_out):
    x = laid_out(torch.arange(4 * 5 * 140.0).view(1, 4, 5, 140)).requires_grad_()
    picked = F.interpolate(x.detach(), scale_factor=2.05).flatten().long()
    boxwright.compile(lambda x: F.interpolate(x, scale_factor=2.05).sum(), strict=True)(x).backward()
    assert_same(x.grad.flatten(), picked.bincount(minlength=x.numel()).float())


def test_bilinear_resizing_is_the_same_in_either_format():
    x = torch.rand(1, 4, 5, 140)
    calls = [(x,), (channels_last(x),)]
    check(lambda x: [F.interpolate(x, scale_factor=each, mode="bilinear") for each in (1.003, 2.05)], *calls)
