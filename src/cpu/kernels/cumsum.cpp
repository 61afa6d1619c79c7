#include "cpu/kernels/cumsum.h"

#include <type_traits>

#include "cpu/kernels/grain.h"

namespace boxwright::cpu {

template <class T>
void cumsum(const T* input, T* output, int64_t rows, int64_t width, Workers& workers) {
  constexpr int64_t kElementsPerPoll = 1 << 20;
  using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
  if (width == 0) return;
  workers.for_ranges(rows, grain_for(width), [&](int64_t begin, int64_t end, int worker) {
    for (int64_t row = begin; row < end; ++row) {
      Total total = 0;
      for (int64_t i = row * width; i < (row + 1) * width; ++i) {
        if (i % kElementsPerPoll == 0) workers.poll(worker);
        total += static_cast<Total>(input[i]);
        output[i] = static_cast<T>(total);
      }
    }
  });
}

template void cumsum(const float*, float*, int64_t, int64_t, Workers&);
template void cumsum(const double*, double*, int64_t, int64_t, Workers&);
template void cumsum(const int64_t*, int64_t*, int64_t, int64_t, Workers&);

}  // namespace boxwright::cpu
