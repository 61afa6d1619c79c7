"""The measures and the search behind `quantize`, on made-up results."""

import contextlib
import dataclasses

import numpy as np
import pytest

from boxwright import InputError
from boxwright._evaluation import scoring
from boxwright._evaluation.detections import Detections
from boxwright._quantize.examples import Example, HeldOut
from boxwright._quantize.lost_ap import LostAp
from boxwright._quantize.relative_error import RelativeError
from boxwright._quantize.search import fewest, measure_harms


def in_a_row(*scores, **parts):
    """Squares of 100 pixels that do not touch."""
    boxes = np.array([[200.0 * at, 0, 200 * at + 100, 100] for at in range(len(scores))]).reshape(-1, 4)
    return Detections(boxes, np.array(scores, float), np.zeros(len(scores), int), **parts)


def losses(expected, found, threshold=0.5):
    """Each is a list of photos. A last photo with the most detections keeps those from looking cut short."""
    judge, crowded = LostAp(list, threshold), in_a_row(*[0.01] * 50)
    references = [judge.reference([photo]) for photo in [*expected, *[crowded] * (threshold is not None)]]
    judge.settle()
    return judge.losses(
        [judge.compare(reference, [photo]) for reference, photo in zip(references, found, strict=False)]
    )


def test_the_loss_is_that_of_cocos_ap():
    dice = np.random.default_rng(0)
    expected = [in_a_row(*dice.uniform(0.6, 1, 20)) for _ in range(20)]
    found = [dataclasses.replace(each, boxes=each.boxes + dice.normal(0, 6, (20, 4))) for each in expected]

    def records(photos):
        return [
            scoring.found_record(photo, row, "boxes") | {"image_id": at, "category_id": 0, "score": photo.scores[row]}
            for at, photo in enumerate(photos)
            for row in range(20)
        ]

    truth = [record | {"area": 1e4, "iscrowd": 0} for record in records(expected)]
    ap = scoring.average_precisions("boxes", truth, records(found), dict.fromkeys(range(20), (100, 4000)))["AP"]
    assert 0.3 < ap < 0.8
    assert losses(expected, found)["boxes"] == pytest.approx(1 - ap, abs=0.005)  # COCO samples its curve.


@pytest.mark.parametrize(
    ("expected", "found", "lost"),
    [
        ((0.9, 0.51), (0.9, 0.49), 0),  # It slips under the threshold.
        ((0.9, 0.51, 0.49), (0.9, 0.51, 0.6), 0),  # Another rises over it.
        ((0.9, 0.51, 0.49), (0.9, 0.51), 0),
        ((0.9, 0.8), (0.9,), 0.5),
        ((0.9, 0.8), (0.9, 0.3), 0.5),
        ((0.9, 0.8), (0.2, 0.1), 1),  # The order alone is not enough.
        ((0.9,), (0.9, 0.95), 0.5),
        ((0.9,), (), 1),
        ((0.9,), (np.nan,), 1),
    ],
)
def test_only_scores_that_move_far_are_a_loss(expected, found, lost):
    assert losses([in_a_row(*expected)], [in_a_row(*found)]) == {"boxes": pytest.approx(lost)}


def test_a_threshold_or_a_limit_within_the_model_is_no_loss():
    assert losses(
        [in_a_row(0.9, 0.8, 0.7, 0.51), in_a_row(0.9, 0.5)], [in_a_row(0.9, 0.8, 0.7), in_a_row(0.9)], None
    ) == {"boxes": 0}
    full, sparse = in_a_row(0.99, 0.98, 0.97, 0.9), in_a_row(0.9, 0.06)
    assert losses([full, sparse], [in_a_row(0.99, 0.98, 0.97), sparse], None) == {"boxes": 0}
    assert losses([full, sparse], [in_a_row(0.99, 0.98), sparse], None) == {"boxes": 0.25}


def test_another_class_is_a_loss_and_an_empty_box_is_none():
    photo = in_a_row(0.9)
    assert losses([photo], [dataclasses.replace(photo, labels=np.array([1]))]) == {"boxes": 1}
    empty = dataclasses.replace(photo, boxes=np.array([[5.0, 5, 5, 5]]))
    assert losses([empty], [empty]) == {"boxes": 0}


def test_masks_and_keypoints_have_losses_of_their_own():
    masks = np.zeros((2, 1, 120, 120), np.float32)
    masks[0, 0, 10:110, 10:110], masks[1, 0, 10:110, 28:110] = 0.9, 0.6
    points = np.array([[[10.0, 10, 1], [50, 50, 0]]]), np.array([[[10.0, 10, 1], [90, 90, 0]]])
    expected = in_a_row(0.9, masks=masks[0], keypoints=points[0])
    found = losses([expected], [in_a_row(0.9, masks=masks[1], keypoints=points[1])])
    assert found == {"boxes": 0, "masks": pytest.approx(0.3), "keypoints": 0}  # An IoU of 0.82 fails 3 of the 10.
    assert losses([expected], [in_a_row(0.9, masks=masks[0], keypoints=points[0] + 50)])["keypoints"] == 1


def test_no_detection_is_an_error():
    with pytest.raises(InputError, match="no detection above its score threshold of 0.5"):
        losses([in_a_row(0.4), in_a_row()], [])


def test_relative_error_is_by_output():
    judge = RelativeError(["large", "small", "index"])
    reference = judge.reference([np.array([300.0, 400, -np.inf]), np.array([3.0, 4]), np.array([1])])

    def lost(*outputs):
        return judge.losses([judge.compare(reference, list(map(np.array, outputs)))])

    assert lost([300.0, 405, -np.inf], [3.0, 5], [2]) == pytest.approx({"large": 0.01, "small": 0.2})
    assert lost([300.0, np.nan, -np.inf], [3.0], [1]) == {"large": 1, "small": 1}
    labels = RelativeError(["labels"])
    assert labels.losses([labels.compare(labels.reference([np.arange(4)]), [np.array([0, 1, 2, 9])])]) == {
        "labels": 0.25
    }


@pytest.mark.parametrize("trials", [40, 200])
def test_the_most_harmful_layers_are_found_within_the_trials(trials):
    true, tried, harms = dict.fromkeys(range(150), 1.0) | {77: 500.0, 3: 200.0, 149: 90.0}, [], {}

    def harm_of(group):
        tried.append(group)
        return sum(true[layer] for layer in group)

    list(measure_harms(dict.fromkeys(true, 1.0), harm_of, trials, harms))
    assert sorted(true, key=lambda layer: -harms[layer])[:3] == [77, 3, 149]
    assert len(tried) <= trials


def test_the_fewest_that_pass_are_found():
    for needed in range(1, 41):
        assert fewest(needed.__le__, 0, 40) == needed


@pytest.mark.parametrize(("count", "held_count"), [(9, 4), (1000, 128)])
def test_each_example_is_either_held_out_or_calibrated_on(count, held_count):
    buffer = np.zeros(1, int)

    def stream():
        for index in range(count):
            buffer[0] = index  # As a camera's driver reuses its memory.
            yield Example("", [buffer])

    with contextlib.closing(HeldOut()) as held_out:
        others = [int(each.inputs[0][0]) for each in held_out.others_in(stream())]
        held = [int(each.example().inputs[0][0]) for each in held_out.examples]
    assert (sorted(others + held), len(held)) == (list(range(count)), held_count)
    assert count / 3 < np.mean(held) < 2 * count / 3
