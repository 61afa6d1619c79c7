"""The rules of the package's layers that import-linter cannot check. See docs/internals/python-package.md."""

import ast
import importlib.util
import re
import typing

import pytest
import torch

from boxwright._guards import code_kinds
from tools.paths import ROOT

PACKAGE = ROOT / "python" / "boxwright"
SOURCES = {path.relative_to(PACKAGE): path.read_text() for path in sorted(PACKAGE.rglob("*.py"))}
LAYERS = re.findall(r'"(.*)"', re.search(r"^layers = \[(.*?)\]", (ROOT / "pyproject.toml").read_text(), re.S | re.M)[1])
DEPTHS = {name: depth for depth, layer in enumerate(LAYERS) for name in layer.split(" | ")}


def is_private(name):
    return re.fullmatch(r"_[A-Za-z]\w*", name) is not None


def names_private_to_pytorch():
    """The installed version is asked."""
    module, tensor = torch.nn.Conv2d(1, 1, 1), torch.zeros(1)
    compiled = torch.compile(module, backend="eager"), torch.compile(lambda: None, backend="eager")
    owners = torch, torch._C, tensor, tensor.untyped_storage(), module, torch.ops.aten.add.Tensor, *compiled
    names = {name for owner in (*owners, torch.SymInt) for name in (*dir(owner), *getattr(owner, "_modules", ()))}
    return set(filter(is_private, names)) - set(dir(typing.SupportsInt))  # Some of PyTorch's classes are generic.


PRIVATE = names_private_to_pytorch()
OPS = {name.partition("::")[2].partition(".")[0].rstrip("_") for name in torch._C._dispatch_get_all_op_names()}
# A string may name an ATen op, such as `_softmax`, or a layer of Boxwright's, such as `_export`.
PRIVATE_IN_STRINGS = PRIVATE - OPS - set(DEPTHS) | {"_version"}


def dotted_name(node, imported):
    if isinstance(node, ast.Attribute):
        return f"{dotted_name(node.value, imported)}.{node.attr}"
    return imported.get(node.id, node.id) if isinstance(node, ast.Name) else "?"


def imports_in(tree):
    """Each name that an import binds, with what it stands for, and then the whole path that is imported."""
    for node in ast.walk(tree):
        for each in node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else ():
            path = f"{node.module}.{each.name}" if isinstance(node, ast.ImportFrom) else each.name
            yield each.asname or each.name, path


def strings_in(tree):
    return [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def is_inside_pytorch(path):
    package, *parts = path.split(".")
    return package == "torch" and any(
        is_private(part) or part in ("version", "__version__", "experimental") for part in parts
    )


def insides_of_pytorch_in(source):
    tree = ast.parse(source)
    imported = dict(imports_in(tree))
    found = list(filter(is_inside_pytorch, imported.values()))
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            path = dotted_name(node, imported)
            if is_inside_pytorch(path) or (node.attr in PRIVATE and path != f"self.{node.attr}"):
                found.append(path)
        elif isinstance(node, ast.FunctionDef) and node.name == "__torch_dispatch__":
            found.append(node.name)
    words = [text for text in strings_in(tree) if " " not in text]
    return found + [word for word in words if is_inside_pytorch(word) or PRIVATE_IN_STRINGS & {*word.split(".")}]


def layers_named_in(source):
    """In strings, as `importlib` and `sys.modules` take them."""
    matches = [re.fullmatch(r"boxwright\.(\w+)[\w.]*", each) for each in strings_in(ast.parse(source))]
    return {match[1] for match in matches if match and match[1] in DEPTHS}


def test_only_two_packages_know_pytorchs_insides():
    others = {path: source for path, source in SOURCES.items() if path.parts[0] not in ("_torch", "_dynamo")}
    assert {str(path): found for path, source in others.items() if (found := insides_of_pytorch_in(source))} == {}


@pytest.mark.parametrize(
    "source",
    [
        "torch._C.DisableTorchFunction()",
        "import torch.utils._pytree",
        "from torch.utils._python_dispatch import TorchDispatchMode",
        "from torch import _C",
        "import torch.nn.functional as F; F._verify_batch_size",
        "def f():\n from torch.autograd import forward_ad; return forward_ad._current_level",
        "model.head._modules",
        "self.layer._forward_hooks",
        "tensor._version",
        "op._schema",
        "getattr(model, '_compiled_call_impl')",
        "operator.attrgetter('_version')",
        "name.removeprefix('_orig_mod.')",
        "sys.modules.get('torch._dynamo.utils')",
        "torch.__version__ >= '2.11'",
        "class Mode:\n def __torch_dispatch__(self): pass",
    ],
)
def test_a_private_name_is_found(source):
    assert insides_of_pytorch_in(source)


def test_no_string_names_a_higher_layer():
    assert layers_named_in("importlib.import_module(f'boxwright._tools.{name}')") == {"_tools"}
    for path, source in SOURCES.items():
        own = DEPTHS.get(path.parts[0].removesuffix(".py"), 0)
        assert all(DEPTHS[layer] >= own for layer in layers_named_in(source)), path


def test_nothing_patches_with_the_tests_library():
    patching = [path for path, text in SOURCES.items() for _, name in imports_in(ast.parse(text)) if "unittest" in name]
    assert patching == []


def test_there_are_few_loose_modules():
    assert len([path for path in SOURCES if len(path.parts) == 1]) <= 10


def test_the_modules_that_a_capture_treats_apart_exist():
    assert all(importlib.util.find_spec(f"boxwright.{name}") for name in code_kinds._OF_BOXWRIGHT if name)
