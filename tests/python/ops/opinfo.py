"""Runs the samples of PyTorch's OpInfo database through the compiler, and says what became of each."""

import contextlib
import dataclasses
import functools
import random
import warnings
from unittest import mock

import numpy as np
import torch
from gradients import differentiated
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import boxwright
from boxwright import _native
from boxwright._capture import ops
from boxwright._capture.session import Session

# Importing the database freezes `torch.backends` for the whole process, and this thaws it again.
with getattr(torch.backends, "__allow_nonbracketed_mutation")():
    from torch.testing._internal import common_methods_invocations as database
    from torch.testing._internal import common_utils

OPINFOS = {".".join(filter(None, (info.name, info.variant_test_name))): info for info in database.op_db}
HALF_TYPES = (torch.float16, torch.bfloat16)
# Relative and absolute. For a half type it is one unit in the last place.
TOLERANCES = {torch.float64: 1e-10, torch.float32: 2e-5, torch.float16: 2**-10, torch.bfloat16: 2**-7}


@dataclasses.dataclass
class Outcome:
    agreed: int = 0
    refused_as_in_eager: int = 0  # Of the samples in place.
    wrong: list = dataclasses.field(default_factory=list)
    refusals: set = dataclasses.field(default_factory=set)
    reached: set = dataclasses.field(default_factory=set)  # The ATen ops of the samples that agreed.


@contextlib.contextmanager
def noting_ops():
    """Gives a set that collects the name of each ATen op that a capture meets. `add_` counts for `add` too."""
    names, schema_of, call = set(), ops.schema_of, Session.call

    def dispatched(op):
        _native.run_untraced(names.add, schema_of(op).name)  # Or the capture would take this for a side effect.
        return schema_of(op)

    def called(session, name, *others):
        _native.run_untraced(names.update, (name, name.removesuffix("_")))
        return call(session, name, *others)

    with mock.patch.object(ops, "schema_of", dispatched), mock.patch.object(Session, "call", called):
        yield names


def _seed(seed=common_utils.SEED):
    for seed_with in (torch.default_generator.manual_seed, random.seed, np.random.seed):
        seed_with(seed)


@contextlib.contextmanager
def _quietly():
    # The database reseeds around some ops, which is a side effect that a capture refuses.
    unseeded = mock.patch.object(database, "wrapper_set_seed", lambda op, *args, **kwargs: op(*args, **kwargs))
    # It also walks the stack for each sample, to name its test and to seed, which takes longer than the sample.
    quick = mock.patch.multiple(common_utils, extract_test_fn=lambda: None, set_rng_seed=_seed)
    with unseeded, quick, torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def _compiled(function):
    """Samples share programs where they can, which tests the guards too."""
    fast = boxwright.compile(function, strict=True)

    def call(first, *args, **kwargs):
        if any(isinstance(leaf, slice) for leaf in tree_leaves(args)):  # One cannot be an argument.
            return boxwright.compile(lambda x: function(x, *args, **kwargs), strict=True)(first)
        return fast(first, *args, **kwargs)

    return call


def _in_a_finer_dtype(value, dtypes):
    if isinstance(value, torch.Tensor):
        return value.detach().double().requires_grad_(value.requires_grad) if value.dtype in dtypes else value
    return torch.float64 if isinstance(value, torch.dtype) and value in dtypes else value


def _tensors_in(result):
    leaves = [leaf for leaf in tree_leaves(result) if leaf is not None]
    return [torch.as_tensor(leaf, dtype=torch.float64 if isinstance(leaf, float) else None) for leaf in leaves]


def _assert_close(found, expected):
    assert type(found) is type(expected)
    for ours, theirs in zip(_tensors_in(found), _tensors_in(expected), strict=True):
        slack = TOLERANCES.get(theirs.dtype, 0)
        torch.testing.assert_close(ours, theirs, rtol=slack, atol=slack, equal_nan=True)


def _assert_as_accurate(found, expected, exact):
    """Where rounding errors grow, ours may be three times eager's own, each measured against a float64 run."""
    for ours, theirs, truth in zip(*map(_tensors_in, (found, expected, exact)), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        slack = TOLERANCES.get(theirs.dtype, 0)
        if not slack or truth.shape != theirs.shape:
            _assert_close(ours, theirs)
            continue
        eager_errors = (theirs.double() - truth).abs().nan_to_num(0, 0, 0)
        allowed = max(slack, 3 * eager_errors.max().item()) if theirs.numel() else 0
        near_truth = torch.isclose(ours.double(), truth.to(theirs.dtype).double(), slack, allowed, equal_nan=True)
        _assert_close(ours, torch.where(near_truth, ours, theirs))


def _seeded(function, args, kwargs):
    """Each run of a sample draws the same numbers, and the samples that follow are not affected."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return function(*args, **kwargs)


def _compare(fast, function, args, kwargs):
    expected = _seeded(function, args, kwargs)
    found = _seeded(fast, args, kwargs)
    try:
        _assert_close(found, expected)
    except AssertionError:
        coarse = (torch.float32, *HALF_TYPES)
        args, kwargs = tree_map(lambda value: _in_a_finer_dtype(value, coarse), (args, kwargs))
        _assert_as_accurate(found, expected, _seeded(function, args, kwargs))


def _describe(args, kwargs):
    return tree_map_only(torch.Tensor, lambda x: f"{x.dtype}{list(x.shape)}", (args, kwargs))


def _in_place(op):
    def function(x, *args, **kwargs):
        x = x.clone()
        return op(x, *args, **kwargs) is x, x

    return function


def _eager_accepts(function, args, kwargs):
    try:
        return function(*args, **kwargs) is not NotImplemented
    except (RuntimeError, TypeError, ValueError, IndexError, AttributeError):
        return False


def _refuses(fast, args, kwargs):
    try:
        fast(*args, **kwargs)
    except (boxwright.InputError, boxwright.UnsupportedError):
        return True
    return False


@functools.cache
def run(name, dtype, around=None, in_place=False, inputs="sample_inputs", gradients=False):
    """If there is an `around`, it is given the op and each sample's arguments, and is what gets compiled."""
    info, outcome = OPINFOS[name], Outcome()
    op = _in_place(info.inplace_variant) if in_place else info.op

    def function(*args, **kwargs):
        results = around(op, *args, **kwargs) if around else op(*args, **kwargs)
        # PyTorch would take a view of an argument after the call, and our rule for it would go untested.
        return tree_map_only(torch.Tensor, torch.clone, results)

    fast, eager = _compiled(function), function
    if gradients:
        fast, eager = differentiated(fast), differentiated(eager)
    # These forms borrow the plain op's samples, of which some cannot be written in place or take an `alpha`.
    # Others have no derivative.
    eager_may_refuse = in_place or name.startswith("__r") or gradients
    with _quietly(), noting_ops() as names:
        for sample in getattr(info, inputs)("cpu", dtype, requires_grad=gradients):
            args, kwargs = (sample.input, *sample.args), sample.kwargs
            if eager_may_refuse and not _eager_accepts(eager, args, kwargs):
                outcome.refused_as_in_eager += in_place and _refuses(fast, args, kwargs)
                continue
            names.clear()
            try:
                _compare(fast, eager, args, kwargs)
            except boxwright.UnsupportedError as error:
                outcome.refusals.add(error._cause)
            except (AssertionError, boxwright.Error) as error:
                outcome.wrong.append(f"{_describe(args, kwargs)}: {error}")
            else:
                outcome.agreed += 1
                outcome.reached |= names
    return outcome


def bad_inputs_of(name):
    """Gives how many there are, and those that get a result or an internal error though eager refuses them."""
    info, mishandled = OPINFOS[name], []
    op = info.op
    fast = _compiled(lambda *args, **kwargs: op(*args, **kwargs))
    with _quietly():
        samples = [case.sample_input for case in info.error_inputs("cpu")]
        calls = [((sample.input, *sample.args), sample.kwargs) for sample in samples]
        # For some ops the database has bad inputs only on other devices.
        calls = [call for call in calls if not _eager_accepts(op, *call)] or [
            call for call in [((torch.ones(2), torch.ones(3)), {})] if not _eager_accepts(op, *call)
        ]
        for args, kwargs in calls:
            try:
                if not _refuses(fast, args, kwargs):
                    mishandled.append(f"{_describe(args, kwargs)}: accepted")
            except boxwright.InternalError as error:
                mishandled.append(f"{_describe(args, kwargs)}: {error}")
    return len(calls), mishandled
