// libFuzzer's entry points. It passes over flags with two dashes: --target=text|file, and --seed-into=FOLDER.
#include <array>
#include <cctype>
#include <cstring>
#include <fstream>
#include <random>
#include <span>

#include "fuzz/targets.h"
#include "ir/op_table.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace boxwright::fuzz {
namespace {

bool fuzzes_files = false;

constexpr auto kNumbers = std::to_array<std::string_view>({"0",
                                                           "0",
                                                           "1",
                                                           "1",
                                                           "2",
                                                           "3",
                                                           "4",
                                                           "5",
                                                           "7",
                                                           "16",
                                                           "17",
                                                           "65",
                                                           "513",
                                                           "-1",
                                                           "-2",
                                                           "s0",
                                                           "s1",
                                                           "s0 - 1",
                                                           "s0*s1",
                                                           "max(s0, 2)",
                                                           "floor_div(s0, 2)",
                                                           "true",
                                                           "0.0",
                                                           "0.5",
                                                           "-1.0",
                                                           "1e30",
                                                           "1e-30",
                                                           "inf",
                                                           "nan",
                                                           "16777216",
                                                           "2147483648",
                                                           "281474976710656",
                                                           "9223372036854775807",
                                                           "-9223372036854775808"});

/// The stretches of `text` that are names or numbers.
std::vector<std::string_view> words_of(std::string_view text) {
  const auto is_part = [&](size_t i) {
    const bool is_escape = i > 0 && text[i - 1] == '\\';
    return !is_escape && (std::isalnum(static_cast<unsigned char>(text[i])) || std::strchr("_.%", text[i]));
  };
  std::vector<std::string_view> words;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    for (end = begin; end < text.size() && is_part(end);) ++end;
    if (end > begin) words.push_back(text.substr(begin, end - begin));
  }
  return words;
}

/// Swaps one word of a graph for another of its kind. Changes to bytes seldom get past the parser.
std::string with_another_word(std::string input, std::minstd_rand& random) {
  const size_t begin = fuzzes_files ? input.find("\"graph\"") : 0;
  if (begin == std::string::npos) return input;
  const auto words = words_of(std::string_view(input).substr(begin, input.find("\"inputs\"") - begin));
  const auto any_word = [&] { return words[random() % words.size()]; };
  for (size_t tries = 0; tries < words.size(); ++tries) {
    const std::string_view word = any_word();
    const size_t at = word.data() - input.data();
    const char next = input[at + word.size()];
    std::string_view other;
    if (std::isdigit(static_cast<unsigned char>(word[0])) || (word.size() == 2 && word[0] == 's')) {
      other = kNumbers[random() % kNumbers.size()];
    } else if (word[0] == '%' && next != ' ') {
      while (!other.starts_with('%')) other = any_word();
    } else if (dtype_named(word)) {
      other = name_of(static_cast<DType>(random() % (static_cast<int>(DType::f64) + 1)));
    } else if (next == '(' && op_named(word) && word != "input") {
      other = name_of(static_cast<Op>(random() % (static_cast<int>(Op::require) + 1)));
    } else if (next == '(' && expr_op_named(word)) {
      other = name_of(static_cast<ExprOp>(random() % (static_cast<int>(ExprOp::either) + 1)));
    }
    if (!other.empty()) return input.replace(at, word.size(), std::string(other));
  }
  return input;
}

void write_seeds(const std::string& folder) {
  int count = 0;
  for (const std::string& graph : seed_graphs()) {
    std::ofstream(folder + "/seed" + std::to_string(count++)) << (fuzzes_files ? file_input(graph) : graph);
  }
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  constexpr std::string_view kSeedFlag = "--seed-into=";
  for (const std::string_view argument : std::span(*arguments, *count)) {
    if (argument == "--target=file") fuzzes_files = true;
    if (argument.starts_with(kSeedFlag)) write_seeds(std::string(argument.substr(kSeedFlag.size())));
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  std::minstd_rand random(seed);
  if (random() % (fuzzes_files ? 4 : 2) == 0) return LLVMFuzzerMutate(data, size, most);
  return with_another_word({reinterpret_cast<const char*>(data), size}, random)
      .copy(reinterpret_cast<char*>(data), most);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  (fuzzes_files ? try_file : try_text)({reinterpret_cast<const char*>(data), size});
  return 0;
}

}  // namespace boxwright::fuzz
