"""DETR with its trained weights, which come from the Hugging Face hub."""

import pytest
import torch

import boxwright
from agreement import is_exact
from boxwright._agreement.matching import SCORE_TOLERANCE, compare
from support import assert_same, compilations
from tools import detr, workload

pytest.importorskip("transformers", reason="only the main environment has it")

SUBJECTS = {"chelsea.png": "cat", "coffee.png": "cup", "astronaut.png": "person"}
# Logits reach 20, and come out of twelve layers of attention.
TOLERANCE = 1e-3


@pytest.fixture(scope="module")
def loaded():
    return detr.load(size=(320, 512))


@pytest.fixture(scope="module")
def fast(loaded):
    return boxwright.compile(loaded.model, strict=True)


@torch.no_grad()
def check_subjects(loaded, compiled, names, with_mask=True):
    photos = [workload.photo(name) for name in names]
    inputs = loaded.inputs(photos)
    if not with_mask:
        del inputs["pixel_mask"]
    expected, found = loaded.model(**inputs), compiled(**inputs)
    assert_same(found, expected, TOLERANCE)
    assert found.logits is found["logits"] is found[0]
    assert found.loss is None

    assert (expected.logits.softmax(-1)[..., :-1] - 0.9).abs().min() > SCORE_TOLERANCE, "a score ties with the cut"
    results = zip(names, loaded.detections(expected, photos, 0.9), loaded.detections(found, photos, 0.9), strict=True)
    for name, theirs, ours in results:
        assert SUBJECTS[name] in [loaded.class_names[label] for label in ours["labels"]]
        assert is_exact(compare(theirs, ours))


@pytest.mark.parametrize("with_mask", [True, False])
def test_one_program_finds_the_cat_the_cup_and_the_person(loaded, fast, with_mask):
    before = compilations(fast)
    for name in SUBJECTS:
        check_subjects(loaded, fast, [name], with_mask)
    assert compilations(fast) == before + 1


def test_a_padded_batch_needs_no_program_of_its_own(loaded, fast):
    check_subjects(loaded, fast, ["chelsea.png"])
    before = compilations(fast)
    assert not loaded.inputs([workload.photo("chelsea.png"), workload.photo("astronaut.png")])["pixel_mask"].all()
    check_subjects(loaded, fast, ["chelsea.png", "astronaut.png"])
    assert compilations(fast) == before


@pytest.mark.parametrize("fullgraph", [False, True])
def test_it_finds_them_through_torch_compile(loaded, fullgraph):
    torch.compiler.reset()
    compiled = torch.compile(loaded.model, backend="boxwright", fullgraph=fullgraph, options={"strict": True})
    for name in SUBJECTS:
        check_subjects(loaded, compiled, [name])


@torch.no_grad()
def test_a_saved_one_takes_other_sizes_and_batches(loaded, fast, tmp_path):
    boxwright.export(loaded.model, (), tmp_path / "detr.bxw", kwargs=loaded.inputs([workload.photo("rocket.jpg")]))
    inputs = loaded.inputs([workload.photo("chelsea.png"), workload.photo("astronaut.png")])
    found = boxwright.load(tmp_path / "detr.bxw")(inputs["pixel_values"], inputs["pixel_mask"])
    assert_same([found.logits, found.pred_boxes], list(fast(**inputs).values())[:2], tolerance=0)


@pytest.mark.full
def test_at_full_size():
    loaded = detr.load()
    fast = boxwright.compile(loaded.model, strict=True)
    for name in SUBJECTS:
        check_subjects(loaded, fast, [name])
    assert compilations(fast) == 1
