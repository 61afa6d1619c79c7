// Plain loops are left to the compiler, which vectorises them once for each target. Highway is used where it would not.
#include "cpu/loop_vm/pointwise.h"

#include <bit>
#include <cmath>
#include <concepts>

#include "cpu/loop_vm/registers.h"
#include "cpu/simd/dispatch.h"
#include "ir/half.h"
#include "loops/scalar_ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/loop_vm/pointwise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE {
namespace {

using vm::Bool;
using vm::Pointwise;

template <class T, class Function>
void map_one(void* out, const void* a, const void*, const void*, int64_t count) {
  auto* result = static_cast<decltype(Function{}(T{}))*>(out);
  for (int64_t i = 0; i < count; ++i) result[i] = Function{}(static_cast<const T*>(a)[i]);
}

template <class T, class Function>
void map_two(void* out, const void* a, const void* b, const void*, int64_t count) {
  auto* result = static_cast<decltype(Function{}(T{}, T{}))*>(out);
  for (int64_t i = 0; i < count; ++i) result[i] = Function{}(static_cast<const T*>(a)[i], static_cast<const T*>(b)[i]);
}

template <class T, class Function>
Pointwise unary(Function) {
  return &map_one<T, Function>;
}

template <class T, class Function>
Pointwise binary(Function) {
  return &map_two<T, Function>;
}

template <Floats (*function)(Floats)>
void map_floats(void* out, const void* a, const void*, const void*, int64_t count) {
  for_vectors(count, [&](int64_t i, auto lanes) HWY_ATTR {
    store(function(load(static_cast<const float*>(a) + i, lanes)), static_cast<float*>(out) + i, lanes);
  });
}

template <class T>
void choose(void* out, const void* condition, const void* a, const void* b, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const T if_true = static_cast<const T*>(a)[i];
    const T if_false = static_cast<const T*>(b)[i];
    static_cast<T*>(out)[i] = static_cast<const Bool*>(condition)[i] ? if_true : if_false;
  }
}

template <bool kFromEnd>
void resolve_indices(void* out, const void* a, const void* b, const void*, int64_t count) {
  const auto* indices = static_cast<const int64_t*>(a);
  const int64_t size = *static_cast<const int64_t*>(b);
  const int64_t least = kFromEnd ? -size : 0;
  int64_t outside = 0;
  for (int64_t i = 0; i < count; ++i) outside += static_cast<int64_t>(indices[i] < least) + (indices[i] >= size);
  for (int64_t i = 0; outside != 0 && i < count; ++i) {
    if (indices[i] < least || indices[i] >= size) {
      bad_index("index: ", indices[i], " is out of range for a dimension of size ", size);
    }
  }
  for (int64_t i = 0; i < count; ++i) static_cast<int64_t*>(out)[i] = indices[i] + (indices[i] < 0 ? size : 0);
}

Floats round_down(Floats x) { return hn::Floor(x); }
Floats round_upward(Floats x) { return hn::Ceil(x); }
Floats round_to_even(Floats x) { return hn::Round(x); }
Floats round_to_zero(Floats x) { return hn::Trunc(x); }

Pointwise vector_kernel(Op op) {
  switch (op) {
    case Op::exp:
      return &map_floats<vector_exp>;
    case Op::log:
      return &map_floats<vector_log>;
    case Op::log1p:
      return &map_floats<vector_log1p>;
    case Op::tanh:
      return &map_floats<vector_tanh>;
    case Op::erf:
      return &map_floats<vector_erf>;
    case Op::sigmoid:
      return &map_floats<vector_sigmoid>;
    default:
      break;
  }
  if (kPortableTarget) return nullptr;  // There Highway rounds through integers, which loses the sign of zero.
  switch (op) {
    case Op::floor:
      return &map_floats<round_down>;
    case Op::ceil:
      return &map_floats<round_upward>;
    case Op::round:
      return &map_floats<round_to_even>;
    case Op::trunc:
      return &map_floats<round_to_zero>;
    default:
      return nullptr;
  }
}

template <class T>
Pointwise float_kernel(Op op) {
  switch (op) {
    case Op::exp:
      return unary<T>([](T x) { return std::exp(x); });
    case Op::expm1:
      return unary<T>([](T x) { return std::expm1(x); });
    case Op::log:
      return unary<T>([](T x) { return std::log(x); });
    case Op::log2:
      return unary<T>([](T x) { return std::log2(x); });
    case Op::log1p:
      return unary<T>([](T x) { return std::log1p(x); });
    case Op::sqrt:
      return unary<T>([](T x) { return std::sqrt(x); });
    case Op::sin:
      return unary<T>([](T x) { return std::sin(x); });
    case Op::cos:
      return unary<T>([](T x) { return std::cos(x); });
    case Op::tanh:
      return unary<T>([](T x) { return std::tanh(x); });
    case Op::erf:
      return unary<T>([](T x) { return std::erf(x); });
    case Op::sigmoid:
      return unary<T>([](T x) { return 1 / (1 + std::exp(-x)); });
    case Op::floor:
      return unary<T>([](T x) { return std::floor(x); });
    case Op::ceil:
      return unary<T>([](T x) { return std::ceil(x); });
    case Op::round:
      return unary<T>([](T x) { return std::nearbyint(x); });
    case Op::trunc:
      return unary<T>([](T x) { return std::trunc(x); });
    case Op::neg:
      return unary<T>([](T x) { return -x; });
    case Op::abs:
      return unary<T>([](T x) { return std::abs(x); });
    case Op::div:
      return binary<T>([](T a, T b) { return a / b; });
    case Op::atan2:
      return binary<T>([](T a, T b) { return std::atan2(a, b); });
    default:
      return nullptr;
  }
}

/// For int64 and booleans.
template <class T>
Pointwise integer_kernel(Op op) {
  constexpr T kAllBits = std::same_as<T, Bool> ? 1 : -1;
  switch (op) {
    case Op::neg:
      return unary<T>([](T x) { return scalar::minus<T>(0, x); });
    case Op::abs:
      return unary<T>([](T x) { return x > 0 ? x : scalar::minus<T>(0, x); });
    case Op::bit_not:
      return unary<T>([](T x) -> T { return x ^ kAllBits; });
    case Op::bit_and:
      return binary<T>([](T a, T b) -> T { return a & b; });
    case Op::bit_or:
      return binary<T>([](T a, T b) -> T { return a | b; });
    case Op::bit_xor:
      return binary<T>([](T a, T b) -> T { return a ^ b; });
    default:
      return nullptr;
  }
}

template <class T>
T divisor(const char* op, T value) {
  if (std::integral<T> && value == 0) bad_input(op, ": integer division by zero");
  return value;
}

/// A tile that is all divided by one power of two is shifted, which is many times quicker.
void divide_integers(void* out, const void* a, const void* b, const void*, int64_t count) {
  auto* result = static_cast<int64_t*>(out);
  const auto* dividends = static_cast<const int64_t*>(a);
  const auto* divisors = static_cast<const int64_t*>(b);
  const int64_t first = count > 0 ? divisors[0] : 0;
  int64_t differences = first > 0 && std::has_single_bit(static_cast<uint64_t>(first)) ? 0 : 1;
  for (int64_t i = 0; i < count; ++i) differences |= divisors[i] ^ first;
  if (differences == 0) {
    const int bits = std::countr_zero(static_cast<uint64_t>(first));
    for (int64_t i = 0; i < count; ++i) result[i] = dividends[i] >> bits;
  } else {
    for (int64_t i = 0; i < count; ++i) result[i] = scalar::floored_quotient(dividends[i], divisor("div", divisors[i]));
  }
}

/// For all but booleans.
template <class T>
Pointwise number_kernel(Op op) {
  switch (op) {
    case Op::sub:
      return binary<T>([](T a, T b) { return scalar::minus(a, b); });
    case Op::floor_div:
      if constexpr (std::integral<T>) return &divide_integers;
      return binary<T>([](T a, T b) { return scalar::floored_quotient(a, b); });
    case Op::trunc_div:
      return binary<T>([](T a, T b) { return scalar::truncated_quotient(a, divisor("div", b)); });
    case Op::remainder:
      return binary<T>([](T a, T b) { return scalar::floored_remainder(a, divisor("remainder", b)); });
    case Op::fmod:
      return binary<T>([](T a, T b) { return scalar::truncated_remainder(a, divisor("remainder", b)); });
    case Op::pow:
      return binary<T>([](T a, T b) { return scalar::power(a, b); });
    default:
      return nullptr;
  }
}

template <class T>
Pointwise common_kernel(Op op) {
  switch (op) {
    case Op::add:
      return binary<T>([](T a, T b) { return scalar::plus(a, b); });
    case Op::mul:
      return binary<T>([](T a, T b) { return scalar::times(a, b); });
    case Op::minimum:
      return binary<T>([](T a, T b) { return scalar::smaller(a, b); });
    case Op::maximum:
      return binary<T>([](T a, T b) { return scalar::larger(a, b); });
    case Op::eq:
      return binary<T>([](T a, T b) -> Bool { return a == b; });
    case Op::ne:
      return binary<T>([](T a, T b) -> Bool { return a != b; });
    case Op::lt:
      return binary<T>([](T a, T b) -> Bool { return a < b; });
    case Op::le:
      return binary<T>([](T a, T b) -> Bool { return a <= b; });
    case Op::where:
      return &choose<T>;
    default:
      return nullptr;
  }
}

template <class T>
Pointwise kernel_on(Op op) {
  Pointwise kernel = std::same_as<T, float> ? vector_kernel(op) : nullptr;
  if (!kernel) kernel = common_kernel<T>(op);
  if constexpr (!std::same_as<T, Bool>) kernel = kernel ? kernel : number_kernel<T>(op);
  if constexpr (std::floating_point<T>)
    return kernel ? kernel : float_kernel<T>(op);
  else
    return kernel ? kernel : integer_kernel<T>(op);
}

template <class T>
Pointwise cast_from(DType to) {
  if (to == DType::boolean) return unary<T>([](T x) -> Bool { return x != 0; });
  if (to == DType::f32) return unary<T>([](T x) { return static_cast<float>(x); });
  if (to == DType::f64) return unary<T>([](T x) { return static_cast<double>(x); });
  if constexpr (std::floating_point<T>) {
    // PyTorch reaches uint8 through int64, and the other narrow types through int32.
    if (to == DType::i64 || to == DType::u8) return unary<T>([](T x) { return scalar::truncate_to<int64_t>(x); });
    return unary<T>([](T x) -> int64_t { return scalar::truncate_to<int32_t>(x); });
  } else {
    return unary<T>([](T x) -> int64_t { return x; });
  }
}

template <class Narrow>
Pointwise wrap_to() {
  return unary<int64_t>([](int64_t x) { return static_cast<int64_t>(static_cast<Narrow>(x)); });
}

Pointwise find_pointwise(Op op, DType type) {
  return vm::with_types(type, [&](auto, auto held) { return kernel_on<decltype(held)>(op); });
}

Pointwise half_cast(DType from, DType to) {
  ensure(from == DType::f32 || to == DType::f32, "loop: cannot cast ", from, " to ", to);
  if (from == DType::f16) return unary<uint16_t>([](uint16_t x) { return from_float16(x); });
  if (from == DType::bf16) return unary<uint16_t>([](uint16_t x) { return from_bfloat16(x); });
  if (to == DType::f16) return unary<float>([](float x) { return to_float16(x); });
  return unary<float>([](float x) { return to_bfloat16(x); });
}

Pointwise find_cast(DType from, DType to) {
  if (is_half(from) || is_half(to)) return half_cast(from, to);
  return vm::with_types(from, [&](auto, auto held) { return cast_from<decltype(held)>(to); });
}

Pointwise find_wrap(DType type) {
  if (type == DType::u8) return wrap_to<uint8_t>();
  if (type == DType::i8) return wrap_to<int8_t>();
  return type == DType::i16 ? wrap_to<int16_t>() : wrap_to<int32_t>();
}

Pointwise find_index(bool from_end) { return from_end ? &resolve_indices<true> : &resolve_indices<false>; }

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu::vm {

Pointwise pointwise_kernel(Op op, DType operands) {
  const Pointwise kernel = BOXWRIGHT_DISPATCH(find_pointwise)(op, operands);
  ensure(kernel != nullptr, "loop: op ", static_cast<int>(op), " is not pointwise on ", operands);
  return kernel;
}

Pointwise cast_kernel(DType from, DType to) {
  return register_dtype(from) == register_dtype(to) ? nullptr : BOXWRIGHT_DISPATCH(find_cast)(from, to);
}

Pointwise wrap_kernel(DType type) { return BOXWRIGHT_DISPATCH(find_wrap)(type); }

Pointwise index_kernel(bool from_end) { return BOXWRIGHT_DISPATCH(find_index)(from_end); }

}  // namespace boxwright::cpu::vm
#endif
