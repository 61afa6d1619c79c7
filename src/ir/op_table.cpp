#include "ir/op_table.h"

#include <algorithm>
#include <array>

#include "ir/error.h"
#include "ir/type_rules.h"

namespace boxwright {
namespace {

constexpr int kMany = 1 << 20;
constexpr unsigned kCheap = kPointwise | kInLoops;
constexpr unsigned kDear = kCheap | kCostly;
constexpr unsigned kLayer = kAffine | kResidual | kClamp;

struct Row {
  Op op;
  std::string_view name;
  int fewest_operands;
  int most_operands;
  std::vector<Type> (*rule)(const Node&);
  unsigned traits = 0;
};

// clang-format off
constexpr auto kRows = std::to_array<Row>({
    {Op::input,             "input",             0, 0,     rules::declared},
    {Op::parameter,         "parameter",         0, 0,     rules::declared},
    {Op::constant,          "constant",          0, 0,     rules::constant},
    {Op::scalar,            "scalar",            0, 0,     rules::scalar,         kInLoops},
    {Op::iota,              "iota",              0, 0,     rules::iota,           kInLoops},
    {Op::exp,               "exp",               1, 1,     rules::on_floats,      kDear},
    {Op::expm1,             "expm1",             1, 1,     rules::on_floats,      kDear},
    {Op::log,               "log",               1, 1,     rules::on_floats,      kDear},
    {Op::log2,              "log2",              1, 1,     rules::on_floats,      kDear},
    {Op::log1p,             "log1p",             1, 1,     rules::on_floats,      kDear},
    {Op::sqrt,              "sqrt",              1, 1,     rules::on_floats,      kDear},
    {Op::sin,               "sin",               1, 1,     rules::on_floats,      kDear},
    {Op::cos,               "cos",               1, 1,     rules::on_floats,      kDear},
    {Op::tanh,              "tanh",              1, 1,     rules::on_floats,      kDear},
    {Op::erf,               "erf",               1, 1,     rules::on_floats,      kDear},
    {Op::sigmoid,           "sigmoid",           1, 1,     rules::on_floats,      kDear},
    {Op::floor,             "floor",             1, 1,     rules::on_floats,      kCheap},
    {Op::ceil,              "ceil",              1, 1,     rules::on_floats,      kCheap},
    {Op::round,             "round",             1, 1,     rules::on_floats,      kCheap},
    {Op::trunc,             "trunc",             1, 1,     rules::on_floats,      kCheap},
    {Op::div,               "div",               2, 2,     rules::on_floats,      kCheap},
    {Op::atan2,             "atan2",             2, 2,     rules::on_floats,      kDear},
    {Op::neg,               "neg",               1, 1,     rules::on_numbers,     kCheap},
    {Op::abs,               "abs",               1, 1,     rules::on_numbers,     kCheap},
    {Op::add,               "add",               2, 2,     rules::on_anything,    kCheap},
    {Op::sub,               "sub",               2, 2,     rules::on_numbers,     kCheap},
    {Op::mul,               "mul",               2, 2,     rules::on_anything,    kCheap},
    {Op::floor_div,         "floor_div",         2, 2,     rules::on_numbers,     kDear},
    {Op::trunc_div,         "trunc_div",         2, 2,     rules::on_numbers,     kDear},
    {Op::remainder,         "remainder",         2, 2,     rules::on_numbers,     kDear},
    {Op::fmod,              "fmod",              2, 2,     rules::on_numbers,     kDear},
    {Op::pow,               "pow",               2, 2,     rules::on_numbers,     kDear},
    {Op::minimum,           "minimum",           2, 2,     rules::on_anything,    kCheap},
    {Op::maximum,           "maximum",           2, 2,     rules::on_anything,    kCheap},
    {Op::bit_not,           "bit_not",           1, 1,     rules::on_bits,        kCheap},
    {Op::bit_and,           "bit_and",           2, 2,     rules::on_bits,        kCheap},
    {Op::bit_or,            "bit_or",            2, 2,     rules::on_bits,        kCheap},
    {Op::bit_xor,           "bit_xor",           2, 2,     rules::on_bits,        kCheap},
    {Op::eq,                "eq",                2, 2,     rules::comparison,     kCheap},
    {Op::ne,                "ne",                2, 2,     rules::comparison,     kCheap},
    {Op::lt,                "lt",                2, 2,     rules::comparison,     kCheap},
    {Op::le,                "le",                2, 2,     rules::comparison,     kCheap},
    {Op::where,             "where",             3, 3,     rules::where,          kCheap},
    {Op::cast,              "cast",              1, 1,     rules::cast,           kCheap},
    {Op::detach,            "detach",            1, 2,     rules::on_floats,      kCheap | kUnsaved},
    {Op::reshape,           "reshape",           1, 1,     rules::reshape,        kView | kInLoops},
    {Op::permute,           "permute",           1, 1,     rules::permute,        kView | kInLoops},
    {Op::expand,            "expand",            1, 1,     rules::expand,         kView | kInLoops},
    {Op::slice,             "slice",             1, 1,     rules::slice,          kView | kInLoops},
    {Op::concat,            "concat",            1, kMany, rules::concat,         kInLoops},
    {Op::overwrite,         "overwrite",         2, 2,     rules::overwrite,      kInLoops},
    {Op::gather,            "gather",            2, kMany, rules::gather,         kInLoops},
    {Op::scatter,           "scatter",           3, kMany, rules::scatter,        kInLoops},
    {Op::reduce_sum,        "reduce_sum",        1, 1,     rules::reduce,         kReduction | kInLoops},
    {Op::reduce_prod,       "reduce_prod",       1, 1,     rules::reduce,         kReduction | kInLoops},
    {Op::reduce_max,        "reduce_max",        1, 1,     rules::reduce,         kReduction | kInLoops},
    {Op::reduce_min,        "reduce_min",        1, 1,     rules::reduce,         kReduction | kInLoops},
    {Op::reduce_argmax,     "reduce_argmax",     1, 1,     rules::reduce_to_index, kReduction | kInLoops},
    {Op::reduce_argmin,     "reduce_argmin",     1, 1,     rules::reduce_to_index, kReduction | kInLoops},
    {Op::conv,              "conv",              3, 4,     rules::conv,           kLayer},
    {Op::conv_transpose,    "conv_transpose",    3, 5,     rules::conv_transpose, kResidual | kClamp},
    {Op::linear,            "linear",            3, 4,     rules::linear,         kLayer},
    {Op::matmul,            "matmul",            2, 2,     rules::matmul},
    {Op::attention,         "attention",         3, 4,     rules::attention},
    {Op::max_pool,          "max_pool",          1, 1,     rules::resample},
    {Op::avg_pool,          "avg_pool",          1, 1,     rules::resample},
    {Op::adaptive_avg_pool, "adaptive_avg_pool", 1, 1,     rules::resample},
    {Op::resize_nearest,    "resize_nearest",    1, 1,     rules::resample},
    {Op::resize_bilinear,   "resize_bilinear",   1, 1,     rules::resample},
    {Op::sample_points,     "sample_points",     3, 4,     rules::sample_points},
    {Op::group_norm,        "group_norm",        3, 3,     rules::norm,           kAffine | kClamp},
    {Op::layer_norm,        "layer_norm",        3, 3,     rules::norm,           kAffine},
    {Op::softmax,           "softmax",           1, 1,     rules::along_rows},
    {Op::cumsum,            "cumsum",            1, 1,     rules::along_rows},
    {Op::top_k,             "top_k",             1, 1,     rules::top_k},
    {Op::nonzero,           "nonzero",           1, 1,     rules::nonzero},
    {Op::nms,               "nms",               2, 3,     rules::nms},
    {Op::roi_align,         "roi_align",         3, kMany, rules::roi_align},
    {Op::roi_pool,          "roi_pool",          2, 2,     rules::roi_pool},
    {Op::paste_masks,       "paste_masks",       2, 2,     rules::paste_masks},
    {Op::paste_sampled,     "paste_sampled",     2, 2,     rules::paste_sampled},
    {Op::resized_peaks,     "resized_peaks",     2, 2,     rules::resized_peaks},
    {Op::conv_weight_gradient, "conv_weight_gradient", 2, kMany, rules::conv_weight_gradient, kUnsaved},
    {Op::max_pool_gradient,    "max_pool_gradient",    2, 2,     rules::max_pool_gradient,    kUnsaved},
    {Op::roi_align_gradient,   "roi_align_gradient",   3, 3,     rules::roi_align_gradient,   kUnsaved},
    {Op::library,           "library",           2, 2,     rules::library,        kUnsaved},
    {Op::item,              "item",              1, 1,     rules::item},
    {Op::given,             "given",             0, 0,     rules::given,          kUnsaved},
    {Op::draw,              "draw",              0, 0,     rules::draw,           kEffect | kUnsaved},
    {Op::guard,             "guard",             0, 0,     rules::check,          kEffect},
    {Op::require,           "require",           0, 0,     rules::check,          kEffect},
});
// clang-format on

constexpr bool rows_follow_the_enum() {
  for (size_t i = 0; i < kRows.size(); ++i) {
    if (kRows[i].op != static_cast<Op>(i)) return false;
  }
  return kRows.back().op == Op::require;
}
static_assert(rows_follow_the_enum());

const Row& row_of(Op op) { return kRows[static_cast<size_t>(op)]; }

}  // namespace

bool has_trait(Op op, Trait trait) { return (row_of(op).traits & trait) != 0; }

std::string_view name_of(Op op) { return row_of(op).name; }

std::optional<Op> op_named(std::string_view name) {
  const auto* found = std::ranges::find(kRows, name, &Row::name);
  return found == kRows.end() ? std::nullopt : std::optional(found->op);
}

bool is_pointwise_conv(const Node& node) {
  const Attributes& attributes = node.attributes;
  return node.op == Op::conv && tail(node.operands[1].shape(), 2) == Shape{1, 1} && attributes.integer("groups") == 1 &&
         attributes.integers("stride") == Ints{1, 1} && attributes.integers("padding") == Ints{0, 0} &&
         !attributes.flag("sparse");
}

std::vector<Type> infer_types(const Node& node) {
  const Row& row = row_of(node.op);
  try {
    const int64_t count = std::ssize(node.operands);
    ensure(count >= row.fewest_operands && count <= row.most_operands, "cannot take ", count, " operands");
    return row.rule(node);
  } catch (const Error& error) {
    fail(error.kind, row.name, ": ", error.what());
  }
}

}  // namespace boxwright
