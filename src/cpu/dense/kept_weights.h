#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "runtime/memory.h"

namespace boxwright::cpu {

/// A layer's weights as each Winograd form transforms them, made when that form is first used. Threads may share it. It
/// has no lock, which a fork could leave held: threads that race each make the same weights, and one copy stays.
class KeptWeights {
 public:
  static constexpr size_t kMostForms = 8;

  KeptWeights() = default;
  KeptWeights(const KeptWeights&) = delete;
  KeptWeights& operator=(const KeptWeights&) = delete;
  ~KeptWeights() {
    for (auto& block : blocks_) delete block.load();
  }

  /// The first call for a form has fill(data) write so many `floats`.
  template <class Fill>
  float* of_form(size_t form, int64_t floats, const Fill& fill) const {
    std::atomic<Block*>& slot = blocks_.at(form);
    Block* kept = slot.load();
    if (kept) return kept->as<float>();
    auto made = std::make_unique<Block>(floats * int64_t{sizeof(float)});
    fill(made->as<float>());
    return (slot.compare_exchange_strong(kept, made.get()) ? made.release() : kept)->as<float>();
  }

 private:
  mutable std::array<std::atomic<Block*>, kMostForms> blocks_{};
};

}  // namespace boxwright::cpu
