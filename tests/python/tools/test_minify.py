"""minify finds each planted fault, names its stage, and writes a script that shows it."""

import json
import runpy

import pytest
import torch
from torch import nn

import boxwright
import faults
from boxwright._capture.importer import Importer
from boxwright._cli.main import main
from support import narrow_detector, small_detector
from tools import workload


class Picker(nn.Module):
    """Has a norm to fold, a residual, a size that depends on data, and a decision."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2))
        self.block = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.GroupNorm(4, 16))
        self.head = nn.Linear(16, 4)
        self.stem[1].running_var.uniform_(0.5, 2)

    def forward(self, images):
        x = self.stem(images)
        rows = (x + self.block(x)).permute(0, 2, 3, 1).flatten(0, 2)
        scores = self.head(rows).softmax(1)
        return scores[scores[:, 0] > 0.2].cumsum(0)


def picker():
    return Picker().eval(), (torch.randn(2, 3, 20, 24),)


def status_of(script):
    with pytest.raises(SystemExit) as stopped:
        runpy.run_path(str(script))
    return stopped.value.code


def assert_minified(fault, model, args, tmp_path, failure, culprit, in_backward=False, **options):
    script = tmp_path / "repro.py"
    with fault:
        found = boxwright.minify(model, args, path=script, **options)
        assert (found.failure, found.culprit, found.in_backward) == (failure, culprit, in_backward), str(found)
        assert status_of(script) == 1
    assert status_of(script) == 0
    assert not found.ok
    assert 1 <= len(found.ops) <= 5, str(found)
    assert script.stat().st_size < 20_000
    return found


WRONG, BACKWARD = "wrong result", True
RELU_AT_A_HALF = faults.bad_rewrite("fuse_epilogues", r"clamp=\[0.0", "clamp=[0.5")


def slightly(result):
    result *= 1.002


@pytest.mark.parametrize(
    ("fault", "failure", "culprit"),
    [
        (faults.wrong_kernel("conv", r"\[16, 16, 3, 3\]"), WRONG, "kernel conv"),
        (faults.wrong_kernel("cumsum", act=slightly), WRONG, "kernel cumsum"),
        (faults.wrong_kernel("softmax", act=faults.throw), "exception", "kernel softmax"),
        (faults.wrong_kernel("max_pool", act=faults.crash), "crash", "kernel max_pool"),
        (RELU_AT_A_HALF, WRONG, "fuse_epilogues"),
        (faults.failing_pass("limit_sorts", "group_norm"), "exception", "limit_sorts"),
        (faults.failing_pass("sink_permutes", r"(?s)conv.*group_norm", faults.crash), "crash", "sink_permutes"),
    ],
)
def test_a_fault_is_shrunk_and_blamed(fault, failure, culprit, tmp_path):
    assert_minified(fault, *picker(), tmp_path, failure, culprit)


@pytest.mark.parametrize(
    ("fault", "failure", "culprit", "in_backward"),
    [
        (faults.wrong_kernel("conv_weight_gradient"), WRONG, "kernel conv_weight_gradient", BACKWARD),
        (faults.wrong_kernel("max_pool_gradient", act=faults.crash), "crash", "kernel max_pool_gradient", BACKWARD),
        (faults.bad_rewrite("differentiate", r"= sub\(", "= add("), WRONG, "differentiate", BACKWARD),
        (faults.failing_pass("fuse_epilogues", "conv_transpose"), "exception", "fuse_epilogues", BACKWARD),
        (faults.wrong_kernel("linear"), WRONG, "kernel linear", not BACKWARD),
    ],
)
def test_faults_in_training(fault, failure, culprit, in_backward, tmp_path):
    model, args = picker()
    model.block.train()
    model.training = True
    assert_minified(fault, model, args, tmp_path, failure, culprit, in_backward)
    assert all(weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize("training", [False, True])
def test_a_sound_model_is_left_in_peace(training, tmp_path):
    model, args = picker()
    before = model.stem[1].running_mean.clone()
    found = boxwright.minify(model.train(training), args, path=tmp_path / "repro.py")
    assert (found.ok, found.graphs, found.culprit, found.path) == (True, 1, None, None)
    assert "boxwright verify" in str(found)
    assert not list(tmp_path.iterdir())
    assert torch.equal(model.stem[1].running_mean, before)


def test_the_tensors_shrink_as_far_as_the_fault_allows(tmp_path):
    def from_five_channels(result):
        result[..., 4:] += 1

    found = assert_minified(
        faults.wrong_kernel("conv", act=from_five_channels), *picker(), tmp_path, WRONG, "kernel conv_planes"
    )
    assert found.ops == ["conv_planes"]
    assert "shape=[1, 1, 1, 1]}" in found.graph
    assert "shape=[5]}" in found.graph
    assert found.origins[0].startswith("stem.0")


def test_a_fault_that_needs_symbolic_sizes_keeps_them(tmp_path):
    fault = faults.wrong_kernel("group_norm", r"\bs\d")
    assert "size s" in assert_minified(fault, *picker(), tmp_path, WRONG, "kernel group_norm").graph


def test_a_crash_that_only_a_smaller_case_meets(tmp_path):
    def worse_when_small(result):
        result += 1
        if result.size == 1:
            faults.crash()

    fault = faults.wrong_kernel("cumsum", act=worse_when_small)
    found = assert_minified(fault, lambda x: x.cumsum(0), (torch.randn(9),), tmp_path, WRONG, "kernel cumsum")
    assert "shape=[2]}" in found.graph


def test_a_fault_in_a_later_call_beside_a_fallback(tmp_path):
    class Chatty(Picker):
        def forward(self, images):
            print(end="")
            return super().forward(images) if len(images) > 2 else self.stem(images)

    model, (images,) = Chatty().eval(), picker()[1]
    with faults.wrong_kernel("linear"):
        assert boxwright.minify(model, (images,)).ok
        assert boxwright.minify(boxwright.compile(model), (images,), (images.repeat(2, 1, 1, 1),)).ops == ["linear"]


def test_a_crash_in_a_graph_that_a_capture_runs(tmp_path):
    def branching(x):
        return x + 1 if x.softmax(0)[0] > 0.5 else x

    fault = faults.wrong_kernel("softmax", act=faults.crash)
    assert_minified(fault, branching, (torch.randn(9),), tmp_path, "crash", "kernel softmax")


@pytest.mark.full
def test_a_hang(tmp_path):
    fault = faults.wrong_kernel("softmax", act=faults.hang)
    assert_minified(
        fault, lambda x: (x + 1).softmax(0), (torch.randn(2),), tmp_path, "hang", "kernel softmax", timeout=4
    )


@pytest.mark.parametrize("failure", ["exception", "crash"])
def test_a_fault_in_the_importer_is_named_but_has_no_script(failure, monkeypatch):
    def call(importer, name, *others):
        if name == "cumsum" and failure == "crash":
            faults.crash()
        if name == "cumsum":
            raise boxwright.InternalError("cumsum: a planted fault")
        return super(Importer, importer).call(name, *others)

    # A capture must not take the planted fault for the model's code.
    monkeypatch.setattr(Importer, "call", lambda *given: boxwright._native.run_untraced(call, *given), raising=False)
    found = boxwright.minify(*picker())
    assert (found.failure, found.culprit, found.script) == (failure, "capture", "")
    assert ("SIGSEGV" if failure == "crash" else "cumsum: a planted fault\n  at test_minify.py") in str(found)


def test_the_callers_mistakes_are_not_bugs(tmp_path):
    model, (images,) = picker()
    with pytest.raises(boxwright.InputError, match="channels"):
        boxwright.minify(model, (images[:, :2],))
    with pytest.raises(IndexError):
        boxwright.minify(lambda x, index: x[index], (images, torch.tensor([7])))
    with pytest.raises(TypeError, match="a tuple of arguments"):
        boxwright.minify(model, images)
    with pytest.raises(ValueError, match="timeout"):
        boxwright.minify(model, (images,), timeout=0)
    with pytest.raises(OSError, match="cannot write"):
        boxwright.minify(model, (images,), path=tmp_path / "missing" / "repro.py")


def test_the_command_and_its_script_in_a_new_process(tmp_path, capsys):
    script, fault = tmp_path / "repro.py", "wrong_kernel('linear')"
    command = ["minify", f"{__file__}:picker", "-o", str(script)]
    assert main(command) == 0
    assert "No fault" in capsys.readouterr().out
    with faults.wrong_kernel("linear"):
        assert main([*command, "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    assert (found["culprit"], found["ops"], found["path"]) == ("kernel linear", ["linear"], str(script))
    repeated = faults.run_python(fault, script, "--here", cwd=tmp_path)
    assert (repeated.returncode, repeated.stdout) == (1, f"back end: wrong result: {found['message']}\n")
    assert main([*command[:3], str(tmp_path)]) == 2


def detector_faults():
    wrong_tail = faults.wrong_kernel("conv", r"\[128, 128, 3, 3\]")
    yield pytest.param(wrong_tail, WRONG, "kernel conv", id="conv")
    for fault, failure, culprit in [
        (RELU_AT_A_HALF, WRONG, "fuse_epilogues"),
        (
            faults.bad_rewrite("fold_norms", r"= mul(\(.*\) : float32\[\d+, \d+, 3, 3\])", r"= div\1"),
            WRONG,
            "fold_norms",
        ),
        (faults.bad_rewrite("limit_nms", r"limit=\d+", "limit=2"), WRONG, "limit_nms"),
        (faults.wrong_kernel("roi_align"), WRONG, "kernel roi_align"),
        (faults.wrong_kernel("paste_masks", act=faults.crash), "crash", "kernel paste_masks"),
        (faults.failing_pass("hoist_gathers", "conv_transpose"), "exception", "hoist_gathers"),
    ]:
        yield pytest.param(fault, failure, culprit, id=culprit, marks=pytest.mark.full)


@pytest.mark.parametrize(("fault", "failure", "culprit"), list(detector_faults()))
def test_a_fault_in_mask_rcnn(fault, failure, culprit, tmp_path):
    model = narrow_detector("maskrcnn_resnet50_fpn")
    assert_minified(fault, model, ([workload.photo()],), tmp_path, failure, culprit)


@pytest.mark.full
def test_mask_rcnn_itself_is_not_accused():
    found = boxwright.minify(small_detector("maskrcnn_resnet50_fpn"), ([workload.photo()],))
    assert found.ok, str(found)
