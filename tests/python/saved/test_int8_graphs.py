"""The native side of `quantize`: which layers it finds, what their files hold, and what runs."""

import json
import os
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
import torch.nn.functional as F
from torch import nn

import boxwright
from boxwright import _native
from saving import CLASS_NAMES, forge, split, tiny_mask_rcnn
from support import narrow_detector
from tools.workload import photo

DATA = Path(__file__).parent / "data"


def calibrated(path, examples):
    quantizer = _native.Quantizer(os.fsencode(path), 1, True)
    observing = quantizer.observing(1, True)
    for example in examples:
        observing.run([np.asarray(example)], 1, True)
    return quantizer


def quantized(model, examples, path, chosen=lambda layer: True):
    boxwright.export(model, (examples[0],), path)
    quantizer = calibrated(path, examples)
    out = path.with_name("int8.bxw")
    quantizer.write(os.fsencode(out), [i for i, layer in enumerate(quantizer.layers) if chosen(layer)], {})
    return quantizer, out


def steps_of(path, x):
    return Counter(each.name for each in boxwright.load(path, threads=1).profile(x).kernels)


def relative_error(found, expected):
    return float((found - expected).norm() / expected.norm())


def block(inputs, outputs, kernel=1, stride=1):
    norm = nn.BatchNorm2d(outputs)
    nn.init.uniform_(norm.weight, 1, 3)
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), norm, nn.SiLU())


class Neck(nn.Module):
    """A split, a residual, pooling, upsampling and concatenations, as in a YOLO."""

    def __init__(self):
        super().__init__()
        self.first, self.inner, self.mix = block(8, 32), block(16, 16, 3), block(48, 16)
        self.down, self.top, self.head = block(16, 16, 3, 2), block(48, 16), nn.Conv2d(16, 4, 1)

    def forward(self, x):
        a, b = self.first(x).chunk(2, 1)
        fine = self.mix(torch.cat([a, b, b + self.inner(b)], 1))
        coarse = self.down(fine)
        coarse = F.interpolate(torch.cat([coarse, F.max_pool2d(coarse, 3, 1, 1)], 1), scale_factor=2.0)
        return self.head(self.top(torch.cat([coarse, fine], 1)))


def images(count=4):
    return list(torch.randn(count, 2, 8, 12, 16))


@torch.no_grad()
def test_activations_stay_bytes_from_the_first_layer_to_the_last(path):
    model, (x, *examples) = Neck().eval(), images(5)
    quantizer, out = quantized(model, examples, path, lambda layer: not layer.is_last)
    assert [layer.name for layer in quantizer.layers if layer.is_last] == ["head.weight"]
    assert quantizer.layers[3].name == "down.0.weight"
    assert quantizer.layers[3].multiply_adds == 4 * 2 * 6 * 8 * model.down[0].weight.numel()
    steps = steps_of(out, x)
    assert (steps["quantize"], steps["int8_conv"], steps["conv"]) == (1, 5, 1)
    assert not steps["dequantize"] + steps["round_to_grid"]
    assert 0 < relative_error(boxwright.load(out)(x), model(x)) < 0.05
    assert boxwright.load(out)(x[:0]).shape == (0, 4, 12, 16)
    assert not any("running_var" in name for name in split(out)[0])


@torch.no_grad()
def test_any_layers_may_be_chosen_and_the_file_is_that_model(path):
    model, examples = Neck().eval(), images()
    quantizer, out = quantized(model, examples, path)
    x, kept = examples[0], []
    for chosen in ([], [0], [1, 2], [0, 2, 4], [0, 1, 3, 5], [0, 1, 2, 3, 4, 5]):
        kept.append(quantizer.model(chosen, 1, True))
        (found,) = kept[-1].run([x.numpy()], 1, True)
        assert relative_error(torch.as_tensor(found), model(x)) < (0.05 if chosen else 1e-5)
        quantizer.write(os.fsencode(out), chosen, {})
        np.testing.assert_array_equal(boxwright.load(out, threads=2)(x.numpy()), found)
        assert split(out)[0]["__metadata__"]["format_version"] == ("3" if chosen else "2")
    with pytest.raises(boxwright.InputError, match="no layer 6"):
        quantizer.model([6], 1, True)
    with pytest.raises(boxwright.InputError, match="in int8 already"):
        _native.Quantizer(os.fsencode(out), 1, True)


@torch.no_grad()
def test_layers_in_branches_and_loops(path):
    shared, positive, never = nn.Linear(16, 16), nn.Linear(16, 16), nn.Linear(16, 16)

    def model(x):
        rows = torch.cat([shared(x[i : i + 1] * (i + 1)) for i in range(x.shape[0])])
        return shared(positive(rows).relu()) if x.sum() > 0 else never(rows)

    examples = [torch.rand(rows, 16) for rows in (5, 3, 4)]
    quantizer, out = quantized(model, examples, path)
    assert sorted((each.multiply_adds / 256, each.can_be_int8) for each in quantizer.layers) == [
        (0, False),
        (12, True),
        (24, True),
    ]
    assert steps_of(out, examples[1])["int8_linear"] == 3 + 2
    for x in (examples[0], -examples[0] * torch.eye(5, 16) * 0.001):
        assert relative_error(boxwright.load(out)(x), model(x)) < 0.03


@torch.no_grad()
def test_a_shared_layer_keeps_an_input_that_is_far_smaller_than_another(path):
    shared = nn.Conv2d(8, 16, 3, bias=False)

    def model(x):
        return shared(x.relu()), shared(x.abs() * 500), shared(x.sigmoid())

    examples = images()
    _, out = quantized(model, examples, path)
    for found, expected in zip(boxwright.load(out)(examples[0]), model(examples[0]), strict=True):
        assert 0 < relative_error(found, expected) < 0.03


@torch.no_grad()
def test_a_layer_is_in_int8_though_each_call_shifts_its_channels(path):
    conv, linear = nn.Conv2d(8, 16, 3), nn.Linear(16, 16)

    def model(x):
        features = (conv(x) + x[0, 0, 0].view(1, 16, 1, 1)).relu()
        return linear(features.permute(0, 2, 3, 1)) - x[0, 0, 1, 0]

    examples = images()
    _, out = quantized(model, examples, path)
    steps, loaded = steps_of(out, examples[0]), boxwright.load(out)
    assert (steps["int8_conv"], steps["int8_linear"]) == (1, 1)
    for x in examples:
        assert relative_error(loaded(x), model(x)) < 0.03


def test_a_detector_keeps_all_but_its_weights(detector_file, path):
    quantizer = calibrated(detector_file, [photo()])
    last = {layer.name.removesuffix(".weight").rpartition(".")[2] for layer in quantizer.layers if layer.is_last}
    assert last == {"cls_logits", "bbox_pred", "cls_score", "mask_fcn_logits"}
    quantizer.write(os.fsencode(path), range(len(quantizer.layers)), {"note": "small"})
    before, after = (split(each)[0]["__metadata__"] for each in (detector_file, path))
    assert all(before[key] == after[key] for key in ("call", "inputs", "outputs"))
    assert json.loads(after["properties"]) == {**json.loads(before["properties"]), "note": "small"}
    loaded = boxwright.load(path)
    assert loaded.class_names == CLASS_NAMES
    assert len(loaded([photo().numpy()])[0]["masks"]) > 0


def test_a_detector_with_half_weights_keeps_its_threshold_through_it_all(path):
    boxwright.export(boxwright.detector(tiny_mask_rcnn(), score_threshold=0.25), ([photo()],), path, weights="float16")
    quantizer = calibrated(path, [photo()])
    layers = range(len(quantizer.layers))
    models = [quantizer.model(layers, 1, True, score_threshold=each) for each in (1.0, None, 0.0, 1.0)]
    assert [len(model.run([photo().numpy()], 1, True)[0]) > 0 for model in models] == [False, True, True, False]
    quantizer.write(os.fsencode(path), layers, {})
    assert boxwright.load(path).score_threshold == 0.25
    assert len(boxwright.load(path)([photo()])[0]["boxes"]) > 0
    assert len(boxwright.load(path, score_threshold=1)([photo()])[0]["boxes"]) == 0


@torch.no_grad()
def test_a_model_of_a_half_type(path):
    model = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 4)).eval().half()
    x = torch.randn(32, 16).half()
    _, out = quantized(model, [x], path, lambda layer: not layer.is_last)
    assert steps_of(out, x)["int8_linear"] == 1
    assert relative_error(boxwright.load(out)(x).float(), model.float()(x.float())) < 0.03


def test_a_shared_head_still_runs_its_levels_as_one_and_skips_pixels(path):
    boxwright.export(narrow_detector("retinanet_resnet50_fpn"), ([photo()],), path)
    quantizer, out = calibrated(path, [photo()]), path.with_name("int8.bxw")
    quantizer.write(os.fsencode(out), [i for i, layer in enumerate(quantizer.layers) if not layer.is_last], {})
    before, after = (boxwright.load(each, threads=1).profile([photo()]).kernels for each in (path, out))

    def savings(kernels):
        return sorted(
            ("sparse" in each.detail, " more" in each.detail)
            for each in kernels
            if "head" in each.module and each.flops
        )

    assert savings(after) == savings(before)
    assert not [each for each in after if each.name == "quantize" and "layer_blocks" in each.module]
    assert any(each.name == "int8_conv" and "sparse" in each.detail for each in after)
    assert any(each.name == "int8_conv" and "and 4 more" in each.detail for each in after)


def test_a_distribution_and_its_mean_are_predictions_and_so_are_boxes_that_are_refined(path):
    names = ("features", "bins", "mean", "deltas", "embed", "scores", "coefficients")
    model = nn.ModuleDict({name: nn.Linear(4, 4) for name in names}).eval()

    def forward(x):
        features = model.features(x).relu()
        boxes = model.deltas(features).sigmoid()
        masks = model.coefficients(features) @ features.T
        return masks, boxes, model.mean(model.bins(features).softmax(-1)), model.scores(model.embed(boxes).relu())

    model.forward = forward
    quantizer, _ = quantized(model, [torch.randn(3, 4)], path)
    assert {layer.name for layer in quantizer.layers if not layer.is_last} == {"features.weight", "embed.weight"}


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 0.0])
def test_a_layer_whose_input_gives_no_range_stays_in_float(value, path):
    quantizer, out = quantized(nn.Linear(4, 4).eval(), [torch.zeros(2, 4), torch.full((2, 4), value)], path)
    assert [layer.can_be_int8 for layer in quantizer.layers] == [False]
    assert "x_grid" not in split(out)[0]["__metadata__"]["graph"]


@torch.no_grad()
def test_the_bias_makes_up_for_the_rounding_of_weights(path):
    layer = nn.Linear(64, 1).eval()
    layer.weight.fill_(1.4)[0, 0] = 127  # Each of the others loses 0.4.
    x = torch.randint(0, 256, (500, 64)) / 255
    _, out = quantized(layer, [x], path)
    assert abs((boxwright.load(out)(x) - layer(x)).mean()) < 0.05 * (63 * 0.4 * 0.5)


def grids_in(path):
    text = split(path)[0]["__metadata__"]["graph"]
    return [tuple(map(float, pair)) for pair in re.findall(r"grid=\[([^,]+), ([^\]]+)\]", text)]


def test_a_rare_outlier_is_clipped_a_little_and_a_common_one_is_not(path):
    x = torch.rand(1 << 18, 4)
    x[0, 0] = 100
    ((scale, zero),) = grids_in(quantized(nn.Linear(4, 1).eval(), [x], path)[1])
    assert zero == 0
    assert 20 < 255 * scale < 70
    x[:1000, 0] = 100
    assert grids_in(quantized(nn.Linear(4, 1).eval(), [x], path)[1]) == [(pytest.approx(100 / 255), 0)]


def test_a_file_of_format_3_means_what_the_manual_says():
    """The file must never be written again. It holds `last(y + second(y))` for `y = relu(first(x))`."""
    path = DATA / "format3.bxw"
    assert split(path)[0]["__metadata__"]["format_version"] == "3"
    tensors, (of_x, of_y, of_residual, of_sum) = safetensors.numpy.load_file(path), grids_in(path)

    def rounded(x, grid):
        scale, zero = np.float32(grid)
        return (np.nan_to_num(np.rint(x * (1 / scale)) + zero, nan=0).clip(0, 255) - zero) * scale

    def layer(name, x, grid):
        numbers, scales, bias = (tensors[f"{name}.weight.int8{part}"] for part in ("", "_scales", "_bias"))
        return rounded(x, grid) @ (numbers.reshape(len(scales), -1) * scales[:, None]).T + bias

    x = np.sin(np.arange(48, dtype=np.float32)).reshape(1, 2, 3, 8)
    x[0, 0, 0, :3] = np.nan, np.inf, -np.inf
    y = np.maximum(layer("first", x, of_x), 0)
    expected = layer("last", rounded(y, of_residual) + layer("second", y, of_y), of_sum)
    np.testing.assert_allclose(boxwright.load(path)(x), expected, atol=1e-5)


@pytest.mark.parametrize(
    "grid", ["0.0, 0.0", "-1.0, 0.0", "nan, 0.0", "1e+39, 0.0", "1.0, 256.0", "1.0, -1.0", "1.0, 0.5", "1.0, nan"]
)
@pytest.mark.parametrize("name", ["x_grid", "{grid"])
def test_a_forged_grid_is_refused(name, grid, path):
    header, data = split(DATA / "format3.bxw")
    metadata = header["__metadata__"]
    metadata["graph"] = re.sub(re.escape(name) + r"=\[.*?\]", f"{name}=[{grid}]", metadata["graph"], count=1)
    with pytest.raises(boxwright.ModelFileError, match="a grid's"):
        boxwright.load(forge(path, header, data))
