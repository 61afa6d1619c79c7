"""Exporting a model, and calling the loaded one."""

import collections
import copy
import dataclasses
import enum
import pickle
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import boxwright
from agreement import assert_detected
from saving import CLASS_NAMES, as_tensors, tiny_mask_rcnn
from support import DETECTORS, assert_same, narrow_detector, small_network
from tools.workload import PHOTOS, TORCHVISION_DETECTORS, build, photo


def round_trip(model, args, path, **options):
    boxwright.export(model, args, path, **options)
    return boxwright.load(path)


def assert_file_agrees(model, loaded, images):
    """A saved detector takes its images one by one."""
    found = zip(images, loaded([image.numpy() for image in images]), strict=True)
    return [assert_detected(model, [image], [as_tensors(each)])[0] for image, each in found]


@pytest.mark.parametrize("name", DETECTORS)
def test_one_file_serves_every_size(name, path):
    model = narrow_detector(name)
    loaded = round_trip(model, ([torch.rand(3, 64, 64)],), path)
    results = assert_file_agrees(
        model, loaded, [photo(), *(photo(size=size) for size in [(500, 333), (64, 900), (9, 11)])]
    )
    assert sum(result.matched for result in results) > 10


@pytest.mark.full
@pytest.mark.parametrize("name", TORCHVISION_DETECTORS)
@torch.no_grad()
def test_every_detector_gives_what_it_gives_compiled(name, path):
    model = build(name)
    loaded, fast = round_trip(model, ([torch.rand(3, 480, 640)],), path), boxwright.compile(model, strict=True)
    for each in PHOTOS[:3]:
        assert_same(loaded([photo(each)]), fast([photo(each)]), tolerance=0)


@pytest.mark.parametrize("example", [[photo()], (photo(), photo("rocket.jpg")), torch.rand(3, 3, 40, 50)])
def test_a_detector_takes_any_number_of_images(example, path):
    model = tiny_mask_rcnn()
    loaded = round_trip(model, (example,), path)
    assert loaded([]) == []
    for count in (1, 2, 5):
        results = assert_file_agrees(model, loaded, [photo(name) for name in PHOTOS[:count]])
        assert results[0].matched > 0
    batch = torch.stack([photo(size=(50, 60)), photo("rocket.jpg", (50, 60))])
    assert_same(loaded(batch), loaded(images=tuple(batch)), tolerance=0)
    assert len(loaded(batch.numpy())) == 2


def test_nothing_detected(path):
    model = copy.deepcopy(tiny_mask_rcnn())
    model.roi_heads.score_thresh = 1.0
    (found,) = round_trip(model, ([photo()],), path)([np.zeros((3, 40, 50), np.float32)])
    forms = {key: (value.shape, value.dtype) for key, value in found.items()}
    floats = np.float32
    assert forms == {
        "boxes": ((0, 4), floats),
        "labels": ((0,), np.int64),
        "scores": ((0,), floats),
        "masks": ((0, 1, 40, 50), floats),
    }


def test_a_function_around_a_detector_is_one_too(path):
    def flipped(images, gain=2):
        results = model([image.flip(2) for image in images])
        return [{"boxes": each["boxes"] * gain, "scores": each["scores"], "labels": each["labels"]} for each in results]

    model, images = tiny_mask_rcnn(), [photo(), photo("rocket.jpg")]
    loaded = round_trip(flipped, ([photo()], 2), path)
    for result in assert_file_agrees(flipped, lambda images: loaded(images, 2), images):
        assert result.matched > 0


def test_another_list_keeps_its_length(path):
    def differences(images):
        return [image - images[0] for image in images]

    images = list(torch.rand(3, 3, 4, 5))
    loaded = round_trip(differences, (images[:2],), path)
    assert_same(loaded(images[1:]), differences(images[1:]))
    for wrong in (images, images[:1]):
        with pytest.raises(boxwright.InputError, match=f"images: .* a list or tuple of 2, got {len(wrong)}"):
            loaded(wrong)


Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Summary:
    total: torch.Tensor
    count: int


def test_arguments_and_results_nest_as_the_originals(path):
    weight = torch.rand(3)

    def function(parts, scale, *, shift, mode):
        x = parts["x"][0] * scale + shift + parts[2]
        extras = (None, mode, float("inf"), x.shape[0] > 2, x.sum().item(), parts[2], weight)
        return {"pair": Pair(x.min(), x.max()), "twice": [x, x], "top": x.topk(1), 7: extras}, Summary(x.sum(), len(x))

    def call(rows):
        return ({"x": [torch.rand(rows, 3)], 2: torch.rand(3)}, 2.0), {"shift": torch.rand(()), "mode": "fast"}

    args, kwargs = call(2)
    loaded = round_trip(function, args, path, kwargs=kwargs)
    args, kwargs = call(5)
    (found, summary), (expected, expected_summary) = loaded(*args, **kwargs), function(*args, **kwargs)
    assert list(found) == list(expected)
    assert_same(found["twice"], expected["twice"])
    assert_same([found["pair"].high, found["top"].indices], [expected["pair"].high, expected["top"].indices])
    assert found[7][:4] == (None, "fast", float("inf"), True)
    assert found[7][4] == pytest.approx(expected[7][4])
    assert_same(found[7][5:], expected[7][5:])
    assert_same([summary.total, summary["count"]], [expected_summary.total, 5])
    assert_same(loaded(scale=2.0, parts=args[0], **kwargs)[0]["twice"], expected["twice"])

    for wrong_args, wrong_kwargs, message in [
        ((args[0], 3.0), kwargs, "scale: the model was exported for 2.0, got 3.0"),
        (args, {"shift": kwargs["shift"]}, r"for the arguments \['parts', 'scale', 'shift', 'mode'\]"),
        (args, {**kwargs, "scale": 2.0}, "got 2 by position and"),
        (({"x": args[0]["x"]}, 2.0), kwargs, r"parts: .* the keys \['x', 2\], got \['x'\]"),
    ]:
        with pytest.raises(boxwright.InputError, match=message):
            loaded(*wrong_args, **wrong_kwargs)


class Foreign:
    """A tensor of which nothing is known but that it speaks DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_arrays_of_every_kind_and_layout(detector_file):
    loaded, image = boxwright.load(detector_file), photo(size=(50, 70)).contiguous().numpy()
    (expected,) = loaded([image])
    assert all(type(value) is np.ndarray and value.flags.writeable for value in expected.values())
    read_only = image.copy()
    read_only.flags.writeable = False
    unaligned = np.frombuffer(b"." + image.tobytes(), np.float32, offset=1).reshape(image.shape)
    for same in (
        np.ascontiguousarray(image.transpose(1, 2, 0)).transpose(2, 0, 1),
        image[::-1].copy()[::-1],
        image.astype(">f4"),
        read_only,
        unaligned,
        Foreign(image),
    ):
        np.testing.assert_equal(loaded([same]), [expected])
    np.testing.assert_equal(loaded(Foreign(image[None])), [expected])
    assert_same(loaded([torch.from_numpy(image).requires_grad_()]), [as_tensors(expected)], tolerance=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@torch.no_grad()
def test_half_types(dtype, path):
    model, x = small_network(), torch.rand(2, 3, 8, 9)
    with torch.autocast("cpu", dtype):
        loaded, expected = round_trip(model, (x,), path), boxwright.compile(model)(x)
    assert_same(loaded(x), expected, tolerance=0)
    as_numpy = expected.float() if dtype is torch.bfloat16 else expected
    assert_same(torch.from_numpy(loaded(x.numpy())), as_numpy, tolerance=0)
    model.to(dtype)
    assert_same(
        round_trip(model, (x.to(dtype),), path)(x.to(dtype)), boxwright.compile(model)(x.to(dtype)), tolerance=0
    )


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((3, 9, 9), np.float32), r"pass one image as \[image\]"),
        ([np.zeros((3, 9, 9))], r"expected float32\[3, \?, \?\], got float64\[3, 9, 9\]"),
        ([np.zeros((3, 9, 9), np.float32), np.zeros((9, 9), np.float32)], r"(?s)got float32\[9, 9\].*images\[1\]"),
        ([np.zeros((9, 9, 3), np.float32)], r"expected float32\[3, \?, \?\], got float32\[9, 9, 3\]"),
        ([np.zeros((3, 0, 9), np.float32)], "zero"),
        ([np.zeros((3, 9, 9), np.complex64)], "no model takes arrays of complex64"),
        ([torch.zeros(3, 9, 9, dtype=torch.complex64)], "DLPack type code"),
        ([torch.zeros(3, 9, 9, device="meta")], r"images\[0\]"),
        (["photo.jpg"], r"images\[0\]: expected a NumPy array or a DLPack tensor, got str"),
    ],
)
def test_bad_input_is_named_and_the_next_call_works(images, message, detector_file):
    loaded = boxwright.load(detector_file)
    with pytest.raises(boxwright.InputError, match=message):
        loaded(images)
    assert len(loaded([photo()])[0]["scores"]) > 0


def test_a_branch_that_the_example_did_not_take_is_saved_too(path):
    loaded = round_trip(lambda x: x + 1 if x.sum() > 0 else x - 1, (torch.ones(2),), path)
    assert loaded(torch.ones(3)).tolist() == [2, 2, 2]
    assert loaded(-torch.ones(3)).tolist() == [-2, -2, -2]


def test_sizes_that_depend_on_data_and_broadcast(path):
    def function(x):
        return x[x > 0] * x[x < 0]

    x = torch.tensor([1.0, 2.0, -3.0])
    assert round_trip(function, (x,), path)(x).tolist() == [-3, -6]


class Colour(enum.Enum):
    RED = 1


@pytest.mark.parametrize(
    ("model", "args", "error", "message"),
    [
        (torch.relu, torch.ones(2), TypeError, r"expected a tuple of arguments, such as \(\[image\],\)"),
        (nn.ReLU, (torch.ones(2),), TypeError, "expected an nn.Module or a function"),
        (torch.lgamma, (torch.ones(2),), boxwright.UnsupportedError, "lgamma"),
        (lambda x: x.add_(1), (torch.ones(2),), boxwright.UnsupportedError, "in place"),
        (lambda x: (x, Colour.RED), (torch.ones(2),), boxwright.UnsupportedError, "is a Colour"),
        (nn.BatchNorm2d(2), (torch.ones(2, 2, 2, 2),), boxwright.UnsupportedError, r"model.eval\(\)"),
        (nn.Linear(3, 2).eval(), (torch.ones(2),), boxwright.InputError, r"input: float32\[2\]"),
        (lambda x: x[x.long()], (torch.full((2,), 5.0),), boxwright.InputError, "5 is out of range"),
    ],
)
def test_a_failed_export_leaves_the_old_file(model, args, error, message, path):
    path.write_text("old")
    with pytest.raises(error, match=message):
        boxwright.export(model, args, path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "old"


def test_a_full_disk_leaves_the_old_file(path):
    path.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"too large.*model.bxw"):
            boxwright.export(small_network(), (torch.rand(1, 3, 8, 8),), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [(each, each.read_text()) for each in path.parent.iterdir()] == [(path, "old")]


def test_paths(tmp_path):
    args, target, link = (torch.ones(1),), tmp_path / "modèle \udcff.bxw", tmp_path / "latest.bxw"
    target.touch(0o640)
    link.symlink_to(target)
    assert round_trip(torch.neg, args, link)(*args).item() == boxwright.load(str(target))(*args).item() == -1
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o640
    for wrong, error in ((tmp_path, IsADirectoryError), (tmp_path / "absent" / "model.bxw", FileNotFoundError)):
        for attempt in (boxwright.load, lambda path: boxwright.export(torch.neg, args, path)):
            with pytest.raises(error) as caught:
                attempt(wrong)
            assert caught.value.filename == str(wrong)


@pytest.mark.parametrize("compiler", [boxwright.compile, lambda model: torch.compile(model, backend="boxwright")])
@torch.no_grad()
def test_a_compiled_model_is_exported_as_its_original(compiler, path):
    model, x = small_network(), torch.rand(1, 3, 8, 8)
    assert_same(round_trip(compiler(model), (x,), path)(x), model(x))


def test_safetensors_reads_the_weights_by_their_names(detector_file):
    saved, state = safetensors.torch.load_file(detector_file), tiny_mask_rcnn().state_dict()
    wanted = [name for name in state if not name.endswith("num_batches_tracked")]
    assert_same([saved[name] for name in wanted], [state[name] for name in wanted], tolerance=0)


def test_class_names(detector_file, path):
    assert boxwright.load(detector_file).class_names == CLASS_NAMES
    assert round_trip(torch.neg, (torch.ones(1),), path).class_names == []
    with pytest.raises(TypeError, match="class_names"):
        boxwright.export(torch.neg, (torch.ones(1),), path, "cat")


def test_threads_copies_and_a_deleted_file(detector_file, path):
    path.write_bytes(detector_file.read_bytes())
    loaded, images = boxwright.load(path, threads=1), [photo(size=(40 + 9 * i, 90)) for i in range(6)]
    others = [boxwright.load(path, threads=3), pickle.loads(pickle.dumps(loaded))]
    path.unlink()
    expected = loaded(images)
    with ThreadPoolExecutor(3) as pool:
        assert_same([each for (each,) in pool.map(lambda image: loaded([image]), images)], expected, tolerance=0)
    assert_same([other(images) for other in others], [expected] * 2, tolerance=0)
    with pytest.raises(ValueError, match="threads: expected an integer from 1"):
        boxwright.load(detector_file, threads=0)


WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
import boxwright, numpy
(found,) = boxwright.load(sys.argv[1])([numpy.load(sys.argv[2])])
print(found["labels"].tolist())
try:
    boxwright.compile
except ImportError as error:
    print(error)
"""


def test_loading_needs_no_torch(detector_file, tmp_path):
    np.save(tmp_path / "photo.npy", photo().numpy())
    command = [sys.executable, "-c", WITHOUT_TORCH, detector_file, tmp_path / "photo.npy"]
    labels, complaint = subprocess.check_output(command, text=True).splitlines()
    assert labels == str(boxwright.load(detector_file)([photo()])[0]["labels"].tolist()) != "[]"
    assert "pip install 'boxwright[torch]'" in complaint
