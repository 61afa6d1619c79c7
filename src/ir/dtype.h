#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string_view>

namespace boxwright {

/// A boolean is one byte holding 0 or 1.
enum class DType : uint8_t { boolean, u8, i8, i16, i32, i64, f16, bf16, f32, f64 };

constexpr bool is_float(DType type) { return type >= DType::f16; }
constexpr bool is_integer(DType type) { return type != DType::boolean && !is_float(type); }

int64_t byte_size(DType type);

/// PyTorch's name, such as "float32".
std::string_view name_of(DType type);
std::optional<DType> dtype_named(std::string_view name);
std::ostream& operator<<(std::ostream& out, DType type);

}  // namespace boxwright
