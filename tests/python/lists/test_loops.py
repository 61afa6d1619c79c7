"""Functions over lists: one program where the rounds of a loop are independent, and eager's answer in any case."""

import itertools
import re

import pytest
import torch
from torch import nn

import boxwright
from support import assert_same, compilations

LENGTHS = (3, 1, 2, 6)
CONV = nn.Conv2d(3, 2, 3).requires_grad_(False)


def images_of(count):
    return [torch.rand(3, 4 + index, 11 - index) + index for index in range(count)]


def run_all(function, *others, **settings):
    fast = boxwright.compile(function, strict=True, **settings)
    for images in map(images_of, LENGTHS):
        torch.default_generator.manual_seed(1)
        found = fast([image.clone() for image in images], *others)
        torch.default_generator.manual_seed(1)
        assert_same(found, function(images, *others))
    return fast


def comprehension(images):
    return [CONV(image).relu() for image in images]


def appending(images):
    sums, peaks = [], []
    scale = CONV.bias.exp()[:, None, None]
    for image in images:
        features = CONV(image) * scale
        sums.append({name: part.sum() for name, part in zip("ab", features.chunk(2), strict=True)})
        peaks.append(features.max())
    return {"sums": sums, "others": (peaks, scale, "text")}


def zipping(images):
    features = [CONV(image) for image in list(images)]
    return tuple([each.sum() + image.mean() for each, image in zip(features, images, strict=True)])


def editing(images):
    found = [{"mean": image.mean()} for image in images]
    for each in found:
        each["twice"] = each.pop("mean").mul_(2)
    return found


def checking(images):
    if not isinstance(images, (list, tuple)) or hasattr(images, "shape"):
        images = [images]
    if not images or len(images) == 0:
        return []
    with torch.no_grad():
        return comprehension(images)


@pytest.mark.parametrize("function", [comprehension, appending, zipping, editing, checking])
def test_independent_rounds_need_one_program(function):
    assert compilations(run_all(function)) == 1


def test_other_arguments_go_to_every_item():
    def shifted(images, shift, factors):
        return [image * factors[0] + shift for image in images]

    assert compilations(run_all(shifted, torch.rand(3, 1, 1), [2, 3])) == 1


def test_lists_of_one_length_go_together():
    def weighted(images, *, weights):
        return [image * each["weight"] for image, each in zip(images, weights, strict=True)]

    fast = boxwright.compile(weighted, strict=True)
    for images in map(images_of, LENGTHS):
        weights = tuple({"weight": torch.rand(())} for _ in images)
        assert_same(fast(images, weights=weights), weighted(images, weights=weights))
    assert compilations(fast) == 1


def test_each_path_through_a_round_has_its_own_program():
    assert compilations(run_all(lambda images: [x + 1 if x.shape[1] > 4 else x - 1 for x in images])) == 2


def test_gradients_add_up_over_the_items():
    conv, gradients = nn.Conv2d(3, 2, 3), []

    def losses(images):
        return [conv(image).square().mean() for image in images]

    fast, batches = boxwright.compile(losses, strict=True), list(map(images_of, LENGTHS))
    for function in (fast, losses):
        gradients.append([torch.autograd.grad(sum(function(images)), conv.weight) for images in batches])
    assert_same(*gradients, tolerance=1e-4)
    assert compilations(fast) == 1


def counter(images):
    found, count = [], 0
    for image in images:
        count += 1  # noqa: SIM113
        found.append(image * count)
    return found


def previous(images):
    found, last = [], 0
    for image in images:
        found.append(image + last)
        last = image.mean()
    return found


def last_round(images):
    for image in images:
        mean = image.mean()
    return [image - mean for image in images]


def running_total(images):
    total = torch.zeros(())
    return [image + total.add_(image.mean()) for image in images]


def reading_the_collector(images):
    found = []
    for image in images:
        found.append(image * len(found))
    return found


def aliasing_the_collector(images):
    def fill(found):
        for image in images:
            found.append(image + 1)
        return found

    held = []
    return [image * len(held) for image in fill(held)]


def nonlocal_counter(images):
    count = 0

    def scaled(image):
        nonlocal count
        count += 1
        return image * count

    return [scaled(image) for image in images]


def hidden_counter(images):
    numbers = itertools.count()
    return [image * next(numbers) for image in images]


def set_of_sizes(images):
    seen = set()
    note = seen.add
    return [note(len(seen)) or image * len(seen) for image in images]


def attribute_of_the_model(images):
    CONV.count = 0
    found = []
    for image in images:
        CONV.count += 1
        found.append(image * CONV.count)
    del CONV.count
    return found


def one_object_for_all(images):
    def repeated():
        state = {"count": 0}
        return [state for _ in images]

    states = repeated()
    for each in states:
        each["count"] += 1
    return [image * each["count"] for image, each in zip(images, states, strict=True)]


def late_binding(images):
    means = [lambda: image.mean() for image in images]  # noqa: B023
    return [mean() for mean in means]


def breaking(images):
    found = []
    for image in images:
        found.append(image + 1)
        if image.shape[1] == 5:
            break
    return found


def filtering(images):
    large = [image for image in images if image.shape[1] > 4]
    return [image + 1 for image in images] if large else [image - 1 for image in images]


def nesting(images):
    found = [{"mean": image.mean()} for image in images]
    for _ in images:
        for each in found:
            each["mean"] = each["mean"] * 2
    return found


def catching(images):
    try:
        scale = torch.atleast_3d(images)[-1].mean()
    except Exception:
        scale = 1
    return [image * scale for image in images]


MIXING = {
    "length": lambda images: [image / len(images) for image in images],
    "branch on the length": lambda images: [image + (1 if len(images) > 5 else 0) for image in images],
    "range": lambda images: [images[index] * index for index in range(len(images))],
    "enumerate": lambda images: [image * (index // 5) for index, image in enumerate(images)],
    "first": lambda images: [image - images[0].mean() for image in images],
    "reversed": lambda images: [image + 1 for image in reversed(images)],
    "stack": lambda images: torch.stack([image.mean() for image in images]),
    "generator": lambda images: [image * sum(1 for _ in images) for image in images],
    "outer loop": lambda images: [image + shift for shift in (1, 2) for image in images],
    "inner loop": lambda images: [image + shift for image in images for shift in (1, 2)],
    "dict": lambda images: list({0: image + 1 for image in images}.values()),  # noqa: B035
    "type": lambda images: [x + 1 for x in (images[::-1] if type(images) is list else images)],
    "draws": lambda images: [x + torch.rand(()) for x in [image + torch.rand(()) for image in images]],
    "writes": lambda images: [image.add_(1) for image in images],
    **{
        function.__name__: function
        for function in (
            *(counter, previous, last_round, running_total, reading_the_collector, aliasing_the_collector),
            *(nonlocal_counter, hidden_counter, set_of_sizes, attribute_of_the_model, one_object_for_all),
            *(late_binding, breaking, filtering, nesting, catching),
        )
    },
}


@pytest.mark.parametrize("name", MIXING)
def test_rounds_that_affect_one_another_give_eagers_answer(name):
    explanation = boxwright.explain(run_all(MIXING[name]))
    assert re.search("each length needs a program, since .*(list|items|images|draws|catches)", str(explanation))


def test_the_report_names_what_the_loop_carries():
    (first, *_) = boxwright.explain(run_all(counter)).recompiles
    assert first.reason.endswith("a loop over the list carries 'count' from one item to the next, or out of the loop")
    assert first.origin.startswith("test_loops.py:")


def test_a_path_that_only_a_later_item_takes_is_proven_too():
    def from_the_first_large(images):
        found, scale = [], 1
        for image in images:
            found.append(image * scale)
            if image.shape[1] == 7:
                scale = 2
        return found

    run_all(from_the_first_large)


def test_the_option_keeps_a_program_for_each_length():
    assert compilations(run_all(comprehension, options={"lists": "by-length"})) == len(LENGTHS)
    with pytest.raises(ValueError, match=r"options\['lists'\]: expected one of \['by-item', 'by-length'\], got 'any'"):
        boxwright.compile(comprehension, options={"lists": "any"})


def test_bad_input_is_reported_for_the_whole_list():
    fast = boxwright.compile(comprehension, strict=True)
    with pytest.raises(boxwright.InputError, match=r"images\[1\]: float32\[2, 5, 5\]"):
        fast([torch.rand(3, 5, 5), torch.rand(2, 5, 5)])
    assert fast([]) == []
