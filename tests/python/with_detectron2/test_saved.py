"""detectron2's models as files, from Python and from the command line."""

import pytest
import torch
from detectron2.data.transforms import ResizeShortestEdge
from pycocotools import mask as coco_masks
from torchvision.transforms.functional import to_pil_image
from zoo import NARROW, assert_agrees, detector, narrow_detector, picture

import boxwright
from agreement import is_exact
from boxwright._agreement.matching import compare, from_instances
from boxwright._cli.main import main
from saving import records_in, run_program
from support import assert_same
from tools.workload import DETECTRON2_CONFIGS, photo


def fields_of(instances):
    return {name: getattr(field, "tensor", field) for name, field in instances.get_fields().items()}


@pytest.mark.parametrize("name", DETECTRON2_CONFIGS)
def test_one_file_gives_what_the_compiled_model_does(name, tmp_path):
    model, path = detector(name), tmp_path / "model.bxw"
    boxwright.export(model, ([{"image": picture(3)["image"], "file_name": "a.jpg"}, picture(4)],), path)
    batch = [picture(0), {**picture(1), "file_name": "b.jpg", "image_id": 7}, {"image": picture(2)["image"]}]
    fast, results = boxwright.compile(model, strict=True), boxwright.load(path)(batch)
    for item, result in zip(batch, results, strict=True):
        found, expected = result["instances"], fast([item])[0]["instances"]
        assert_same(dict(found), {"image_size": expected.image_size, **fields_of(expected)}, tolerance=0)
    assert len(results[0]["instances"].scores) > 0


def export_command(folder, model, settings):
    torch.save({"model": model.state_dict(), "iteration": 9}, folder / "trained.pth")
    flags = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
    weights = ["--weights", str(folder / "trained.pth")]
    return main(["export", DETECTRON2_CONFIGS["mask_rcnn"], *weights, *flags, "-o", str(folder / "model.bxw")])


def test_a_config_runs_in_the_program_as_in_detectron2s_predictor(tmp_path):
    model, image = narrow_detector(), to_pil_image(photo())
    assert export_command(tmp_path, model, NARROW | {"INPUT.MIN_SIZE_TEST": 150, "INPUT.MAX_SIZE_TEST": 205}) == 0
    image.save(tmp_path / "photo.png")
    (record,) = records_in(run_program(tmp_path / "model.bxw", tmp_path / "photo.png").stdout)

    pixels = (255 * photo()).round().byte().flip(0).permute(1, 2, 0).numpy()
    resized = torch.tensor(ResizeShortestEdge(150, 205).get_transform(pixels).apply_image(pixels)).permute(2, 0, 1)
    batch, fast = [{"image": resized.float(), "height": 400, "width": 600}], boxwright.compile(model, strict=True)
    assert_agrees(model, fast, batch)
    expected = from_instances(fast(batch)[0]["instances"])
    masks = expected.pop("masks")
    assert is_exact(compare(expected, {key: torch.tensor(record[key]) for key in expected}))
    assert (torch.tensor(coco_masks.decode(record["masks"])).permute(2, 0, 1) != masks).sum() < masks.sum() / 100
    assert boxwright.load(tmp_path / "model.bxw").class_names[0] == "person"


def test_a_python_config(tmp_path):
    model = detector("fcos")
    torch.save({"model": model.state_dict()}, tmp_path / "trained.pth")
    (tmp_path / "config.py").write_text(
        "from detectron2.model_zoo import get_config\n"
        "from torch import nn\n"
        f"base = get_config({DETECTRON2_CONFIGS['fcos']!r})\n"
        "model, dataloader = base.model, base.dataloader\n"
        "model.head.norm = lambda channels: nn.GroupNorm(min(channels, 32), channels)\n"
    )
    arguments = [tmp_path / "config.py", "--weights", tmp_path / "trained.pth", "-o", tmp_path / "model.bxw"]
    assert main(["export", *map(str, arguments)]) == 0
    found = boxwright.load(tmp_path / "model.bxw")([picture(0)])[0]["instances"]
    fast = boxwright.compile(model, strict=True)
    assert_agrees(model, fast, [picture(0)])
    assert_same(found.scores, fast([picture(0)])[0]["instances"].scores, tolerance=0)
    assert b'shorter_side\\":\\"800' in (tmp_path / "model.bxw").read_bytes()


def test_weights_that_are_absent_or_do_not_fit_are_refused(tmp_path, capsys):
    assert export_command(tmp_path, narrow_detector(), NARROW | {"MODEL.ROI_HEADS.NUM_CLASSES": 3}) != 0
    assert "roi_heads.box_predictor.cls_score" in capsys.readouterr().err
    for config, message in [(DETECTRON2_CONFIGS["retinanet"], "--weights"), ("absent.yaml", "neither a file nor")]:
        assert main(["export", config, "-o", str(tmp_path / "model.bxw")]) != 0
        assert message in capsys.readouterr().err
    assert not (tmp_path / "model.bxw").exists()
