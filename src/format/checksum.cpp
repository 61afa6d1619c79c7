#include "format/checksum.h"

#include <array>
#include <bit>
#include <cstring>

namespace boxwright::format {
namespace {

static_assert(std::endian::native == std::endian::little, "model files are little-endian");

constexpr uint32_t kPolynomial = 0xedb88320;
constexpr size_t kStride = 16;

/// kTables[n][b] is the remainder of the byte b followed by n zero bytes.
constexpr auto kTables = [] {
  std::array<std::array<uint32_t, 256>, kStride> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t remainder = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) remainder = (remainder >> 1) ^ (remainder & 1 ? kPolynomial : 0);
      table[byte] = remainder;
    }
  }
  return tables;
}();

}  // namespace

uint32_t crc32(std::string_view bytes, uint32_t so_far) {
  uint32_t remainder = ~so_far;
  for (; bytes.size() >= kStride; bytes.remove_prefix(kStride)) {
    std::array<uint64_t, 2> words{};
    std::memcpy(words.data(), bytes.data(), kStride);
    words[0] ^= remainder;
    remainder = 0;
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; ++i) {
      remainder ^= kTables[15 - i][words[0] >> 8 * i & 255] ^ kTables[7 - i][words[1] >> 8 * i & 255];
    }
  }
  for (const unsigned char byte : bytes) remainder = (remainder >> 8) ^ kTables[0][(remainder ^ byte) & 255];
  return ~remainder;
}

}  // namespace boxwright::format
