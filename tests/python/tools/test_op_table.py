import re

import pytest
import torch

import boxwright
from boxwright import _native
from boxwright._capture.ops import ANSWERED_HERE
from tools import op_table


def test_the_page_is_up_to_date():
    page = op_table.PAGE.read_text()
    assert op_table.up_to_date(page) == page, "run ./dev python -m tools.op_table"


def test_a_missing_op_makes_the_page_stale():
    page = op_table.PAGE.read_text()
    assert "`cumsum`, " in page
    assert op_table.up_to_date(page.replace("`cumsum`, ", "")) == page


def test_the_page_says_which_core_ops_are_left_out():
    names = (name.removeprefix("aten::").partition(".") for name in torch._C._dispatch_get_all_op_names())
    overloads = {
        getattr(getattr(torch.ops.aten, name), overload or "default"): name
        for name, _, overload in names
        if "::" not in name
    }
    core = {name for op, name in overloads.items() if torch.Tag.core in op.tags and not name.endswith("_backward")}
    by_pytorch = {"sym_numel", "sym_size"}  # It answers these from a traced tensor's sizes.
    left_out = {name for names in op_table.LEFT_OUT.values() for name in names.split()}
    assert core - {*_native.supported_ops(), *ANSWERED_HERE, *by_pytorch} == left_out & core
    assert len(core) > 100


def test_the_guide_adds_an_op_that_is_really_missing():
    message, name = re.search(
        r"(aten\.(\w+)\.default is not supported)", (op_table.PAGE.parents[1] / "internals/adding-an-op.md").read_text()
    ).groups()
    with pytest.raises(boxwright.UnsupportedError, match=message):
        boxwright.compile(getattr(torch, name), strict=True)(torch.ones(2), torch.ones(2))
