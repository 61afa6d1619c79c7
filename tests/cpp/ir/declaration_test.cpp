#include <gtest/gtest.h>

#include <set>

#include "format/vocabulary.h"

#include "ir/op_table.h"
#include "ir/ops.h"
#include "ir/text.h"

namespace boxwright {
namespace {

constexpr const char* kLayerOperands =
    "%x = input() {dtype=\"float32\", index=0, shape=[1, 8, 8, 4]}\n"
    "%w = parameter() {dtype=\"float32\", index=0, shape=[4, 4, 3, 3]}\n"
    "%b = parameter() {dtype=\"float32\", index=1, shape=[4]}\n";

Graph conv_with(const std::string& attributes) {
  return parse_graph(join_text(kLayerOperands, "%y = conv(%x, %w, %b) {", attributes, "}\nreturn %y"));
}

const std::string kGeometry = "dilation=[1, 1], groups=1, padding=[1, 0], stride=[2, 1]";

template <Op kOp, class Fields = typename ops::Declaration<kOp>::Fields>
Attributes defaults_of() {
  if constexpr (AttributeStruct<Fields>) return Fields{};
  return {};
}

template <class Action>
std::string failure_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no failure";
}

TEST(Declarations, TextBecomesFieldsAndComesBackTheSame) {
  const std::string attributes = "activation=\"silu\", clamp=[0.0, 6.0], " + kGeometry;
  const Graph graph = conv_with(attributes);
  const auto& conv = graph.outputs[0]->as<ops::Conv>();
  EXPECT_EQ(conv.geometry.stride, (ops::Pair{2, 1}));
  EXPECT_EQ(conv.geometry.padding, (ops::Pair{1, 0}));
  EXPECT_EQ(conv.epilogue.activation, ops::Activation::silu);
  EXPECT_EQ(conv.epilogue.clamp, (std::array{0.0, 6.0}));
  EXPECT_FALSE(conv.sparse);
  EXPECT_NE(to_text(graph).find("{" + attributes + "}"), std::string::npos) << to_text(graph);
}

TEST(Declarations, TheParserNamesTheAttributeAtFault) {
  const std::pair<std::string, std::string> cases[] = {
      {kGeometry + ", strides=[1, 1]", "conv has no attribute 'strides'"},
      {kGeometry + ", groups=1", "'groups' is defined twice"},
      {"dilation=[1, 1], groups=1, padding=[1, 0]", "conv: attribute 'stride' is missing"},
      {"dilation=[1, 1], groups=1, padding=[1, 0], stride=2", "attribute 'stride' must be a list"},
      {"dilation=[1, 1], groups=1, padding=[1, 0], stride=[2]", "attribute 'stride' must have 2 entries"},
      {"dilation=[1, 1], groups=0.5, padding=[1, 0], stride=[2, 1]", "attribute 'groups' must be a constant integer"},
      {kGeometry + ", activation=\"mish\"", "attribute 'activation' must be one of [hard_swish, silu, gelu]"},
  };
  for (const auto& each : cases) {
    const std::string message = failure_of([&] { conv_with(each.first); });
    EXPECT_NE(message.find(each.second), std::string::npos) << message;
  }
}

TEST(Declarations, AGroupIsReadAndChangedThroughAnyOpThatHasIt) {
  for (const Attributes& plain : {Attributes(ops::Conv{}), Attributes(ops::Linear{}), Attributes(ops::GroupNorm{})}) {
    const Attributes clamped = plain.with(&ops::Epilogue::clamp, std::array{0.0, 1.0});
    EXPECT_EQ(clamped.as<ops::Epilogue>().clamp->back(), 1);
    EXPECT_FALSE(plain.as<ops::Epilogue>().clamp);
    EXPECT_NE(clamped, plain);
    EXPECT_EQ(clamped.with(&ops::Epilogue::clamp, std::nullopt), plain);
  }
  const Attributes other = ops::Concat{1};
  EXPECT_EQ(other.find<ops::Epilogue>(), nullptr);
  EXPECT_THROW(other.as<ops::Slice>(), Error);
}

TEST(Declarations, ANodeTakesOnlyItsOwnOpsAttributesAndOperands) {
  Builder b;
  const Value x = b.iota(4);
  EXPECT_EQ(failure_of([&] { b.add(Op::reshape, {x}, ops::Expand{{4}}); }),
            "reshape: has the attributes of another op");
  EXPECT_EQ(failure_of([&] { b.add(Op::gather, {x}); }), "gather: cannot take 1 operands, as it takes (x, indices...)");
  EXPECT_EQ(failure_of([&] {
              b.add(Op::detach, {x, x, x});
            }),
            "detach: cannot take 3 operands, as it takes (x, history?)");
}

TEST(Declarations, AFileHoldsNothingThatOnlyPassesSet) {
  EXPECT_NO_THROW(format::check_vocabulary(conv_with(kGeometry)));
  for (const std::string name : {"bfloat16", "most_rounding"}) {
    EXPECT_EQ(failure_of([&] { format::check_vocabulary(conv_with(join_text(kGeometry, ", ", name, "=1"))); }),
              join_text("conv has no attribute '", name, "'"));
  }
}

/// Files are read for ever, so a change to a declaration must not change what a released format means.
TEST(Declarations, FormatsKeepTheirOpsAndAttributes) {
  std::map<std::string, std::set<std::string>> ops_by_attributes;
  const auto note = [&](Op op, const Attributes& attributes) {
    std::set<std::string> saved;
    for (const NamedAttribute& each : attributes.named()) {
      if (each.is_saved) saved.emplace(each.name);
    }
    std::string key;
    for (const std::string& name : saved) key += (key.empty() ? "" : " ") + name;
    if (!has_trait(op, kUnsaved)) ops_by_attributes[key].emplace(name_of(op));
  };
#define BOXWRIGHT_NOTE(name) note(Op::name, defaults_of<Op::name>());
  BOXWRIGHT_FOR_EACH_OP(BOXWRIGHT_NOTE)
#undef BOXWRIGHT_NOTE

  std::map<std::string, std::set<std::string>> released{
      {"", {"abs",     "add",       "atan2",         "bit_and", "bit_not",
            "bit_or",  "bit_xor",   "ceil",          "cos",     "cumsum",
            "div",     "eq",        "erf",           "exp",     "expm1",
            "floor",   "floor_div", "fmod",          "le",      "linear",
            "log",     "log1p",     "log2",          "lt",      "matmul",
            "maximum", "minimum",   "mul",           "ne",      "neg",
            "pow",     "remainder", "resized_peaks", "round",   "sample_points",
            "sigmoid", "sin",       "softmax",       "sqrt",    "sub",
            "tanh",    "trunc",     "trunc_div",     "where"}},
      {"accumulate from_end", {"scatter"}},
      {"align_corners scales size", {"resize_bilinear"}},
      {"aligned position_sensitive sampling scales size", {"roi_align"}},
      {"axes", {"reduce_argmax", "reduce_argmin", "reduce_max", "reduce_min", "reduce_prod", "reduce_sum"}},
      {"axis", {"concat"}},
      {"axis size start step", {"slice"}},
      {"blind_zeros causal scale", {"attention"}},
      {"condition", {"guard"}},
      {"condition message values", {"require"}},
      {"count_padding dilation divisor kernel padding size stride", {"avg_pool"}},
      {"data dtype shape", {"constant"}},
      {"defines", {"item", "nonzero"}},
      {"defines threshold", {"nms"}},
      {"dilation groups output_padding padding stride", {"conv_transpose"}},
      {"dilation groups padding stride", {"conv"}},
      {"dilation kernel padding size stride", {"max_pool"}},
      {"dtype implicit", {"cast"}},
      {"dtype index shape", {"input", "parameter"}},
      {"dtype value", {"scalar"}},
      {"epsilon", {"layer_norm"}},
      {"epsilon groups", {"group_norm"}},
      {"exact scales size", {"resize_nearest"}},
      {"from_end", {"gather"}},
      {"k largest", {"top_k"}},
      {"order", {"permute"}},
      {"position_sensitive scale size", {"roi_pool"}},
      {"shape", {"expand", "reshape"}},
      {"size", {"adaptive_avg_pool", "iota", "paste_masks"}},
      {"size threshold", {"paste_sampled"}},
      {"starts steps", {"overwrite"}},
  };
  // Format 2 added these.
  released["body carried count defines"] = {"map"};
  released["condition defines otherwise then"] = {"if"};
  released["defines"].emplace("iteration");
  released["dtype index shape"].emplace("argument");
  // Format 3 added these.
  released["grid"] = {"round_to_grid"};
  released[""].emplace("blend_bytes");
  released[""].erase("linear");
  released["x_grid"] = {"linear"};
  released.erase("dilation groups padding stride");
  released["dilation groups padding stride x_grid"] = {"conv"};
  EXPECT_EQ(ops_by_attributes, released);
}

TEST(Declarations, FormulasReplaceWhatIsNotKnownWithinFormulasToo) {
  const Graph graph = parse_graph(join_text(kLayerOperands, "%y = attention(%x, %x, %x) {scale=0.5}\nreturn %y"));
  const auto holds = [](const Graph& result, Op op) {
    return std::ranges::any_of(result.nodes(), [&](const auto& node) { return node->op == op; });
  };
  const Graph with_softmax = with_formulas(graph, [](const Node& node) { return node.op != Op::attention; });
  EXPECT_TRUE(holds(with_softmax, Op::softmax) && !holds(with_softmax, Op::attention));
  const Graph plain = with_formulas(graph, [](const Node&) { return false; });
  EXPECT_TRUE(holds(plain, Op::matmul) && !holds(plain, Op::softmax));
  EXPECT_EQ(plain.outputs[0].type(), graph.outputs[0].type());
}

}  // namespace
}  // namespace boxwright
