#pragma once

#include <cstddef>
#include <cstdint>

namespace boxwright {

/// Owned memory, aligned to a cache line and zero when new. Large blocks come straight from the system, so dropping
/// one gives it back. A size that does not fit in the memory left is an Error, not a later kill by the system.
class Block {
 public:
  enum class Use {
    dense,   // Every page will be written: ask for huge pages.
    sparse,  // Most pages may stay zero, and then cost nothing.
    result,  // As `dense`, but not zeroed, and from the heap where that can serve it again without page faults.
  };

  Block() = default;
  explicit Block(int64_t bytes, Use use = Use::dense);
  Block(Block&& other) noexcept;
  Block& operator=(Block&& other) noexcept;
  ~Block();

  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data_);
  }

  /// Makes the block at least `bytes` long. Growing drops the contents.
  void reserve(int64_t bytes);

 private:
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
  bool is_mapped_ = false;
};

constexpr int64_t kCacheLine = 64;

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

}  // namespace boxwright
