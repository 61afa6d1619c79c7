"""Writes the tables of docs/reference/ops.md from the importer's rules: `./dev python -m tools.op_table`."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable
from typing import NamedTuple

from boxwright import _native
from boxwright._capture.ops import ANSWERED_HERE
from tools.paths import ROOT

PAGE = ROOT / "docs" / "reference" / "ops.md"

# Adapters call these in the place of a library's functions. PyTorch has no such ops.
_OUR_OWN = ("blend_bytes", "paste_masks", "paste_sampled_masks", "resized_peaks")


class Limit(NamedTuple):
    """A form that a rule refuses. The tests of PyTorch's samples accept no other refusal."""

    ops: str
    form: str
    error: str  # A part of the message.


LIMITS = (
    Limit("addbmm_", "A tensor of another shape than the result's", "addbmm: the result has shape"),
    Limit("arange", "Float bounds with an integer dtype", "float bounds with an integer dtype"),
    Limit("as_strided", "A tensor that may not be contiguous, such as an argument", "strides or offset are not known"),
    Limit("batch_norm", "An empty tensor of one dimension", "2 to 64 dimensions, got"),
    Limit("_native_batch_norm_legit", "Running statistics", "aten._native_batch_norm_legit.default is not"),
    Limit("embedding", "`max_norm`, which writes to the weight", "aten.embedding_renorm_"),
    Limit("embedding gather", "Sparse gradients", "sparse gradients are not compiled"),
    Limit("grid_sampler_3d", "Bicubic sampling", "bicubic sampling needs a 4-D input"),
    Limit("rrelu", "Training mode", "training mode"),
    Limit("scatter scatter_reduce", "Reducing by a product", "reducing by a product"),
    Limit("unique", "`dim`", "aten.unique_dim"),
    Limit("unique_consecutive", "`dim`, on a tensor of several dimensions", "comparing whole slices"),
)

# The rest of the Core ATen set, apart from the backward ops.
LEFT_OUT = {
    "Fourier transforms": "_fft_c2r _fft_r2c",
    "A tensor's memory": "resize_ sym_is_contiguous sym_storage_offset sym_stride",
    "Bags of embeddings": "_embedding_bag",
}


def _as_code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names, key=lambda name: (name.lstrip("_"), name)))


def _table(headings: tuple[str, str], rows: Iterable[tuple[str, str]]) -> str:
    return "".join(f"| {left} | {right} |\n" for left, right in (headings, ("---", "---"), *rows))


def _tables() -> dict[str, str]:
    groups = collections.defaultdict(list, {"Values and attributes in Python": list(ANSWERED_HERE)})
    for name, group in _native.supported_ops().items():
        if name not in _OUR_OWN:
            groups[group].append(name)
    return {
        "Kind": _table(("Kind", "Ops"), ((group, _as_code(groups[group])) for group in sorted(groups))),
        "Op": _table(("Op", "What is refused"), ((_as_code(limit.ops.split()), limit.form) for limit in LIMITS)),
        "Left out": _table(("Left out", "Ops"), ((why, _as_code(names.split())) for why, names in LEFT_OUT.items())),
    }


def up_to_date(page: str) -> str:
    """`page` with each table of ops, which is known by its first heading, written afresh."""
    tables = _tables()
    return re.sub(
        r"^\| (.+?) \|.*\n(?:\|.*\n)+", lambda table: tables.get(table[1], table[0]), page, flags=re.MULTILINE
    )


if __name__ == "__main__":
    PAGE.write_text(up_to_date(PAGE.read_text()))
