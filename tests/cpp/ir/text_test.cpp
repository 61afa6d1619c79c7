#include "ir/text.h"

#include <gtest/gtest.h>

#include "ir/builder.h"
#include "ir/error.h"
#include "ir/verify.h"

namespace boxwright {
namespace {

constexpr std::string_view kEverything = R"ir(size s0
%0 = input() {dtype="float32", index=0, shape=[s0, 4]} : float32[s0, 4]
require() {condition=less_equal(2, s0), message="needs \22two\22, got {}", values=[s0]}
%1 = scalar() {dtype="float32", value=-inf} : float32[]
%2 = cast(%0) {dtype="bool"} : bool[s0, 4] @ "head (net.py:12)"
size s1 <= 4*s0
%3 = nonzero(%2) {defines=s1} : int64[s1]
let e0 = to_integer(real_mul(to_real(s1), 0.5))
%4, %5 = top_k(%3) {k=e0, largest=1} : int64[e0], int64[e0]
real s2
item(%1) {defines=s2}
%6 = constant() {data="\00\ff", dtype="uint8", shape=[2]} : uint8[2]
%7 = iota() {size=s0*s1 - 2*s0 + 3} : int64[s0*s1 - 2*s0 + 3]
return %5, %6, %7
)ir";

TEST(Text, ReadsBackWhatItPrints) { EXPECT_EQ(to_text(parse_graph(kEverything)), kEverything); }

std::string refusal(const std::string& text) {
  try {
    parse_graph("size s0\n%0 = input() {dtype=\"float32\", index=0, shape=[s0]}\n" + text);
  } catch (const Error& error) {
    EXPECT_EQ(error.kind, ErrorKind::input);
    return error.what();
  }
  return "accepted";
}

TEST(Text, SaysWhatIsWrongAndWhere) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"%1 = blur(%0)", "line 3: unknown op 'blur'"},
      {"%1 = exp(%7)", "line 3: '%7' is not defined"},
      {"%0 = exp(%0)", "line 3: '%0' is defined twice"},
      {"%1 = add(%0)", "line 3: add: cannot take 1 operands, as it takes (a, b)"},
      {"%1 = bit_not(%0)", "line 3: bit_not: is not defined on float32"},
      {"%1 = exp(%0) : float32[3]", "line 3: the type should be float32[s0]"},
      {"%1 = permute(%0) {order=[1]}", "line 3: permute: [1] is no order of float32[s0]"},
      {"%1 = reshape(%0)", "line 3: reshape: attribute 'shape' is missing"},
      {"%1 = iota() {size=" + std::string(999, '-') + "s0}", "line 3: an expression is nested too deeply"},
      {"", "line 2: 'return' is missing"},
      {"size s1\n%1 = iota() {size=s1}\nreturn %1",
       "line 5: invalid graph: node 1 (iota): s1 is not defined before it"},
  };
  for (const auto& [text, message] : cases) EXPECT_EQ(refusal(text), "graph text, " + message);
}

TEST(Verifier, FindsAnOperandOfAnotherGraph) {
  Builder other;
  Builder builder;
  builder.graph.outputs = {builder.add(Op::neg, {other.iota(3)})};
  EXPECT_THROW(verify(builder.graph), Error);
}

TEST(Verifier, FindsATypeThatItsRuleDoesNotGive) {
  Builder builder;
  const Value negated = builder.add(Op::neg, {builder.iota(3)});
  EXPECT_NO_THROW(verify(builder.graph));
  builder.graph.add_copy(*negated.node, {builder.iota(4)});
  EXPECT_THROW(verify(builder.graph), Error);
}

}  // namespace
}  // namespace boxwright
