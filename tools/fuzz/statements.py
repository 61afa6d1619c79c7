"""What random programs are made of. `Operands` says what goes between the braces.

A statement that eager refuses for the chosen operands is simply dropped, so none needs to say what it takes.
"""

from __future__ import annotations

from typing import NamedTuple


class Kind(NamedTuple):
    weight: float  # How often it is chosen.
    templates: list[str]
    writes: bool = False  # It is a statement that changes {x}. The others are expressions.
    rounds: bool = False  # Its result may differ from eager's in the last bits.
    decides: bool = False  # Its value or gradient jumps somewhere, so its operands must be eager's bit for bit.


def _each(text: str) -> list[str]:
    return [template.strip() for line in text.strip().splitlines() for template in line.split(";")]


_VIEWS = """
    {x}.transpose({d}, {e}); {x}.movedim({d}, {e}); {x}.permute({order}); {x}.mT; {x}.unsqueeze({d}); {x}[..., None]
    {x}[{slices}]; {x}[{slices}]; {x}[{slices}]; {x}[{slices}]; {x}[..., {slice}]; {x}.select({d}, {end})
    {x}.narrow({d}, {x}.shape[{d}] // 3, {x}.shape[{d}] // 2); {x}.chunk(2, {d})[{end}]; {x}.view({x}.shape)
    {x}.split([{x}.shape[{d}] // 2, ({x}.shape[{d}] + 1) // 2], {d})[{end}]; {x}.squeeze({d}); {x}.detach()
    {x}.unflatten({d}, (1, {x}.shape[{d}])); {x}.unflatten({d}, ({x}.shape[{d}] // 2, 2)); {x}.detach()
    {x}.expand({n}, *{x}.shape); {x}.expand_as({any}); torch.broadcast_tensors({x}, {y})[{end}]
"""
_COPIES = """
    {x}.clone(); {x}.clone(); {x}.contiguous(); {x}.flatten(); {x}.flatten({d}); {x}.reshape({x}.shape[::-1])
    {x}.clone(memory_format=torch.contiguous_format); {x}.contiguous(memory_format=torch.channels_last)
    {x}.flip({d}); {x}.roll({integer}, {d}); {x}.tile({n}); {x}.repeat_interleave({n}, {d}); {x}.tril({integer})
    {x}.diagonal({integer}, {d}, {e}); {x}.unfold({d}, {n}, 2); torch.cat([{x}, {joinable}], {d})
    torch.cat([{joinable}, {x}, {x}.flip({e})], {d}); torch.stack([{x}, {fitting}.expand_as({x})], {d})
    F.pad({x}, ({integer}, {n})); F.pad({x}, (0, 1, {n}, 0), value=1); F.pad({x}, (1, 1), mode="reflect")
    torch.zeros_like({x}); {x}.new_ones({x}.shape[{d}]); torch.arange({x}.shape[{d}]); torch.zeros({x}.shape)
    {x}.to({float}); {x}.to({float}); torch.slice_scatter({x}, {x}[::2] * 2, step=2)
"""
_ARITHMETIC = """
    {x} + {y}; {x} - {y}; {x} * {y}; {x} * {y}; {x} + {number}; {number} - {x}; {x} * {number}; {x} / 2; -{x}
    {x} * {x}; {x}.add({y}, alpha=2); torch.addcmul({x}, {y}, {fitting}); torch.where({mask}, {x}, {y})
    {x}.masked_fill({mask}, {number}); {x} * {row}; {x} + {row}; {x} * {scalar}; {x} + {x}.shape[{d}] % 3
    {x}.unsqueeze({d}) * {x}.unsqueeze({e}); {x}[..., None] + {any}.flatten()[:9]; {x} & {y}; {x} ^ {y}; ~{x}
"""
_SUMS = """
    {x}.sum(); {x}.sum({d}); {x}.sum({d}, keepdim=True); {x}.sum(({d}, {e}), keepdim={flag}); {x}.cumsum({d})
    {x} - {x}.sum({d}, keepdim=True) / 8; {x} @ {x}.mT; {x} @ {matrix}; ({x} * {y}).sum({d}); {x}[..., :3].prod(-1)
"""
_GATHERS = """
    {x}.index_select({d}, {index}); {x}[{colons}{index}]; {x}[{colons}{index} - {x}.shape[{d}]]; {x}[{mask}]
    {x}[{colons}{index}[:, None].expand(-1, 2)]; {x}.gather({d}, {indices}); {x}[{colons}{line_mask}]
    {x}[{colons}{line_mask}]; {x}.masked_select({mask}); {x}[{mask}.nonzero(as_tuple=True)]; {x}[: {count}]
    {x}.scatter_add({d}, {indices}, {x}); {x}.index_add({d}, {index}, {x}.index_select({d}, {index}))
    torch.zeros_like({x}).scatter_add({d}, {indices}, {fitting}.expand_as({x}).to({x}.dtype))
    {x}.scatter({d}, {indices}, 1); {x}.index_fill({d}, {index}, 2); {x}.masked_scatter({mask}, {x}.flip({d}))
"""
# The convolution is strided so as to be exact. Winograd's form rounds a zero to either side of the ReLU's kink.
_DECISIONS = """
    {x} > {y}; {x} == {y}; {x} <= {number}; {x}.to({dtype}); {x}.to({dtype}); {x}.type_as({any}); {x}.relu(); {x}.abs()
    {x}.floor(); {x}.round(); {x}.sign(); {x}.clamp(-1, 1); {x}.clamp(min={y}); torch.maximum({x}, {y}); {x} % 3
    {x}.div(2, rounding_mode="floor"); F.leaky_relu({x}, 0.5); {x}.amax({d}, keepdim={flag}); {x}.min({d}).values
    {x}.max(); {x}.argmax({d}); {x}.any({d}); {x}.count_nonzero({d}); {x}.nonzero(); {x}.detach().unique()
    {x}.sort(dim={d}, descending={flag}, stable=True)[{end}]; {x}.sort(dim={d}, stable=True).values[{slices}]
    {x}.detach().topk(min({n}, {x}.shape[{d}]), {d}).values; {x}.scatter_reduce({d}, {indices}, {x} * 2, "amax")
    {x} * 2 if ({x} > 0).sum() % 2 else {x} + 1; F.max_pool2d({x}, 3, 2, 1); F.conv2d({x}, {filters}, None, 2, 1).relu()
"""
_FUNCTIONS = """
    {x}.sin(); {x}.tanh(); {x}.sigmoid(); (-{x} * {x}).exp(); ({x} * {x} + 1).sqrt(); ({x} * {x}).log1p(); F.gelu({x})
    F.silu({x}); {x} / ({y} * {y} + 1); {x}.softmax({d}); {x}.log_softmax({d}); {x}.logsumexp({d}); {x}.mean({d})
    {x}.var({d}, correction=0, keepdim={flag}); torch.lerp({x}, {y}, 0.3); {x} / max({x}.shape[{d}], 1)
"""
# Eager's batch norm has a wrong gradient for some strides of the one that it is given, so a reshape makes that dense.
_LAYERS = """
    F.linear({x}, {matrix}, {row}); F.linear({x}, {matrix}); F.layer_norm({x}, {x}.shape[-1:], eps=0.5)
    F.layer_norm({x}, {row}.shape, {row}, {row}, 0.5); F.group_norm({x}, 1, {channels}, {channels}, 0.5)
    F.conv2d({x}, {filters}, {channels}, padding=1); F.conv2d({x}, {filters}, None, 2, 1)
    F.conv2d({x}, {filters}, padding=1) * {channels}[:, None, None] + {x}
    F.conv_transpose2d(F.pad({x}, (0, 1, 1, 0)), {filters}, stride=2)
    F.conv2d({x}, {filters}[:, :1], padding=1, groups={filters}.shape[0]); F.avg_pool2d({x}, 2, ceil_mode=True)
    F.batch_norm({x}, None, None, {channels}, {channels}, True, eps=0.5).flatten().view_as({x})
    F.adaptive_avg_pool2d({x}, ({n}, 2))
    F.interpolate({x}, scale_factor=2); F.interpolate({x}, (3, 5), mode="bilinear")
    F.scaled_dot_product_attention({x}.tanh(), {x}.sin(), {x})
"""
_WRITES = """
    {x}.add_({fitting}); {x}.mul_({fitting}); {x}.copy_({fitting}); {x}.copy_({fitting}); {x} -= {fitting}; {x}.zero_()
    {x}.fill_({number}); {x}.neg_(); {x} *= 2; {x}[{slices}] = {number}; {x}[{slices}] *= 2; {x}[{slices}] += {scalar}
    {x}[{slices}] = {fitting}.expand_as({x})[{slices}]; {x}[{slices}] += {fitting}.expand_as({x})[{slices}]
    {x}[{mask}] = {number}; {x}[{mask}] *= 2; {x}.masked_fill_({mask}, 1); {x}[{colons}{index}] = 1
    {x}[{colons}{line_mask}] = {x}[{colons}{line_mask}].flip({d}); {x}.scatter_add_({d}, {indices}, {x} + 1)
    {x}.index_add_({d}, {index}, {x}.index_select({d}, {index})); {x}.detach().mul_(2); {x}.detach()[{slices}] = 1
    {x}.data.add_(1); {x}.transpose({d}, {e})[{slice}].add_(1); {x}.detach().copy_({fitting}.detach())
    torch.add({x}.clone(), {fitting}, out={x}); {x}.copy_({x}.flip({d})); {x}.cumsum_({d})
"""
_DECIDING_WRITES = "{x}.relu_(); {x}.clamp_(-1, 1); {x}[{slices}].abs_(); {x}.floor_()"
_ROUNDING_WRITES = "{x}.sigmoid_(); {x}[{slices}].tanh_(); {x}.div_(3)"

KINDS = [
    Kind(6, _each(_VIEWS)),
    Kind(3, _each(_COPIES)),
    Kind(4, _each(_ARITHMETIC)),
    Kind(1.5, _each(_SUMS)),
    Kind(2.5, _each(_GATHERS)),
    Kind(3, _each(_DECISIONS), decides=True),
    Kind(1.5, _each(_FUNCTIONS), rounds=True),
    Kind(3, _each(_LAYERS), rounds=True),
    Kind(6, _each(_WRITES), writes=True),
    Kind(0.7, _each(_DECIDING_WRITES), writes=True, decides=True),
    Kind(0.4, _each(_ROUNDING_WRITES), writes=True, rounds=True),
]
