"""A setting is guarded wherever it is kept, and what the code does not read compiles nothing again."""

import abc
import collections
import configparser
import contextvars
import copy
import dataclasses
import decimal
import gc
import logging
import os
import sys
import threading
import types
import typing
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize

import boxwright
from support import assert_same, check, compilations, through_dynamo


def by_name(_):
    settings = types.ModuleType("settings")
    return lambda x: x * getattr(settings, "gain", 2), lambda: setattr(settings, "gain", 3)


def thread_local(_):
    local = threading.local()
    local.gain = 2
    return lambda x: x * local.gain, lambda: setattr(local, "gain", 3)


def context_variable(_):
    gain = contextvars.ContextVar("gain", default=2)
    return lambda x: x * gain.get(), lambda: gain.set(3)


def config_parser(_):
    config = configparser.ConfigParser()
    config["head"] = {"gain": "2"}
    return lambda x: x * config.getfloat("head", "gain"), lambda: config.set("head", "gain", "3")


def user_dict(_):
    config = collections.UserDict(gain=2)
    return lambda x: x * config["gain"], lambda: config.update(gain=3)


def environment(patch):
    return lambda x: x * int(os.environ.get("BOXWRIGHT_TEST_GAIN", 2)), lambda: patch.setenv("BOXWRIGHT_TEST_GAIN", "3")


def function_attribute(_):
    def scale(x):
        return x * scale.gain

    scale.gain = 2
    return scale, lambda: setattr(scale, "gain", 3)


def level_of_a_parent_logger(_):
    parent, log = logging.getLogger("settings"), logging.getLogger("settings.head")
    parent.setLevel(logging.WARNING)
    return lambda x: x * (2 + log.isEnabledFor(logging.DEBUG)), lambda: parent.setLevel(logging.DEBUG)


def flag_of_pytorch(patch):
    return lambda x: x * (2 + torch.backends.cudnn.benchmark), lambda: patch.setattr(
        torch.backends.cudnn, "benchmark", True
    )


def working_directory(patch):
    return lambda x: x * len(os.getcwd()), lambda: patch.chdir("/")


def imported_in_the_call(patch):
    def scale(x):
        import boxwright_test_settings

        return x * boxwright_test_settings.gain

    patch.setitem(sys.modules, "boxwright_test_settings", types.SimpleNamespace(gain=2))
    return scale, lambda: patch.setitem(sys.modules, "boxwright_test_settings", types.SimpleNamespace(gain=3))


def special_method_added(_):
    kind = type("Switch", (), {})
    switch = kind()
    return lambda x: x * (2 if switch else 3), lambda: setattr(kind, "__bool__", lambda _: False)


def new_code(_):
    def gain():
        return 2

    return lambda x: x * gain(), lambda: setattr(gain, "__code__", (lambda: 3).__code__)


def two_objects_become_one(_):
    held = [types.SimpleNamespace(), types.SimpleNamespace()]
    return lambda x: x * (2 + (held[0] is held[1])), lambda: held.__setitem__(1, held[0])


def one_object_becomes_two(_):
    held = [types.SimpleNamespace(gain=2)] * 2
    return lambda x: x * held[0].gain * held[1].gain, lambda: held.__setitem__(1, types.SimpleNamespace(gain=3))


def order_of_a_dict(_):
    steps = collections.OrderedDict(first=2, second=3)
    return lambda x: x * next(iter(steps.values())), lambda: steps.move_to_end("first")


def matched(_):
    options = dataclasses.make_dataclass("Options", ["gain"])(2)
    kind = type(options)

    def scale(x):
        match options:
            case kind(gain):
                return x * gain

    return scale, lambda: setattr(options, "gain", 3)


def copied(_):
    options = types.SimpleNamespace(head={"gains": [2]})
    return lambda x: x * copy.deepcopy(options).head["gains"][0], lambda: options.head["gains"].insert(0, 3)


def passed_to_pytorch(_):
    gains = [[2.0], [2.0]]
    return lambda x: x * torch.tensor(gains).sum(), lambda: gains[1].__setitem__(0, 3.0)


def array_in_place(_):
    gains = np.full(4, 2, np.float32)
    return lambda x: x * torch.as_tensor(gains) * gains.mean(), lambda: gains.__setitem__(3, 3)


def weakly_held(_):
    held = [Gain()]
    table = weakref.WeakValueDictionary(gain=held[0])
    return lambda x: x * (2 + ("gain" in table)), held.clear


def protocol(_):
    subject = Gain()
    kind = typing.runtime_checkable(type(typing.Protocol)("Sized", (typing.Protocol,), {"size": lambda _: 0}))
    return lambda x: x * (2 + isinstance(subject, kind)), lambda: setattr(subject, "size", len)


def adopted_class(_):
    kind, subject = abc.ABCMeta("Abstract", (), {}), Gain()
    return lambda x: x * (2 + isinstance(subject, kind)), lambda: kind.register(Gain)


def subclasses(_):
    base, kept = type("Base", (), {}), []
    return lambda x: x * (2 + len(base.__subclasses__())), lambda: kept.append(type("Derived", (base,), {}))


def decimal_precision(patch):
    return lambda x: x * float(decimal.Decimal(1) / 3), lambda: patch.setattr(decimal.getcontext(), "prec", 1)


def masked_array(_):
    gains = np.ma.array([2.0, 4.0], mask=[False, True])
    return lambda x: x * float(gains.mean()), lambda: gains.mask.fill(False)


def inside_a_compiled_model(_):
    inner = nn.Hardtanh(0, 0.25)
    compiled = boxwright.compile(inner)
    return lambda x: compiled(x), lambda: setattr(inner, "max_val", 0.5)


def behind_a_decorator(_):
    gain = [2]
    return torch.no_grad()(lambda x: x * gain[0]), lambda: gain.__setitem__(0, 3)


def autograd_function(_):
    class Scale(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x * 2)

    return Scale.apply, lambda: setattr(Scale, "forward", staticmethod(lambda _, x: x * 3))


def scripted_attribute(_):
    scripted = torch.jit.script(Gain())
    for _ in range(3):  # TorchScript profiles its first calls, which asks for plain sizes.
        scripted(torch.ones(4))
    return lambda x: scripted(x), lambda: setattr(scripted, "gain", 3)


class Gain(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = 2

    def forward(self, x):
        return x * self.gain


SETTINGS = [
    *(by_name, thread_local, context_variable, config_parser, user_dict, environment, function_attribute),
    *(level_of_a_parent_logger, flag_of_pytorch, working_directory, imported_in_the_call, special_method_added),
    *(new_code, two_objects_become_one, one_object_becomes_two, order_of_a_dict, matched, copied, passed_to_pytorch),
    *(weakly_held, protocol, adopted_class, subclasses, decimal_precision, masked_array),
    *(array_in_place, inside_a_compiled_model, behind_a_decorator, autograd_function),
    *[scripted_attribute] * hasattr(torch.jit, "script"),  # Only older versions of PyTorch have it.
]


DEFAULT = type("Options", (), {})()
TABLE = {DEFAULT}


class Known(nn.Module):
    """`torch.compile` passes it on whole."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def as_a_known_model(function):
    boxwright.register_adapter(models=[Known])
    return through_dynamo(Known(function))


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "compiler", [lambda f: boxwright.compile(f, strict=True), as_a_known_model], ids=["own", "dynamo"]
)
@pytest.mark.parametrize("setting", SETTINGS)
def test_a_change_takes_effect(setting, compiler, monkeypatch):
    (function, change), x = setting(monkeypatch), torch.ones(4)
    fast = compiler(function)
    before = fast(x)
    assert_same(before, function(x))
    change()
    after = fast(x)
    assert_same(after, function(x))
    assert not torch.equal(after, before)


def test_a_global_hook_that_is_added_later():
    fast = check(nn.Identity(), (torch.ones(1),))
    with nn.modules.module.register_module_forward_pre_hook(lambda _module, args: args[0] * 3):
        assert fast(torch.ones(1)).item() == 3


def test_a_class_attribute_of_an_argument():
    options = type("Options", (), {"gain": 2})
    fast = check(lambda x, given: x * given.gain, (torch.ones(1), options()))
    options.gain = 3
    assert fast(torch.ones(1), options()).item() == 3


@pytest.mark.parametrize(
    "ask", [lambda a, b: a is b, lambda a, b: a == b, lambda a, b: a in [b], lambda a, b: a in TABLE]
)
def test_code_that_asks_which_object_an_argument_is(ask):
    fast = boxwright.compile(lambda x, options: x * (2 + ask(options, DEFAULT)))
    with pytest.warns(boxwright.FallbackWarning, match="which object"):
        assert [fast(torch.ones(1), each).item() for each in (DEFAULT, type(DEFAULT)())] == [3, 2]


def test_code_that_asks_which_tensor_an_argument_is():
    kept, other = torch.ones(1), torch.ones(1)
    calls = (kept, kept), (other, other), (kept, other), (other, kept)
    check(lambda q, k: q * (1 + (q is k) + 2 * (k is kept)), *calls, *calls, graphs=4)
    with pytest.raises(boxwright.UnsupportedError, match="only for some strides"):
        boxwright.compile(lambda x: x * (x.contiguous() is x), strict=True)(torch.ones(2, 2))


def test_a_file_takes_its_inputs_apart_though_the_example_does_not(tmp_path):
    x = torch.ones(1)
    boxwright.export(lambda q, k: q + (q if q is k else k), (x, x), tmp_path / "model.bxw")
    assert boxwright.load(tmp_path / "model.bxw")(x, x * 2).item() == 3


def test_the_number_of_processes(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def share(x):
        return x + (torch.distributed.get_world_size() if torch.distributed.is_initialized() else 0)

    fast = check(share, (torch.ones(1),))
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        assert fast(torch.ones(1)).item() == 2
    finally:
        torch.distributed.destroy_process_group()


def test_a_list_that_is_returned():
    labels = ["cat"]
    fast = check(lambda xs: (xs[0] + 1, labels), ([torch.ones(1)],))
    labels.append("dog")
    assert fast([torch.ones(1)])[1] == ["cat", "dog"]


def test_each_thread_has_its_own_locals_and_context():
    local, variable = threading.local(), contextvars.ContextVar("gain", default=1)
    fast = boxwright.compile(lambda x: x * getattr(local, "gain", 1) * variable.get(), strict=True)

    def elsewhere():
        local.gain = 2
        variable.set(5)
        return fast(torch.ones(1)).item()

    with ThreadPoolExecutor(1) as pool:
        assert [fast(torch.ones(1)).item(), pool.submit(elsewhere).result(), fast(torch.ones(1)).item()] == [1, 10, 1]
    assert compilations(fast) == 2


def test_the_grad_mode_under_another_name():
    is_learning = torch.is_grad_enabled
    fast = boxwright.compile(lambda x: x * (2 + is_learning()), strict=True)
    assert [fast(torch.ones(1)).item(), torch.enable_grad()(fast)(torch.ones(1)).item()] == [2, 3]


def test_annotations_and_an_extensions_enum_are_no_obstacles():
    kind, stats = typing.TypeVar("kind"), {"gain": 2, "frames": 0}

    def function(x):
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            return typing.cast(kind, x) * typing.cast(dict, stats)["gain"]

    fast = check(function, (torch.ones(1),))
    stats["frames"] = 1
    assert (fast(torch.ones(1)).item(), compilations(fast)) == (2, 1)


def test_the_default_device():
    fast = boxwright.compile(lambda x: torch.ones(x.shape))
    assert fast(torch.ones(2)).is_cpu
    with torch.device("meta"), pytest.warns(boxwright.FallbackWarning, match="meta"):
        assert fast(torch.ones(2, device="cpu")).is_meta


@pytest.mark.parametrize("kind", [list, tuple, collections.deque])
def test_a_new_value_at_the_address_of_the_old_one(kind):
    held = [kind([float("1")])]
    fast = boxwright.compile(lambda x: x * held[0][0], strict=True)
    for gain in ("1", "1", "2", "2", "1", "3", "2", "1"):
        held[0] = None
        held[0] = kind([float(gain)])  # Python reuses the memory that it has just freed.
        assert [fast(torch.ones(1)).item() for _ in range(2)] == [float(gain)] * 2
    assert compilations(fast) == 3


def test_what_is_not_read_compiles_nothing_again():
    model, log = Gain(), logging.getLogger("unread")
    model.stats = {"frames": 0}
    fast = boxwright.compile(lambda x: log.debug("gain") or model(x), strict=True)
    for frame in range(4):
        model.frame = model.stats["frames"] = Gain.frames = frame
        model.unused = nn.Linear(1, 1 + frame)
        model.train(frame % 2 == 0)
        logging.getLogger("another").setLevel(frame)
        assert fast(torch.ones(1)).item() == 2
    assert compilations(fast) == 1


def test_an_object_that_reads_the_same_may_take_anothers_place_and_the_old_one_dies():
    model = nn.Sequential(nn.Linear(2, 2), Gain())
    fast, x = check(model, (torch.ones(2),)), torch.ones(2)
    old = [weakref.ref(each) for each in (model[0], model[0].weight, model[1])]
    model[0], model[1] = nn.Linear(2, 2), Gain()
    assert_same(fast(x), model(x))
    assert compilations(fast) == 1
    gc.collect()
    assert [each() for each in old] == [None] * 3


class Doubled(nn.Module):
    def forward(self, weight):
        return weight * 2


def test_parametrisations_that_the_caller_has_cached():
    layer, x = nn.Linear(2, 2), torch.ones(2)
    parametrize.register_parametrization(layer, "weight", Doubled())
    fast = check(layer, (x,))
    with parametrize.cached():
        cached = layer(x)
        layer.parametrizations.weight.original.mul_(3)
        assert_same(fast(x), cached)
    assert_same(fast(x), layer(x))
    assert not torch.allclose(layer(x), cached)


def test_parametrisations_that_the_call_caches():
    layer = nn.Linear(2, 2)
    parametrize.register_parametrization(layer, "weight", Doubled())

    def twice(x):
        with parametrize.cached():
            return layer(layer(x))

    check(twice, (torch.ones(2),), (torch.rand(2),))


@torch.enable_grad()
def test_a_global_backward_hook_that_is_added_later():
    layer, x, calls = nn.Linear(2, 2), torch.ones(2, requires_grad=True), []
    fast = boxwright.compile(layer)
    fast(x).sum().backward()
    hook = nn.modules.module.register_module_full_backward_hook(lambda *_: calls.append(1))
    try:
        with pytest.warns(boxwright.FallbackWarning):
            fast(x).sum().backward()
    finally:
        hook.remove()
        nn.modules.module._global_is_full_backward_hook = None
    assert calls == [1]
