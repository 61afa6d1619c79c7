#include "ir/dtype.h"

#include <array>
#include <ostream>

namespace boxwright {
namespace {

struct DTypeRow {
  std::string_view name;
  int64_t bytes;
};

constexpr std::array<DTypeRow, 10> kDTypes{{{"bool", 1},
                                            {"uint8", 1},
                                            {"int8", 1},
                                            {"int16", 2},
                                            {"int32", 4},
                                            {"int64", 8},
                                            {"float16", 2},
                                            {"bfloat16", 2},
                                            {"float32", 4},
                                            {"float64", 8}}};

}  // namespace

int64_t byte_size(DType type) { return kDTypes[static_cast<size_t>(type)].bytes; }

std::string_view name_of(DType type) { return kDTypes[static_cast<size_t>(type)].name; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < kDTypes.size(); ++i) {
    if (kDTypes[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

std::ostream& operator<<(std::ostream& out, DType type) { return out << name_of(type); }

}  // namespace boxwright
