import pytest
import torch

from boxwright._agreement.matching import Agreement, all_hold, compare, recall


def detections(count):
    generator = torch.Generator().manual_seed(count)
    corners = torch.arange(count).unsqueeze(1) * 10.0
    return {
        "boxes": corners + torch.tensor([0.0, 0.0, 8.0, 8.0]),
        "labels": torch.arange(count) % 3 + 1,
        "scores": torch.linspace(0.9, 0.1, count),
        "masks": torch.rand(count, 1, 4, 4, generator=generator),
        "keypoints": torch.rand(count, 17, 3, generator=generator),
        "keypoints_scores": torch.rand(count, 17, generator=generator),
    }


def rows(result, indices):
    return {key: value[list(indices)] for key, value in result.items()}


def with_first_rows_shifted(result, key, shift, count=1):
    changed = result[key].clone()
    changed[:count] += shift
    return result | {key: changed}


@pytest.mark.parametrize("count", [0, 1, 30])
def test_a_result_agrees_with_itself(count):
    agreement = compare(detections(count), detections(count))
    assert agreement == Agreement(count, count, matched=count)
    assert agreement.holds()


@pytest.mark.parametrize(
    ("key", "tolerated", "rejected"),
    [
        ("boxes", 0.04, 0.06),
        ("scores", 0.0009, 0.0011),
        ("labels", 0, 1),
        ("masks", 0.009, 0.011),
        ("keypoints", 1.4, 1.6),
        ("keypoints_scores", 0.009, 0.011),
    ],
)
def test_each_field_has_its_tolerance(key, tolerated, rejected):
    expected = detections(4)
    assert compare(expected, with_first_rows_shifted(expected, key, tolerated)).holds()
    assert not compare(expected, with_first_rows_shifted(expected, key, rejected)).holds()


@pytest.mark.parametrize("key", ["boxes", "scores", "masks", "keypoints", "keypoints_scores"])
def test_nan_is_a_miss(key):
    expected = detections(4)
    assert compare(expected, with_first_rows_shifted(expected, key, torch.nan)).misses == 1


@pytest.mark.parametrize(("count", "allowed"), [(1, 0), (4, 0), (5, 1), (99, 1), (100, 2)])
def test_the_allowed_misses_grow_with_the_count(count, allowed):
    expected = detections(count)
    assert compare(expected, rows(expected, range(count - allowed))).holds()
    assert not compare(expected, rows(expected, range(count - allowed - 1))).holds()


def test_invented_detections_are_misses():
    found = detections(30)
    assert compare(rows(found, range(28)), found).misses == 2
    assert not compare(detections(0), detections(1)).holds()


def test_one_found_detection_cannot_stand_for_two():
    one = detections(1)
    assert compare(rows(one, [0, 0]), one).matched == 1


def test_near_ties_may_swap():
    expected = detections(2) | {"scores": torch.tensor([0.50001, 0.5])}
    swapped = rows(expected, [1, 0]) | {"scores": expected["scores"]}
    assert compare(expected, swapped).holds()


def test_order_is_required_only_where_the_reference_has_it():
    ordered = detections(6)
    shuffled = rows(ordered, [1, 0, 2, 3, 4, 5])
    assert not compare(ordered, shuffled).holds()
    assert compare(shuffled, rows(ordered, [5, 4, 3, 2, 1, 0])).holds()


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda result: {key: result[key] for key in ("boxes", "labels", "scores")}, "keys"),
        (lambda result: result | {"labels": result["labels"].int()}, "labels"),
        (lambda result: result | {"masks": result["masks"].squeeze(1)}, "masks"),
        (lambda result: result | {"boxes": result["boxes"][:-1]}, "boxes"),
    ],
)
def test_a_result_of_another_form_is_refused(damage, complaint):
    with pytest.raises(AssertionError, match=complaint):
        compare(detections(3), damage(detections(3)))


def test_misses_on_most_images_are_a_fault():
    exact, one_miss, two_misses = (Agreement(30, 30, matched) for matched in (30, 29, 28))
    assert all_hold([exact] * 3 + [one_miss] * 2)
    assert not all_hold([exact] * 2 + [one_miss] * 3)
    assert not all_hold([exact] * 4 + [two_misses])


def test_a_boolean_mask_may_differ_only_where_it_is_undecided():
    expected = detections(3)
    expected["masks"] = expected["masks"] > 0.5
    flipped = torch.zeros_like(expected["masks"])
    flipped[1, 0, 2, 3] = True
    found = rows(expected | {"masks": expected["masks"] ^ flipped}, [1, 0, 2])
    assert compare(expected, found).masks_off == 1
    assert compare(expected | {"undecided_pixels": flipped}, found).masks_off == 0
    assert compare(expected | {"undecided_pixels": ~flipped}, found).masks_off == 1


def test_half_precision_may_miss_half_as_many_again_as_eager_and_two_more():
    expected = detections(30)
    eager = rows(expected, range(4, 30))
    assert recall(expected, eager, rows(expected, range(8, 30))).holds()
    assert not recall(expected, eager, rows(expected, range(9, 30))).holds()
    assert recall(expected, eager, detections(0)).missed == 30


@pytest.mark.parametrize(("key", "shift", "missed"), [("boxes", 0.2, 0), ("boxes", 0.25, 1), ("labels", 1, 1)])
def test_recall_pairs_by_label_and_overlap(key, shift, missed):
    expected = detections(4)
    assert recall(expected, expected, with_first_rows_shifted(expected, key, shift)).missed == missed
