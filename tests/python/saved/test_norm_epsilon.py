"""A checkpoint does not say which epsilon its norms were trained with."""

import pytest
import torch
import torchvision

from boxwright._cli.main import main
from boxwright._export import export

NAME = "retinanet_resnet50_fpn"


@pytest.fixture(scope="module")
def state():
    """Its tensors are views of one number each, which keeps the files small."""
    with torch.device("meta"):
        model = torchvision.models.get_model(NAME, weights_backbone=None, num_classes=3)
    return {name: torch.ones((), dtype=each.dtype).expand(each.shape) for name, each in model.state_dict().items()}


@pytest.mark.parametrize(
    ("variance", "is_frozen", "flags", "epsilon", "is_told"),
    [
        (1e-6, True, [], None, True),
        (1e-6, True, ["--norm-eps", "0"], 0, False),
        (1e-6, False, [], 1e-5, False),
        (0.0, True, [], 1e-5, False),
        (1.0, True, [], 1e-5, True),
    ],
)
def test_an_epsilon_that_matters_is_not_guessed(
    variance, is_frozen, flags, epsilon, is_told, state, path, monkeypatch, capsys
):
    exported = []
    monkeypatch.setattr(export, "export_with_properties", lambda model, *_: exported.append(model) or path.touch())
    tuned = {name: each for name, each in state.items() if not (is_frozen and name.endswith("num_batches_tracked"))}
    tuned["backbone.body.bn1.running_var"] = torch.tensor([variance] + 63 * [1.0])
    torch.save(tuned, path.with_name("tuned.pth"))

    status = main(["export", NAME, "--weights", str(path.with_name("tuned.pth")), *flags, "-o", str(path)])
    message = capsys.readouterr().err
    assert ("--norm-eps 0 " in message and "--norm-eps 1e-05" in message) == is_told
    assert status == (2 if epsilon is None else 0)
    epsilons = {each.eps for model in exported for each in model.modules() if hasattr(each, "running_var")}
    assert epsilons == {epsilon} - {None}
