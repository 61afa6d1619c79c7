import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import boxwright
from support import assert_same, check, steps_of, through_dynamo

attend = F.scaled_dot_product_attention

# Images, queries and keys.
COUNTS = [(2, 7, 11), (1, 1, 1), (3, 130, 70), (0, 3, 3), (1, 0, 4), (2, 5, 0)]


def operands(images, queries, keys, key_heads=4, dtype=torch.float32):
    shapes = (4, queries, 8), (key_heads, keys, 8), (key_heads, keys, 5)
    return tuple(torch.randn(images, *shape, dtype=dtype) for shape in shapes)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("options", [{}, {"scale": 0.9}, {"is_causal": True}], ids=str)
def test_one_program_serves_every_length(options, dtype):
    check(lambda *all_three: attend(*all_three, **options), *(operands(*counts, dtype=dtype) for counts in COUNTS))


def test_the_scores_are_never_stored():
    fast = check(attend, operands(2, 7, 11))
    assert [step for step in steps_of(fast) if step != "loop"] == ["attention"]


@pytest.mark.parametrize("boolean", [True, False])
@pytest.mark.parametrize("axes", ["qk", "b11k", "b1qk", "hqk", "bhqk", "q1"])
def test_masks(axes, boolean):
    def arguments(images, queries, keys):
        sizes = {"b": images, "h": 4, "q": queries, "k": keys, "1": 1}
        mask = torch.randn([sizes[axis] for axis in axes])
        mask[(0,) * (len(axes) - 1)] = -1  # A query that sees no key.
        return *operands(images, queries, keys), mask > 0 if boolean else mask.masked_fill(mask < 0, -math.inf)

    check(attend, arguments(2, 7, 11), arguments(3, 20, 37))


def test_grouped_heads():
    check(lambda *all_three: attend(*all_three, enable_gqa=True), operands(2, 7, 11, 2), operands(1, 3, 40, 1))


@pytest.mark.parametrize("leading", [[(), (), ()], [(3,), (3,), (3,)], [(2, 3, 4), (3, 1), (1, 1, 4)]], ids=str)
def test_other_ranks_and_broadcasting(leading):
    check(attend, tuple(torch.randn(*sizes, 6, 8) for sizes in leading))


def test_a_nan_reaches_what_it_does_in_eager():
    query, key, value = operands(2, 7, 11)
    query[0, 0, 3, 0] = key[0, 1, 2, 0] = value[1, 2, 4, 1] = math.nan
    expected = (query @ key.mT / math.sqrt(8)).softmax(-1) @ value
    assert_same(boxwright.compile(attend, strict=True)(query, key, value), expected)


def test_operands_that_do_not_fit_are_named():
    fast = check(attend, operands(2, 7, 11))
    query, key, value = operands(2, 7, 11)
    with pytest.raises(boxwright.InputError, match="expected 8 features in each key, got 6"):
        fast(query, key[..., :6], value)


def test_dropout_draws_what_eager_draws():
    fast, args, results = boxwright.compile(attend, strict=True), operands(2, 7, 11), []
    for function in (fast, attend):
        torch.manual_seed(1)
        results.append(function(*args, dropout_p=0.5))
    assert_same(*results)


def test_the_flash_op_also_gives_the_log_of_the_divisor():
    def flash(query, key, _value):
        return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(query, key, -key, is_causal=True)

    check(flash, operands(2, 7, 11), operands(1, 30, 4))


def padded_sequences(count, length):
    return torch.randn(count, length, 32), torch.arange(length) > torch.randint(length, (count, 1))


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("options", [{"need_weights": False}, {}, {"average_attn_weights": False}], ids=str)
def test_multi_head_attention(options, batch_first):
    layer = nn.MultiheadAttention(32, 4, batch_first=batch_first).eval()

    def run(x, padding):
        x = x if batch_first else x.transpose(0, 1)
        return layer(x, x, x, padding, **options), layer(x, x * 2, x + 1, **options)

    check(run, padded_sequences(2, 9), padded_sequences(3, 40), padded_sequences(1, 1))


def test_a_whole_transformer():
    model = nn.Transformer(32, 4, 1, 1, 48, batch_first=True).eval()
    calls = [(torch.randn(n, a, 32), torch.randn(n, b, 32)) for n, a, b in ((2, 9, 5), (1, 30, 1))]
    check(model, *calls, tolerance=1e-4)


@pytest.mark.parametrize("options", [(False, False), (True, False), (True, True)], ids=str)
def test_the_fused_attention_layer(options):
    layer = nn.MultiheadAttention(32, 4)
    weights = layer.in_proj_weight, torch.randn(96), layer.out_proj.weight, torch.randn(32)

    def run(x, padding):
        return torch._native_multi_head_attention(x, x, x, 32, 4, *weights, padding, *options, 1)

    check(run, padded_sequences(2, 9), padded_sequences(3, 40))


@pytest.mark.parametrize(("activation", "norm_first"), [("relu", False), ("gelu", True)])
@torch.no_grad()
def test_the_fused_encoder_layer_that_dynamo_records(activation, norm_first):
    torch.compiler.reset()
    layer = nn.TransformerEncoderLayer(32, 4, 48, activation=activation, norm_first=norm_first, batch_first=True).eval()
    for parameter in layer.parameters():
        parameter.normal_(std=0.3)
    fast = through_dynamo(layer)
    x, padding = padded_sequences(2, 9)
    for masks in ({"src_key_padding_mask": padding}, {"src_mask": torch.ones(9, 9, dtype=torch.bool).triu(1)}):
        assert_same(fast(x, **masks), layer(x, **masks), 1e-4)
