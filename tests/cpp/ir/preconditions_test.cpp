#include "ir/preconditions.h"

#include <gtest/gtest.h>

#include "ir/error.h"
#include "ir/text.h"
#include "support/running.h"

namespace boxwright {
namespace {

/// Loads a graph whose input %x is float32[s0], runs it on `length` zeros, and gives the error's message.
std::string complaint(const std::string& body, int64_t length = 4) {
  try {
    const Graph graph = parse_graph("size s0\n%x = input() {dtype=\"float32\", index=0, shape=[s0]}\n" + body);
    with_preconditions(graph);
    testing::run_on_cpu(Executable(graph, Executable::Source::file), {Tensor::allocate(DType::f32, {length})});
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

::testing::AssertionResult says(const std::string& message, const std::string& part) {
  return ::testing::AssertionResult(message.find(part) != std::string::npos) << "the message is '" << message << "'";
}

TEST(Preconditions, ASliceStaysWithinItsTensor) {
  const std::string forwards = "%y = slice(%x) {axis=0, start=1, step=2, size=3}\nreturn %y";
  EXPECT_EQ(complaint(forwards, 6), "");
  EXPECT_TRUE(says(complaint(forwards, 5), "outside"));
  const std::string backwards = "%y = slice(%x) {axis=0, start=s0 - 1, step=-1, size=4}\nreturn %y";
  EXPECT_EQ(complaint(backwards, 4), "");
  EXPECT_TRUE(says(complaint(backwards, 3), "outside"));
  EXPECT_EQ(complaint("%y = slice(%x) {axis=0, start=99, step=1, size=0}\nreturn %y"), "");
}

TEST(Preconditions, AnOverwriteStaysWithinItsTensor) {
  const std::string body = R"(%p = slice(%x) {axis=0, start=0, step=1, size=2}
                              %y = overwrite(%x, %p) {starts=[1], steps=[3]}
                              return %y)";
  EXPECT_EQ(complaint(body, 5), "");
  EXPECT_TRUE(says(complaint(body, 4), "outside"));
}

TEST(Preconditions, ASliceThatThePassesMakeConstantIsCheckedBeforeItIsFolded) {
  EXPECT_TRUE(says(complaint(R"(%c = constant() {dtype="uint8", shape=[2], data="ab"}
                                %a = slice(%c) {axis=0, start=0, step=1, size=s0}
                                %b = slice(%a) {axis=0, start=100000000, step=1, size=1}
                                return %b)"),
                   "outside"));
}

TEST(Preconditions, AReshapeKeepsItsElements) {
  const std::string body = "%y = reshape(%x) {shape=[2, 3]}\nreturn %y";
  EXPECT_EQ(complaint(body, 6), "");
  EXPECT_TRUE(says(complaint(body, 5), "number of elements"));
}

TEST(Preconditions, SizesAreWholeAndNeitherNegativeNorHuge) {
  EXPECT_TRUE(says(complaint("%y = iota() {size=s0 - 5}\nreturn %y"), "negative"));
  EXPECT_TRUE(says(complaint("%y = iota() {size=2.0}\nreturn %y"), "not an integer"));
  EXPECT_TRUE(says(complaint("%y = reshape(%x) {shape=[s0, 1099511627776, 1099511627776]}\nreturn %y", 0), "overflow"));
  EXPECT_TRUE(
      says(complaint("%y = reshape(%x) {shape=[s0, 1073741824, 1073741824]}\nreturn %y", 0), "tensor overflows"));
}

TEST(Preconditions, ASymbolCannotPromiseMoreThanItsNodeKeeps) {
  const std::string mask = "%m = eq(%x, %x)\n";
  EXPECT_EQ(complaint(mask + "size s1 <= s0\n%y = nonzero(%m) {defines=s1}\nreturn %y"), "");
  EXPECT_TRUE(says(complaint(mask + "size s1 <= 1\n%y = nonzero(%m) {defines=s1}\nreturn %y"), "bound"));
  EXPECT_TRUE(says(complaint("size s1\n%n = scalar() {dtype=\"int64\", value=-1}\nitem(%n) {defines=s1}\nreturn %x"),
                   "is no size"));
  EXPECT_TRUE(says(complaint("size s1 <= 1\n%y = input() {dtype=\"bool\", index=1, shape=[s1]}\nreturn %y"), "bound"));
  EXPECT_TRUE(says(complaint("size s1\n%y = neg(%x) {defines=s1}\nreturn %y"), "has no attribute 'defines'"));
}

TEST(Preconditions, KernelsGetOnlyWhatTheyCanRead) {
  const std::string image = "%i = reshape(%x) {shape=[1, 1, 1, s0]}\n";
  EXPECT_TRUE(
      says(complaint(image +
                     "%y = avg_pool(%i) {dilation=[1, 1], kernel=[1, 1], stride=[0, 1], padding=[0, 0], size=[1, 1]}\n"
                     "return %y"),
           "'stride'"));
  const std::string attention = R"(%q = reshape(%x) {shape=[1, 1, s0, 1]}
                                   %k = slice(%q) {axis=2, start=0, step=1, size=2}
                                   %y = attention(%q, %k, %k) {scale=1.0}
                                   return %y)";
  EXPECT_EQ(complaint(attention, 4), "");
  EXPECT_TRUE(says(complaint(attention, 3), "heads"));
  EXPECT_TRUE(says(complaint(R"(%b = reshape(%x) {shape=[1, 4]}
                                %s = constant() {dtype="uint8", shape=[1], data="a"}
                                size s1 <= 1
                                %y = nms(%b, %s) {threshold=0.5, defines=s1}
                                return %y)"),
                   "expected floats"));
  EXPECT_TRUE(says(complaint("%y = constant() {dtype=\"bool\", shape=[1], data=\"a\"}\nreturn %y"), "neither 0 nor 1"));
}

}  // namespace
}  // namespace boxwright
