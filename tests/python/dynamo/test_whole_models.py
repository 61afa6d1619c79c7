"""Known detectors through torch.compile."""

import copy
import gc
import inspect
import pickle
import weakref

import pytest
import torch
import torchvision
from torch import nn

import boxwright
from agreement import assert_agree
from support import DETECTORS, assert_same, counting_programs, dynamo_graphs, narrow_detector, through_dynamo
from tools.workload import PHOTOS, photo


def photos(count):
    return [photo(PHOTOS[index % 5], (120 + 7 * index, 200 - 9 * index)) for index in range(count)]


@pytest.mark.parametrize("name", DETECTORS)
@pytest.mark.parametrize("fullgraph", [False, True])
def test_one_program_and_no_dynamo_graph(name, fullgraph):
    model = narrow_detector(name)
    fast = through_dynamo(model, fullgraph=fullgraph)
    with counting_programs() as programs:
        assert_agree(model, fast, [photo()], [photo(size=(500, 333))])
    assert (len(programs), dynamo_graphs()) == (1, 0)


@pytest.mark.parametrize("fullgraph", [False, True])
@torch.no_grad()
def test_a_detector_inside_other_code(fullgraph):
    model = narrow_detector("maskrcnn_resnet50_fpn")

    def detect(images):
        (found,) = model([images[0].flip(2)])
        return [{**found, "boxes": found["boxes"] + 1, "masks": found["masks"] * images[0][0]}]

    fast = through_dynamo(detect, fullgraph=fullgraph, dynamic=True)
    with counting_programs() as programs:
        assert_agree(detect, fast, *([image] for image in photos(3)))
    assert len(programs) == 1 if fullgraph else len(programs) <= 5


class Toy(nn.Module):
    """Dynamo cannot trace this whole."""

    def __init__(self):
        super().__init__()
        self.gain, self.threshold = nn.Parameter(torch.rand(())), 0.2

    def forward(self, inputs):
        x = inputs["image"] * self.gain
        kept = x[x > self.threshold]
        return Found(kept, (x.shape[0], inputs["height"]), "toy") if x.sum() >= 0 else None


class Found:
    def __init__(self, values, size, name):
        self.values, self.size, self.name = values, size, name


class Listing(Toy):
    def forward(self, inputs):
        return [super().forward(inputs).values * 2]


boxwright.register_adapter(models=[Toy])


@pytest.mark.parametrize("dynamic", [None, True])
@torch.no_grad()
def test_objects_and_sizes_in_the_results_of_two_models_in_one_graph(dynamic):
    first, second = Toy(), Listing()

    def both(x, height):
        inputs = {"image": x + 1, "height": height}
        return first(inputs), second(inputs)

    fast = through_dynamo(both, fullgraph=True, dynamic=dynamic)
    for size, first.threshold in ((4, 0.2), (6, 9.0), (7, 0.4)):
        x = torch.rand(size)
        (found, listed), (expected, expected_list) = fast(x, size + 3), both(x, size + 3)
        assert type(found) is Found
        assert_same([vars(found), listed], [vars(expected), expected_list])


@torch.no_grad()
def test_a_write_before_the_model_happens_once_under_fullgraph():
    model, x = Toy(), torch.ones(3)
    through_dynamo(lambda x: model({"image": x.mul_(2), "height": 1}), fullgraph=True)(x)
    assert x.tolist() == [2, 2, 2]


def test_a_changed_structure_is_an_error_under_fullgraph():
    model = Toy().requires_grad_(False)
    fast = through_dynamo(lambda x: model({"image": x, "height": 1}), fullgraph=True)
    fast(torch.ones(3))
    with pytest.raises(boxwright.UnsupportedError, match="changed its structure"):
        fast(-torch.ones(3))


@torch.no_grad()
def test_other_ways_to_compile_and_a_subclass():
    inputs = {"image": torch.rand(5), "height": 2}
    in_place, by_method, hooked = Listing(), Listing(), Listing()
    in_place.compile(backend="boxwright")
    hooked.register_forward_hook(lambda module, args, result: result)
    for model, fast in (
        (in_place, in_place),
        (by_method, through_dynamo(by_method.forward)),
        (hooked, through_dynamo(hooked)),
    ):
        with counting_programs() as programs:
            assert_same(fast(inputs), model.forward(inputs))
        assert len(programs) == 1
    assert dynamo_graphs() == 0


@torch.no_grad()
def test_eager_and_other_backends_are_left_alone():
    model, inputs, graphs = Toy(), {"image": torch.rand(5), "height": 2}, []

    def other(graph, _inputs):
        graphs.append(graph)
        return graph

    through_dynamo(model)(inputs)
    with counting_programs() as programs:
        expected = model(inputs)
        assert_same(vars(torch.compile(model, backend=other)(inputs)), vars(expected))
        assert_same(vars(torch.compile(lambda x: model(x), backend=other)(inputs)), vars(expected))
    assert any("mul" in graph.code or "*" in graph.code for graph in graphs)
    assert programs == []


@pytest.mark.filterwarnings("ignore")
@torch.no_grad()
def test_a_wrapped_class_keeps_its_source_and_can_be_scripted():
    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None).eval()
    through_dynamo(model)
    assert hasattr(type(model).forward, "__wrapped__")
    images = [photo(PHOTOS[0], (64, 64))]
    assert inspect.getsource(type(model).forward) in inspect.getsource(torchvision.models.detection.ssd)
    if hasattr(torch.jit, "script"):  # The newest PyTorch has dropped it.
        assert_same(torch.jit.script(model)(images)[1], model(images))


@torch.no_grad()
def test_a_compiled_model_can_be_copied_pickled_and_freed():
    model, inputs = Listing(), {"image": torch.rand(5), "height": 2}
    through_dynamo(model)(inputs)
    assert b"boxwright." not in pickle.dumps(model)
    for twin in (copy.copy(model), copy.deepcopy(model)):
        twin.threshold = 0.0
        assert_same(through_dynamo(twin)(inputs), twin(inputs))
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_an_unknown_mode_lists_the_valid_ones():
    with pytest.raises(ValueError, match=r"one of \['default', 'max-autotune'\]"):
        torch.compile(Toy(), backend="boxwright", mode="fastest")({"image": torch.rand(5), "height": 2})
