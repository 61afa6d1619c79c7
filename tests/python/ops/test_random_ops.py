"""From one seed, a compiled function draws eager's numbers, and leaves the generator where eager does."""

import pytest
import torch
import torch.nn.functional as F
from gradients import differentiated

import boxwright
from support import assert_same, compilations

aten = torch.ops.aten
SHAPES = [(2, 3, 4, 5), (3, 2, 1, 2), (1, 1, 1, 1), (0, 3, 2, 2), (2, 3, 0, 4), (4, 5, 9, 11)]

FACTORIES = {
    "rand": lambda x: (torch.rand(x.shape), torch.rand(3, dtype=x.dtype), torch.rand(())),
    "randn": lambda x: (torch.randn(x.shape), torch.randn(x.shape[1], dtype=x.dtype)),
    "randint": lambda x: (torch.randint(7, x.shape), torch.randint(-3, x.shape[0] + 1, (5,), dtype=torch.int8)),
    "large integers": lambda x: torch.randint(-(2**62) - 1, 2**62 + 1, x.shape),
    "randperm": lambda x: (torch.randperm(x.shape[0]), torch.randperm(x.numel(), dtype=torch.int32)),
    "a count that depends on data": lambda x: x[x > 0.5][torch.randperm(x[x > 0.5].numel())[:3]],
    "normal of numbers": lambda x: torch.normal(2.0, 0.5, x.shape),
    "out=": lambda x: torch.rand(x.shape, out=torch.empty(x.shape)),
    "unused draws": lambda x: (torch.rand(3), torch.rand(3) + x.sum(), torch.randn(2))[1],
    "used in another order": lambda x: (torch.rand(2), torch.randn(4), torch.rand(2))[::-1],
    "stochastic depth": lambda x: x * torch.empty(x.shape[0], 1, 1, 1, dtype=x.dtype).bernoulli_(0.7),
}
NORMAL_FILLS = {
    "randn_like": torch.randn_like,
    "normal_": lambda x: x.clone().normal_(1, 3),
}
ON_TENSORS = {
    "rand_like": lambda x: (torch.rand_like(x), torch.rand_like(x, memory_format=torch.contiguous_format)),
    "randint_like": lambda x: (torch.randint_like(x, 9), torch.randint_like(x, -4, 4, dtype=torch.int32)),
    "uniform_": lambda x: x.clone().uniform_(-2, 5),
    "exponential_": lambda x: x.clone().exponential_(2),
    "bernoulli_": lambda x: (x.clone().bernoulli_(0.3), (x > 0).bernoulli_()),
    "bernoulli_ of a tensor": lambda x: x.clone().bernoulli_(x[..., 0, None]),
    "bernoulli": lambda x: (torch.bernoulli(x), torch.bernoulli(x.detach(), 0.2)),
    "normal": lambda x: (torch.normal(x, 2.0), torch.normal(1.0, x), torch.normal(x[..., 0, None], x)),
    "dropout": lambda x: (F.dropout(x, 0.25), F.dropout(x, 0), F.dropout(x, 1)),
    "dropout in place": lambda x: F.dropout(x * 1, inplace=True),
    "channel dropout": lambda x: (F.dropout2d(x), F.dropout2d(x * 1, 0.75, inplace=True), F.dropout3d(x)),
    "alpha dropout": lambda x: (F.alpha_dropout(x, 0.3, True), F.feature_alpha_dropout(x, 0.3, True)),
    "native_dropout": lambda x: [torch.native_dropout(x, p, True)[0] for p in (0.5, 0, 1)],
}
EVERY = FACTORIES | NORMAL_FILLS | ON_TENSORS

LAYOUTS = {
    "transposed": lambda x: x.transpose(0, 2),
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "computed from a permuted one": lambda x: x[0, 0, 0, :1] * x.permute(3, 0, 2, 1).sigmoid(),
    "sliced and split": lambda x: x.permute(1, 3, 2, 0)[1:, 0].unflatten(1, (2, -1)),
}


def seeded(function, *args):
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(1)
        return function(*args), function(*args), torch.get_rng_state()


def check_draws(function, inputs, tolerance=1e-6):
    fast = boxwright.compile(function, strict=True)
    for x in inputs:
        assert_same(seeded(fast, x), seeded(function, x), tolerance)
    return fast


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.float64, 1e-12), (torch.half, 2e-3)])
@pytest.mark.parametrize("name", EVERY)
def test_one_program_draws_eagers_numbers(name, dtype, tolerance):
    assert compilations(check_draws(EVERY[name], [torch.rand(s, dtype=dtype) for s in SHAPES], tolerance)) == 1


@pytest.mark.parametrize("name", EVERY)
def test_backward_uses_the_numbers_that_forward_drew(name):
    function, x = EVERY[name], torch.rand(SHAPES[0], requires_grad=True)
    fast = boxwright.compile(function, strict=True)
    assert_same(seeded(differentiated(fast), x), seeded(differentiated(function), x))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_numbers_follow_the_order_of_memory(layout):
    def function(x):
        return {name: draw(LAYOUTS[layout](x)) for name, draw in (ON_TENSORS | NORMAL_FILLS).items()}

    check_draws(function, [torch.rand(2, 3, 4, 5)])


@pytest.mark.parametrize("method", ["uniform_", "exponential_", "bernoulli_", "normal_"])
def test_filling_a_view(method):
    def fill(x):
        x = x.clone()
        getattr(x[:, 1:, ::2], method)()
        getattr(x[0].mT, method)()
        return x

    check_draws(fill, [torch.rand(2, 3, 8, 5)])


@pytest.mark.parametrize("name", ON_TENSORS | NORMAL_FILLS)
def test_an_argument_is_filled_in_the_order_of_its_memory(name):
    x = torch.rand(2, 3, 4, 5)
    photo = torch.rand(4, 5, 3).permute(2, 0, 1)[None]
    others = [x.contiguous(memory_format=torch.channels_last), photo, x.mT, x[..., ::2], x[:1].expand(2, -1, -1, -1)]
    check_draws(EVERY[name], [x, *others, x])


def test_dropout_in_a_transformer_layer():
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, dropout=0.3, batch_first=True)
    check_draws(layer, [torch.randn(3, 7, 16)], tolerance=2e-5)


@pytest.mark.skipif("Tensor" not in aten.randint_like.overloads(), reason="an overload of newer versions")
def test_a_bound_that_is_a_tensor():
    check_draws(lambda x: torch.randint_like(x, x.sum().long() + 1), [torch.rand(9), torch.rand(40)])


GENERATOR = torch.Generator()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x + torch.rand(x.shape, generator=GENERATOR), "default generator"),
        (lambda x: x.clone().normal_(generator=GENERATOR), "default generator"),
    ],
)
def test_what_would_differ_is_refused(function, message):
    with pytest.raises(boxwright.UnsupportedError, match=message):
        boxwright.compile(function, strict=True)(torch.rand(6, 8))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.clone().uniform_(2, 1),
        lambda x: x.clone().normal_(0, -1),
        lambda x: x.clone().exponential_(0),
        lambda x: torch.normal(x, -x),
        lambda x: torch.bernoulli(x + 1),
        lambda x: torch.bernoulli(x, 2.0),
        lambda x: torch.randint_like(x, 3, 3),
        lambda x: torch.randint(300, x.shape, dtype=torch.uint8),
        lambda x: torch.rand_like(x.long()),
    ],
)
def test_bad_arguments_are_errors_that_draw_nothing(function):
    x, state = torch.rand(4) + 0.1, torch.get_rng_state()
    for attempt in (function, boxwright.compile(function, strict=True)):
        torch.set_rng_state(state)
        with pytest.raises(RuntimeError) as caught:
            attempt(x)
        assert not isinstance(caught.value, (boxwright.InternalError, boxwright.UnsupportedError))
    assert torch.equal(torch.get_rng_state(), state)
