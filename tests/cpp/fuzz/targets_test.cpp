// The fuzzer's seeds, and the inputs with which it has found faults, cut down.
#include "fuzz/targets.h"

#include <gtest/gtest.h>

namespace boxwright::fuzz {
namespace {

TEST(Fuzzer, SeedsGetPastEveryCheckOfTheFile) {
  for (const std::string& graph : seed_graphs()) {
    EXPECT_EQ(try_text(graph), "") << graph;
    EXPECT_EQ(try_file(file_input(graph)).find("the file"), std::string::npos) << graph;
  }
}

TEST(Fuzzer, AChangedFileIsSealedAgain) {
  std::string input = file_input("%y = iota() {size=3}\nreturn %y");
  EXPECT_EQ(try_file(input.replace(input.find("size=3"), 6, "size=30")), "");
  EXPECT_NE(try_file(input.replace(input.find("size=3"), 6, "size=-3")).find("negative"), std::string::npos);
}

std::string with_an_iota_of(const std::string& size) {
  return "size s0\nsize s1\n%x = input() {dtype=\"float32\", index=0, shape=[s0, s1]}\n%y = iota() {size=" + size +
         "}\nreturn %y";
}

TEST(Fuzzer, TheLeastIntegerReadsBackAsPartOfASum) {
  for (const std::string size : {"s0 + -9223372036854775808", "s0 + -9223372036854775808*s1"}) {
    EXPECT_EQ(try_text(with_an_iota_of(size)), "");
  }
}

TEST(Fuzzer, TheNegationOfANumberReadsBack) { EXPECT_EQ(try_text(with_an_iota_of("select(not(s0), 1, 2)")), ""); }

TEST(Fuzzer, AnEmptyResultWithHugeAxesIsNotCountedThrough) {
  EXPECT_EQ(try_file(file_input(R"(%x = input() {dtype="float32", index=0, shape=[1, 3, 3, 0]}
%r = input() {dtype="float32", index=1, shape=[2, 5]}
%y = roi_pool(%r, %x) {position_sensitive=1, scale=4.0, size=[2, 1099511627776]}
return %y)")),
            "");
}

}  // namespace
}  // namespace boxwright::fuzz
