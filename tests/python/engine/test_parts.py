"""A model that cannot be captured whole: its largest submodules that can be are compiled."""

import threading
import warnings

import pytest
import torch
from torch import nn

import boxwright
from agreement import assert_agree
from support import assert_same, compilations, ops_run_by_pytorch, small_detector, small_network
from tools.workload import photo, unfitted


class Spectral(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Conv2d(48, 4, 1)

    def forward(self, x):
        return torch.fft.fft2(self.mix(x)).abs() / 100


def nested():
    return nn.Sequential(small_network(), nn.Sequential(nn.ReLU(), Spectral()), nn.Conv2d(4, 2, 1)).eval()


def calls_with_warnings(fast, model, calls):
    with torch.no_grad(), pytest.warns(boxwright.FallbackWarning) as caught:  # noqa: PT031
        for args in calls:
            assert_same(fast(*args), model(*args))
    return [str(warning.message) for warning in caught]


def images(*widths):
    return [(torch.rand(1, 3, 8, width),) for width in widths]


@torch.no_grad()
def test_the_largest_submodules_are_compiled_once_and_the_op_is_reported_once():
    model = nested()
    fast = boxwright.compile(model)
    (report,) = calls_with_warnings(fast, model, images(9, 10, 17))
    assert f"at 1.1 (test_parts.py:{Spectral.forward.__code__.co_firstlineno + 1})" in report
    assert "complex64" in report
    assert "To compile it" in report
    assert compilations(fast) == 4  # The network as one, the ReLU, and two convolutions.
    assert len(boxwright.stats(fast).fallbacks) == 1
    with ops_run_by_pytorch() as ops:
        fast(*images(12)[0])
    assert "fft_fft2" in ops
    assert not ops & {"conv2d", "batch_norm", "relu"}


def test_strict_refuses_it():
    with pytest.raises(boxwright.UnsupportedError, match="complex64"):
        boxwright.compile(nested(), strict=True)(*images(9)[0])


def test_two_obstacles_get_a_report_each():
    class Gamma(nn.Module):
        def forward(self, x):
            return torch.lgamma(x.abs() + 1)

    model = nn.Sequential(nested(), Gamma(), Gamma())
    reports = calls_with_warnings(boxwright.compile(model), model, images(9, 10))
    assert [("complex64" in report, "lgamma" in report) for report in reports] == [(True, False), (False, True)]


def test_the_modules_of_a_function_are_compiled():
    network = small_network()

    def through_numpy(x):
        return network(torch.from_numpy(x.numpy() * 2))

    fast = boxwright.compile(through_numpy)
    calls_with_warnings(fast, through_numpy, images(9, 10))
    assert compilations(fast) == 1


def test_new_weights_and_new_modules_take_effect():
    model = nested()
    fast = boxwright.compile(model)
    calls_with_warnings(fast, model, images(9))
    model.load_state_dict(nested().state_dict())
    model[2] = nn.Conv2d(4, 3, 1)
    (x,) = images(9)[0]
    with torch.no_grad():
        assert_same(fast(x), model(x))


def test_the_code_around_a_part_may_rely_on_its_views_and_its_writes():
    class Around(nn.Module):
        def __init__(self):
            super().__init__()
            self.flatten, self.relu = nn.Flatten(), nn.ReLU(inplace=True)

        def forward(self, x):
            y = torch.lgamma(x)
            self.flatten(y).sub_(1)
            self.relu(y)
            return y

    calls_with_warnings(boxwright.compile(Around()), Around(), images(9, 10))


def test_a_number_that_varies_stops_compiling_a_part():
    class Head(nn.Module):
        def forward(self, x, rows, gain):
            return x[:, :, :rows] * gain

    class Around(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = Head()

        def forward(self, x):
            return self.head(x, x.numpy().shape[3] - 8, float(x.numpy().max()))

    fast = boxwright.compile(Around())
    calls_with_warnings(fast, Around(), images(*range(9, 16)))
    assert compilations(fast) == 2


def test_a_part_that_looks_a_number_up_is_compiled_for_each_value():
    class Lookup(nn.Module):
        def forward(self, x, key):
            return x * {1: 2.0, 2: 5.0}[key]

    lookup = Lookup()

    def around(x, key):
        return lookup(torch.lgamma(x), key)

    fast = boxwright.compile(around)
    (report,) = calls_with_warnings(fast, around, [(torch.rand(3), key) for key in (1, 2, 1, 2)])
    assert "lgamma" in report
    assert compilations(fast) == 2


def test_a_model_that_keeps_compiling_is_split():
    class Columns(nn.Module):
        def __init__(self):
            super().__init__()
            self.network = small_network()

        def forward(self, x):
            y = self.network(x)
            return sum(y[..., column] for column in range(y.shape[3]))

    model = Columns()
    fast = boxwright.compile(model)
    (report,) = calls_with_warnings(fast, model, images(*range(4, 20)))
    assert "keeps compiling" in report
    assert f"test_parts.py:{Columns.forward.__code__.co_firstlineno + 2}" in report
    assert compilations(fast) == 9


def test_gradients_pass_through_the_parts():
    model, (x,) = nested(), images(9)[0]
    weights = list(model.parameters())
    with pytest.warns(boxwright.FallbackWarning):
        found = torch.autograd.grad(boxwright.compile(model)(x).square().sum(), weights)
    assert_same(found, torch.autograd.grad(model(x).square().sum(), weights), 1e-4)


def test_an_error_between_the_parts_leaves_pytorch_as_it_was():
    class Refusing(Spectral):
        def forward(self, x):
            super().forward(x)
            raise KeyError("refused")

    call = nn.Module._call_impl
    with pytest.raises(KeyError, match="refused"):
        boxwright.compile(Refusing())(torch.rand(1, 48, 4, 4))
    assert nn.Module._call_impl is call


@torch.no_grad()
def test_another_thread_calls_the_same_modules_in_eager():
    class Waiting(nn.Module):
        def __init__(self):
            super().__init__()
            self.unused = small_network()

        def forward(self, x):
            thread = threading.Thread(target=self.unused, args=(torch.from_numpy(x.numpy()),))
            thread.start()
            thread.join()
            return x

    fast = boxwright.compile(Waiting())
    with pytest.warns(boxwright.FallbackWarning):
        fast(*images(9)[0])
    assert compilations(fast) == 0


@pytest.mark.parametrize("compiler", [boxwright.compile, lambda model: torch.compile(model, backend="boxwright")])
@torch.no_grad()
def test_a_detector_with_an_unknown_op_in_its_head(compiler):
    class Detour(nn.Module):
        def forward(self, x):
            return torch.fft.ifft(torch.fft.fft(x)).real

    original = small_detector("fasterrcnn_resnet50_fpn")
    model = unfitted("fasterrcnn_resnet50_fpn")
    for name, module in original.named_children():
        if name != "roi_heads":
            setattr(model, name, module)
    model.roi_heads.load_state_dict(original.roi_heads.state_dict())
    model.roi_heads.box_head = nn.Sequential(model.roi_heads.box_head, Detour()).eval()
    fast = compiler(model)
    with pytest.warns(boxwright.FallbackWarning, match=r"at roi_heads.box_head.1 \(test_parts.py") as caught:
        assert_agree(model, fast, [photo()])
    with warnings.catch_warnings():
        warnings.simplefilter("error", boxwright.FallbackWarning)
        assert_agree(model, fast, [photo("chelsea.png")], [photo("astronaut.png")], finds_something=False)
        with ops_run_by_pytorch() as ops:
            fast([photo("rocket.jpg")])
    assert len(caught) == 1
    assert not ops & {"conv2d", "linear", "PythonDispatchMode", "upsample_bilinear2d", "torchvision::roi_align"}
