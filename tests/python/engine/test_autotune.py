import errno
import json
import os
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import nn

import boxwright
from agreement import assert_agree
from support import assert_same, mask_head, narrow_detector
from tools.workload import PHOTOS, photo


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BOXWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    with torch.no_grad():
        yield tmp_path / "cache"


def network(channels=32):
    return nn.Sequential(nn.Conv2d(32, channels, 3, padding=1), nn.ReLU(), nn.Conv2d(channels, 32, 3, 2))


def tuned(model):
    """The choice between bytecode and native loops is the subject of test_native_code.py."""
    return boxwright.compile(model, strict=True, mode="max-autotune", options={"codegen": "bytecode"})


def choices_in(cache):
    (file,) = cache.iterdir()
    return json.loads(file.read_text())


def algorithms(fast, x):
    return [kernel.detail.split()[0] for kernel in boxwright.profile(fast, x).kernels if kernel.name == "conv"]


def test_choices_are_made_once_for_each_size_bucket_and_kept(cache, capsys):
    model, x = network(), torch.randn(1, 32, 100, 100)
    assert_same(tuned(model)(x), model(x), 1e-4)
    assert "tuned 2 layers" in capsys.readouterr().err
    assert len(choices_in(cache)) == 2

    fast = tuned(model)
    fast(x)
    fast(torch.randn(1, 32, 101, 100))
    assert capsys.readouterr().err == ""
    fast(torch.randn(1, 32, 40, 40))
    assert len(choices_in(cache)) == 4


@pytest.mark.parametrize("algorithm", ["direct", "winograd_4x4"])
def test_a_stored_choice_is_followed(cache, algorithm):
    model, x = network()[:1], torch.randn(1, 32, 60, 60)
    tuned(model)(x)
    (file,) = cache.iterdir()
    file.write_text(json.dumps(dict.fromkeys(choices_in(cache), algorithm)))
    fast = tuned(model)
    assert algorithms(fast, x) == [algorithm]
    assert_same(fast(x), model(x), 1e-4)


def test_the_default_mode_ignores_the_cache(cache):
    boxwright.compile(network(), strict=True)(torch.randn(1, 32, 20, 20))
    assert not cache.exists()


DAMAGE = {
    "truncated": lambda text: text[: len(text) // 2].encode(),
    "binary": lambda text: bytes(range(256)),
    "other JSON": lambda text: b"[1, 2]",
    "wrong values": lambda text: json.dumps(dict.fromkeys(json.loads(text), 7)).encode(),
    "an algorithm for other layers": lambda text: json.dumps(
        dict.fromkeys(json.loads(text), "winograd_folded_4x4")
    ).encode(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_is_measured_again(cache, damage, capsys):
    model, x = network(), torch.randn(1, 32, 20, 20)
    tuned(model)(x)
    (file,) = cache.iterdir()
    file.write_bytes(DAMAGE[damage](file.read_text()))
    assert_same(tuned(model)(x), model(x), 1e-4)
    assert capsys.readouterr().err.count("tuned 2 layers") == 2
    assert len(choices_in(cache)) == 2


def test_models_that_share_a_cache_keep_each_others_choices(cache):
    first, second = tuned(network(32)), tuned(network(48))
    for fast in (first, second):
        fast(torch.randn(1, 32, 20, 20))
    assert len(choices_in(cache)) == 4


def test_a_cache_that_cannot_be_written(cache):
    cache.write_text("a file where the folder should be")
    model, x = network(), torch.randn(1, 32, 20, 20)
    with pytest.warns(RuntimeWarning, match="BOXWRIGHT_CACHE_DIR"):
        assert_same(tuned(model)(x), model(x), 1e-4)


@pytest.mark.parametrize("code", [errno.EROFS, errno.ENOSPC], ids=["read-only", "full"])
def test_a_cache_that_takes_no_more_is_still_read_and_stays_whole(cache, code, capsys, recwarn):
    def write_half(path, data):
        path.write_text(data[: len(data) // 2].decode())
        raise error

    model, error = network(), OSError(code, os.strerror(code))
    known, *others = (torch.randn(1, 32, side, side) for side in (20, 6, 45))
    tuned(model)(known)
    before, fast = choices_in(cache), tuned(model)
    capsys.readouterr()
    fault = (
        mock.patch("os.mkdir", side_effect=error)
        if code == errno.EROFS
        else mock.patch.object(Path, "write_bytes", write_half)
    )
    with fault:
        for x in (known, *others, *others):
            assert_same(fast(x), model(x), 1e-4)
    assert capsys.readouterr().err.count("tuned 2 layers") == len(others)
    assert [error.strerror in str(each.message) for each in recwarn] == [True]
    assert choices_in(cache) == before


def test_progress_that_cannot_be_logged():
    model, x = network(), torch.randn(1, 32, 20, 20)
    with mock.patch("sys.stderr", **{"write.side_effect": OSError(errno.ENOSPC, "full")}):
        assert_same(tuned(model)(x), model(x), 1e-4)


def test_an_empty_first_input_and_a_count_that_depends_on_data():
    head = mask_head()

    def function(x):
        return head(x[x[:, 0, 0, 0] > 0])

    fast = tuned(function)
    for x in (torch.empty(0, 256, 14, 14), -torch.rand(2, 256, 14, 14), torch.randn(6, 256, 14, 14)):
        assert_same(fast(x), function(x), 1e-4)
    assert boxwright.stats(fast).compilations == 1


def test_a_tuned_detector_agrees():
    model = narrow_detector("maskrcnn_resnet50_fpn")
    fast = boxwright.compile(model, strict=True, mode="max-autotune")
    assert_agree(model, fast, *([photo(name)] for name in PHOTOS))
