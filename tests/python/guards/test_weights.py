"""Every write to a weight is seen, at no cost while there is none, and watching does the weight no harm."""

import copy
import ctypes
import io
import pickle
import threading
import time

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.dlpack import from_dlpack, to_dlpack

import boxwright
from boxwright import _native
from support import assert_same, compilations, through_dynamo

SHAPE = 91, 256
AT = 40, 133


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def hashed(monkeypatch):
    """The size of each large span that is hashed."""
    sizes = []

    class Counting(_native.Spans):
        def __init__(self, spans):
            super().__init__(spans)
            self.large = [size for _, size in spans if size > 16384]

        def hashes(self):
            sizes.extend(self.large)
            return super().hashes()

    monkeypatch.setattr(_native, "Spans", Counting)
    return sizes


def new_layer():
    return nn.Linear(*SHAPE[::-1])


def warmed(model, compile=lambda model: boxwright.compile(model, strict=True)):
    fast, x = compile(model), torch.rand(3, SHAPE[1]) + 1
    for _ in range(3):
        fast(x)
    return fast, x


def assert_follows(fast, model, x, write):
    """Twice, since seeing the first write must not hide the second."""
    for value in (5.0, -7.0):
        before = fast(x)
        write(value)
        after = fast(x)
        assert_same(after, model(x), 1e-4)
        assert not torch.allclose(after, before, atol=1e-2)
        assert_same(fast(x), after, 0)


def with_one_changed(weight, value):
    changed = weight.detach().clone()
    changed[AT] = value
    return changed


def in_inference_mode(weight, value):
    with torch.inference_mode():
        weight.data[AT] = value


def by_a_fused_optimiser(weight, value):
    weight.grad = with_one_changed(torch.zeros(SHAPE), value)
    torch.optim.Adam([weight], abs(value), fused=True).step()


def before_a_lazy_clone(weight, value):
    weight.data[AT] = value
    torch._lazy_clone(weight)


def beside_a_lazy_clone(weight, value):
    clone, expected = torch._lazy_clone(weight), weight.clone()
    weight.data[AT] = value
    assert torch.equal(clone, expected)


def after_moving(move):
    def write(weight, value):
        move(weight)
        weight.data[AT] = value

    return write


def through_a_pointer(weight, value):
    ctypes.c_float.from_address(weight[AT].data_ptr()).value = value


WRITES = {
    ".data": lambda weight, value: weight.data.__setitem__(AT, value),
    "inference mode": in_inference_mode,
    "fused optimiser": by_a_fused_optimiser,
    "NumPy": lambda weight, value: weight.detach().numpy().__setitem__(AT, value),
    "DLPack": lambda weight, value: from_dlpack(to_dlpack(weight)).__setitem__(AT, value),
    "pointer": through_a_pointer,
    "storage": lambda weight, value: weight.untyped_storage().copy_(with_one_changed(weight, value).untyped_storage()),
    "new .data": lambda weight, value: setattr(weight, "data", with_one_changed(weight, value)),
    "set_": lambda weight, value: weight.set_(with_one_changed(weight, value)),
    "before a lazy clone": before_a_lazy_clone,
    "beside a lazy clone": beside_a_lazy_clone,
    "after share_memory_": after_moving(torch.Tensor.share_memory_),
    "after a resize": after_moving(lambda weight: weight.untyped_storage().resize_(1 << 22)),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_one_element(write):
    layer = new_layer()
    fast, x = warmed(layer)
    assert_follows(fast, layer, x, lambda value: WRITES[write](layer.weight, value))
    assert compilations(fast) == 1


def test_each_class_switched_off_and_an_outlier_clamped():
    layer = new_layer()
    layer.weight.data[AT] = 50
    fast, x = warmed(layer)
    layer.weight.data.clamp_(-1, 1)
    for row in range(2, 91, 7):
        assert_same(fast(x), layer(x), 1e-4)
        layer.weight.data[row].zero_()


VIEWS = {
    ".data": lambda weight: weight.data,
    "NumPy": lambda weight: weight.detach().numpy(),
    "DLPack": lambda weight: from_dlpack(to_dlpack(weight)),
    "DLPack of an alias": lambda weight: np.from_dlpack(weight.detach()),
}


@pytest.mark.parametrize("is_old", [True, False])
@pytest.mark.parametrize("view_of", VIEWS)
def test_a_write_through_a_view_that_is_kept(view_of, is_old):
    layer = new_layer()
    state = layer.state_dict()
    view = VIEWS[view_of](layer.weight) if is_old else None
    fast, x = warmed(layer)
    view = view if is_old else VIEWS[view_of](state["weight"])
    for _ in range(3):
        fast(x)
    assert_follows(fast, layer, x, lambda value: view.__setitem__(AT, value))


def test_an_old_raw_pointer_that_rewrites_a_weight_or_an_element_of_a_small_one():
    layer = new_layer()
    weight, bias = layer.weight.data_ptr(), layer.bias[17].data_ptr()
    fast, x = warmed(layer)
    other = torch.empty(SHAPE)
    assert_follows(fast, layer, x, lambda _: ctypes.memmove(weight, other.normal_().data_ptr(), other.nbytes))
    assert_follows(fast, layer, x, lambda value: setattr(ctypes.c_float.from_address(bias), "value", value))


def loaded(folder, how):
    """A layer, and the state dict that it was given."""
    layer, path = new_layer(), folder / "weights"
    if how == "safetensors":
        safetensors = pytest.importorskip("safetensors.torch")  # detectron2's environment lacks it.
        safetensors.save_file(layer.state_dict(), path)
        state = safetensors.load_file(path)
    else:
        torch.save(layer.state_dict(), path)
        state = torch.load(path, mmap=how.startswith("mmap"))
    if how.endswith("deleted"):
        path.unlink()
    layer.load_state_dict(state, assign=how != "copied")
    time.sleep(0.03)  # A file that has only just been written is not trusted.
    return layer, state


@pytest.mark.parametrize("keeps_state", [False, True])
@pytest.mark.parametrize("how", ["copied", "assigned", "mmap", "mmap, deleted", "safetensors"])
def test_loaded_weights_cost_no_hash_until_they_are_written(how, keeps_state, tmp_path, hashed):
    layer, state = loaded(tmp_path, how)
    if not keeps_state:
        del state
    fast, x = warmed(layer)
    layer(x), layer.state_dict(), copy.deepcopy(layer)
    hashed.clear()
    fast(x)
    assert hashed == []
    assert_follows(fast, layer, x, lambda value: layer.weight.data.__setitem__(AT, value))
    assert hashed


@pytest.mark.parametrize("how", ["assigned", "mmap"])
def test_an_old_numpy_view_of_loaded_weights(how, tmp_path):
    layer, state = loaded(tmp_path, how)
    view = state["weight"].numpy()
    fast, x = warmed(layer)
    assert_follows(fast, layer, x, lambda value: view.__setitem__(AT, value))


def test_mapped_weights_follow_their_file(tmp_path):
    layer, _ = loaded(tmp_path, "mmap")
    fast, x = warmed(layer)
    offset = (tmp_path / "weights").read_bytes().index(layer.weight[AT[0]].clone().numpy().tobytes())

    def write(value):
        with open(tmp_path / "weights", "r+b") as file:
            file.seek(offset + 4 * AT[1])
            file.write(np.float32(value).tobytes())

    assert_follows(fast, layer, x, write)


@pytest.mark.parametrize("shared", [True, False])
def test_a_write_through_another_mapping(shared, tmp_path):
    def mapping(shared):
        return torch.from_file(str(tmp_path / "weight"), shared=shared, size=SHAPE[0] * SHAPE[1]).view(SHAPE)

    layer, other = new_layer(), mapping(shared=True).normal_()
    layer.weight.data = mapping(shared)
    time.sleep(0.03)
    fast, x = warmed(layer)
    assert_follows(fast, layer, x, lambda value: other.__setitem__(AT, value))


@pytest.mark.parametrize(
    "read", [lambda weight: torch.save(weight, io.BytesIO()), lambda weight: weight.detach().numpy(), pickle.dumps]
)
def test_a_read_costs_one_hash_and_packs_nothing(read, hashed):
    layer = new_layer()
    fast, x = warmed(layer)
    seconds = boxwright.stats(fast).prepare_seconds
    read(layer.weight)
    hashed.clear()
    for _ in range(3):
        assert_same(fast(x), layer(x))
    assert hashed == [layer.weight.nbytes]
    assert boxwright.stats(fast).prepare_seconds == seconds


def test_a_model_made_in_inference_mode():
    with torch.inference_mode():
        layer = new_layer()
        fast, x = warmed(layer)
        assert_follows(fast, layer, x, lambda value: layer.weight.__setitem__(AT, value))


def test_weights_that_share_a_storage(hashed):
    first, second = torch.randn(2, *SHAPE)

    def function(x):
        return x @ first.t() + (x @ second.t()).relu()

    fast, x = warmed(function)
    hashed.clear()
    fast(x)
    assert hashed == []
    assert_follows(fast, function, x, lambda value: second.data.__setitem__(AT, value * 99))


def test_a_weight_with_other_strides_over_the_same_memory():
    memory = torch.randn(2 * SHAPE[1], 2 * SHAPE[1])
    weight = memory[: SHAPE[0], : SHAPE[1]]
    fast, x = warmed(lambda x: x @ weight.t())
    weight.as_strided_(SHAPE, weight.stride()[::-1])
    assert_same(fast(x), x @ weight.t(), 1e-4)


@pytest.mark.parametrize("compile", [boxwright.compile, through_dynamo])
def test_a_contiguous_weight_that_is_transposed_where_it_lies(compile):
    weight = nn.Parameter(torch.randn(SHAPE[1], SHAPE[1]))
    fast, x = warmed(lambda x: x @ weight, compile)
    weight.data = weight.data.t()
    assert_same(fast(x), x @ weight, 1e-4)


def test_two_compiled_models_each_see_a_write():
    layer = new_layer()
    (first, x), (second, _) = warmed(layer), warmed(layer)
    assert_follows(second, layer, x, lambda value: (layer.weight.data.__setitem__(AT, value), first(x)))


def test_through_dynamo():
    layer = new_layer()
    fast, x = warmed(lambda x: layer(x), through_dynamo)
    assert_follows(fast, layer, x, lambda value: layer.weight.data.__setitem__(AT, value))


def test_frozen_weights_in_forward_and_backward(hashed):
    model = nn.Sequential(nn.BatchNorm1d(SHAPE[1]), new_layer().requires_grad_(False))

    def trained(function):
        @torch.enable_grad()
        def step(x):
            return torch.autograd.grad(function(x).square().sum(), model[0].weight)[0]

        return step

    fast, x = warmed(model, lambda model: trained(boxwright.compile(model, strict=True)))
    hashed.clear()
    fast(x)
    assert hashed == []
    assert_follows(fast, trained(model), x, lambda value: model[1].weight.data.__setitem__(AT, value))


USES_OF_AN_ARRAY = {
    "from_numpy": lambda x, array: x @ torch.from_numpy(array).t(),
    "as_tensor": lambda x, array: x @ torch.as_tensor(array).t(),
    "as_tensor of another dtype": lambda x, array: x @ torch.as_tensor(array, dtype=torch.float64).float().t(),
    "asarray": lambda x, array: x @ torch.asarray(array).t(),
    "tensor": lambda x, array: x @ torch.tensor(array).t(),
    "new_tensor": lambda x, array: x @ x.new_tensor(array).t(),
    "Tensor": lambda x, array: x @ torch.Tensor(array).t(),
    "a view": lambda x, array: x @ torch.from_numpy(array.T),
    "computed": lambda x, array: x @ torch.from_numpy(array * 2).t(),
    "operand": lambda x, array: x[:1] * array,
}


@pytest.mark.filterwarnings("ignore::boxwright.FallbackWarning", "ignore:__array_wrap__")
@pytest.mark.parametrize("use", USES_OF_AN_ARRAY)
def test_an_array_that_is_edited_in_place(use):
    array = torch.randn(SHAPE).numpy().copy()

    def function(x):
        return USES_OF_AN_ARRAY[use](x, array)

    fast, x = warmed(function, lambda function: boxwright.compile(function, strict=use != "operand"))
    assert_follows(fast, function, x, lambda value: array.__setitem__(AT, value))


def test_watching_neither_moves_nor_pins_a_weight():
    layer = new_layer()
    address = layer.weight.data_ptr()
    warmed(layer)
    assert torch._C._is_cow_tensor(layer.weight)
    assert layer.weight.add_(1).data_ptr() == address
    warmed(layer)
    expected = layer.weight.clone()
    assert torch.equal(layer.weight.data.resize_(200, SHAPE[1])[: SHAPE[0]], expected)


def test_a_weight_without_memory_is_refused():
    layer = new_layer()
    fast, x = warmed(layer)
    layer.weight.untyped_storage().resize_(0)
    with pytest.raises(boxwright.UnsupportedError, match="storage has been freed"):
        fast(x)


def test_writes_from_another_thread_leave_nothing_stale(tmp_path):
    layer = loaded(tmp_path, "assigned")[0]
    fast, x = warmed(layer)
    address, choices = layer.weight.data_ptr(), torch.randn(2, *SHAPE)

    def write():
        for step in range(200):
            layer.weight.data.copy_(choices[step % 2])
            time.sleep(0.0002)

    for _ in range(3):
        writer = threading.Thread(target=write)
        writer.start()
        while writer.is_alive():
            fast(x)
        assert_same(fast(x), layer(x), 1e-4)
    assert layer.weight.data_ptr() == address
