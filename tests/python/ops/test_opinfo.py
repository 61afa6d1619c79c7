"""PyTorch's own samples, for every op that is claimed. Only a limit in docs/reference/ops.md may refuse one."""

import re

import opinfo
import pytest
import test_attention
import test_detection_ops
import test_random_ops
import test_sampling
import test_torchvision_ops
import torch
from aten_cases import CASES

import boxwright
from boxwright import _native
from boxwright._capture.ops import ANSWERED_HERE
from support import check
from tools import op_table

CLAIMED = {*_native.supported_ops(), *ANSWERED_HERE}

# These go by another name in ATen, or PyTorch defines them in terms of ops that have rules.
OTHER_NAMES = """
    T mT __getitem__ __radd__ __rand__ __rdiv__ __rmatmul__ __rmod__ __rmul__ __ror__ __rpow__ __rsub__ __rxor__
    atleast_1d atleast_2d atleast_3d bfloat16 bool broadcast_to byte cartesian_prod char column_stack cosine_similarity
    cross cross_entropy diag diagflat diff double dropout2d dropout3d dsplit dstack fliplr flipud float float_power
    grid_sample half hsplit hstack inner int interpolate isclose kl_div kron l1_loss local_response_norm logsigmoid long
    max_unpool1d movedim msort multi_head_attention_forward nanmean nll_loss normalize pairwise_distance positive
    quantile selu short softmin softsign square sum_to_size take_along_dim tanhshrink tensordot tile unique
    upsample_bilinear upsample_nearest vsplit vstack zero_
"""
# Variants that are other ops altogether.
NOT_CLAIMED = ("norm.nuc", "nn.functional.interpolate.inter-area")
# Some reference samples mix in complex values, which no op takes.
COMPLEX = r"complex\d+ tensors are not compiled|an argument of \S+j is not supported"
# Every sample of these meets a limit.
ALL_REFUSED = ("as_strided.partial_views", "scatter_reduce.prod")
# The database knows nothing of some ops. These tests, with these arguments, are the ones that reach them.
OTHER_TESTS = [
    (test_attention.test_the_fused_attention_layer, (True, False)),
    (test_attention.test_the_fused_encoder_layer_that_dynamo_records, "relu", False),
    (test_detection_ops.test_nms_on_degenerate_boxes,),
    (test_detection_ops.test_our_own_batched_nms,),
    (test_detection_ops.test_roi_align_takes_a_list_of_boxes,),
    (test_detection_ops.test_paste_masks,),
    (test_detection_ops.test_bytes_are_resized_by_a_kernel_as_by_tensor_ops,),
    (test_detection_ops.test_sampled_pasting_is_grid_sampling, 0.5),
    (test_detection_ops.test_keypoints_of_any_number_of_people_of_any_size,),
    *(
        (test_random_ops.test_one_program_draws_eagers_numbers, name, torch.float32, 1e-6)
        for name in ("rand", "randperm")
    ),
    (test_sampling.test_affine_grid, [(2, 3, 4, 5)], False),
    (test_sampling.test_deformable_convolution, 1, {"kernel_size": 3}, True),
    *((test_torchvision_ops.test_pooling, name) for name in test_torchvision_ops.POOLERS),
]
if hasattr(torch.ops.torchvision, "box_iou_rotated"):
    OTHER_TESTS.append((test_torchvision_ops.test_rotated_overlaps,))
else:
    CLAIMED.remove("box_iou_rotated")


def is_claimed(name, info):
    bare = re.sub(r"^nn\.functional\.|^torch\.ops\.aten\.|\.default$", "", info.name).replace("linalg.", "linalg_")
    return (bare in CLAIMED or bare in OTHER_NAMES.split()) and name not in NOT_CLAIMED


NAMES = [name for name, info in opinfo.OPINFOS.items() if is_claimed(name, info)]


def dtypes_of(name):
    order = (torch.float32, torch.int64, torch.bool, torch.float64, *opinfo.HALF_TYPES, torch.int32, torch.uint8)
    if name == "float_power":  # In place, only float64 can hold its result.
        order = sorted(order, key=lambda dtype: dtype != torch.float64)
    return [dtype for dtype in order if dtype in opinfo.OPINFOS[name].supported_dtypes("cpu")]


def filled(op, *args, **kwargs):
    return op(*args, **kwargs).fill_(1)


def on_known_strides(op, x, *args, **kwargs):
    return op(x.clone(memory_format=torch.contiguous_format), *args, **kwargs)


def picked(x, indices, dim):
    if indices.dim() < x.dim():
        indices = indices.unsqueeze(dim)
    return x.gather(dim, indices)


def selection(op, x, k, dim=-1, *args, **kwargs):
    values, indices = op(x, k, dim, *args, **kwargs)
    return values, picked(x, indices, dim)


def ordering(op, x, dim=-1, descending=False, **kwargs):
    result = op(x, dim=dim, descending=descending, **kwargs)
    values, indices = result if isinstance(result, tuple) else (None, result)
    return values, indices if kwargs.get("stable") else picked(x, indices, dim)


# What eager leaves open is taken out: the contents of a new tensor, and which of equal elements an index names.
AROUND = {
    **dict.fromkeys(("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"), filled),
    **dict.fromkeys(("topk", "kthvalue"), selection),
    **dict.fromkeys(("sort", "argsort"), ordering),
    "as_strided": on_known_strides,
}


def run(name, dtype, **options):
    return opinfo.run(name, dtype, AROUND.get(name), **options)


def assert_accounted_for(outcome):
    assert not outcome.wrong, f"{len(outcome.wrong)} samples are wrong: {outcome.wrong[:3]}"
    listed = "|".join([COMPLEX, *(re.escape(limit.error) for limit in op_table.LIMITS)])
    unlisted = [cause for cause in outcome.refusals if not re.search(listed, cause)]
    assert not unlisted, f"docs/reference/ops.md lists no such limit: {unlisted[:3]}"


def with_dtypes(names):
    """Each op's first dtype is in the default suite."""
    return [
        pytest.param(name, dtype, id=f"{name}-{str(dtype)[6:]}", marks=[pytest.mark.full] if place else [])
        for name in names
        for place, dtype in enumerate(dtypes_of(name))
    ]


@pytest.mark.parametrize(("name", "dtype"), with_dtypes(NAMES))
def test_samples(name, dtype):
    outcome = run(name, dtype)
    assert_accounted_for(outcome)
    assert bool(outcome.agreed) == (name not in ALL_REFUSED)


IN_PLACE = [name for name in NAMES if opinfo.OPINFOS[name].inplace_variant and not name.startswith("as_strided")]


@pytest.mark.parametrize(("name", "dtype"), with_dtypes(IN_PLACE))
def test_samples_in_place(name, dtype):
    outcome = run(name, dtype, in_place=True)
    assert_accounted_for(outcome)
    if name in ALL_REFUSED:
        assert outcome.refusals
    elif dtype == dtypes_of(name)[0] or (dtype.is_floating_point and name != "float_power"):
        assert outcome.agreed
    else:  # The tensor may be unable to hold the result.
        assert outcome.agreed or outcome.refused_as_in_eager


@pytest.mark.full
@pytest.mark.parametrize("name", [n for n in NAMES if opinfo.OPINFOS[n].reference_inputs_func and dtypes_of(n)])
def test_reference_samples(name):
    """These add extreme values, odd layouts and mixed dtypes."""
    outcome = run(name, dtypes_of(name)[0], inputs="reference_inputs")
    assert_accounted_for(outcome)
    assert bool(outcome.agreed) == (name not in ALL_REFUSED)


@pytest.mark.parametrize("name", [name for name in NAMES if opinfo.OPINFOS[name].error_inputs_func])
def test_bad_inputs_are_errors(name):
    count, mishandled = opinfo.bad_inputs_of(name)
    assert not mishandled, "\n".join(mishandled)
    assert count > 0


def default_outcomes():
    return [run(name, dtype) for name in NAMES for dtype in dtypes_of(name)[:1]]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_claimed_op_is_tested():
    with opinfo.noting_ops() as reached:
        for function, shapes in CASES.values():
            check(function, (torch.randn(shapes[0]),), tolerance=1e-4)
        for test, *args in OTHER_TESTS:
            test(*args)
    assert CLAIMED - reached.union(*(outcome.reached for outcome in default_outcomes())) == set()


@pytest.mark.skipif(torch.__version__ < "2.16", reason="older versions lack some of the forms")
def test_every_limit_in_the_docs_is_real():
    outcomes = [
        *default_outcomes(),
        run("addbmm", torch.float32, in_place=True),
        run("arange", torch.int64),
    ]
    causes = [cause for outcome in outcomes for cause in outcome.refusals]
    with pytest.raises(boxwright.UnsupportedError) as refusal:  # No sample asks for a sparse gradient that eager gives.
        boxwright.compile(torch.nn.Embedding(3, 2, sparse=True), strict=True)(torch.tensor([1]))
    causes.append(str(refusal.value))
    assert [limit for limit in op_table.LIMITS if not any(limit.error in cause for cause in causes)] == []
