"""RT-DETR and its descendants train as one program around a loss that stays in PyTorch."""

import copy
import functools
import warnings

import pytest
import torch

import boxwright
from boxwright._adapters.transformers import denoising
from support import assert_same, compilations
from tiny_networks import awake, real_time_detr

modeling_rt_detr = pytest.importorskip("transformers.models.rt_detr.modeling_rt_detr")


def objects(*counts):
    return [{"class_labels": torch.randint(5, (n,)), "boxes": torch.rand(n, 4) * 0.4 + 0.2} for n in counts]


def step(model, seed, **batch):
    torch.manual_seed(seed)
    model.zero_grad()
    losses = model(**batch)
    losses.loss.backward()
    return losses.loss_dict, {name: each.grad for name, each in model.named_parameters() if each.grad is not None}


@pytest.mark.parametrize(
    "family", ["RTDetr", *(pytest.param(name, marks=pytest.mark.full) for name in ("RTDetrV2", "DFine"))]
)
def test_steps_of_any_size_with_any_number_of_objects(family):
    eager = awake(real_time_detr(family, num_labels=5, num_denoising=12, dropout=0.1)).train()
    fast = boxwright.compile(copy.deepcopy(eager))
    # With 13 objects there is one group of denoising queries, and with one there are twelve.
    steps = ((96, 128), (2, 3)), ((128, 96), (5, 0)), ((96, 96), (1, 1)), ((128, 128), (2, 13))
    seconds = []
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always", boxwright.FallbackWarning)
        for seed, (size, counts) in enumerate(steps):
            batch = {"pixel_values": torch.randn(2, 3, *size), "labels": objects(*counts)}
            (losses, found), (expected_losses, expected) = step(fast, seed, **batch), step(eager, seed, **batch)
            assert_same(losses, expected_losses, 1e-4)
            assert found.keys() == expected.keys()
            ours, theirs = (torch.cat([each.flatten() for each in side.values()]) for side in (found, expected))
            assert (ours - theirs).norm() <= 1e-3 * theirs.norm()
            seconds.append(boxwright.stats(fast).compile_seconds)
    assert ["loss_" in str(each.message) for each in given if each.category is boxwright.FallbackWarning] == [True]
    assert compilations(fast) == 1
    assert seconds[-1] == seconds[0]  # Nor was backward compiled again.


def queries(targets, **settings):
    return modeling_rt_detr.get_contrastive_denoising_training_group(targets, 5, 4, torch.Tensor.float, 9, **settings)


@pytest.mark.parametrize("settings", [{}, {"label_noise_ratio": 0.0}, {"box_noise_scale": 0.0}])
def test_the_denoising_queries_are_the_librarys(settings):
    function = functools.partial(queries, **settings)
    fast = boxwright.compile(function, strict=True)
    for counts in (2, 3, 1), (0, 0, 4), (10, 1, 0), (1, 1, 1), (0, 0, 0):
        targets, results = objects(*counts), []
        for each in fast, function:
            torch.manual_seed(0)
            results.append((each(targets), torch.rand(1)))
        assert_same(*results)
    assert compilations(fast) == 2  # Without any object, there are no such queries.


def test_a_version_that_lays_the_queries_out_differently_is_left_alone(monkeypatch):
    original = modeling_rt_detr.get_contrastive_denoising_training_group
    assert denoising.patches([modeling_rt_detr])

    def with_a_boolean_mask(*args):
        classes, boxes, bias, layout = original(*args)
        return classes, boxes, bias < 0, layout

    monkeypatch.setattr(modeling_rt_detr, original.__name__, with_a_boolean_mask)
    assert not denoising.patches([modeling_rt_detr])
