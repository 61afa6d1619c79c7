"""How the benchmark counts the boxes that int8 keeps."""

import numpy as np

from tools.bench.int8_accuracy import count_kept


def detections(*rows):
    """Each row is a square's left edge, a label and a score."""
    lefts, labels, scores = np.array(rows, np.float32).reshape(-1, 3).T
    boxes = lefts[:, None] * np.float32([1, 0, 1, 0]) + np.float32([0, 0, 100, 100])
    return {"boxes": boxes, "labels": labels.astype(int), "scores": scores}


def test_a_box_is_kept_only_by_a_close_one_of_its_class_that_keeps_no_other():
    expected = detections((0, 1, 0.99), (2, 1, 0.95), (200, 1, 0.95), (400, 1, 0.95), (600, 1, 0.85))
    assert count_kept(expected, expected) == (4, 4)
    assert count_kept(expected, detections((5, 1, 0.6), (215, 1, 0.99), (400, 2, 0.99))) == (1, 4)
    assert count_kept(expected, detections()) == (0, 4)
