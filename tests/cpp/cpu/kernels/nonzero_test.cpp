#include "cpu/kernels/nonzero.h"

#include "cpu/kernels/checks.h"

namespace boxwright::cpu::checks {
namespace {

BOXWRIGHT_KERNEL_SUITE(NonzeroKernel);

TEST_P(NonzeroKernel, ListsTruePositionsInOrder) {
  for (const int64_t size : {0, 1, 31, 64, 1000, 200003}) {
    for (const float density : {0.f, 1e-5f, 0.3f, 2.f}) {
      std::vector<uint8_t> mask(size);
      std::vector<int64_t> expected;
      for (int64_t i = 0; i < size; ++i) {
        mask[i] = random.real(0, 1) < density;
        if (mask[i]) expected.push_back(i);
      }
      const Nonzero nonzero(mask.data(), size, workers);
      ASSERT_EQ(
          output_of<int64_t>(nonzero.count(), workers, [&](int64_t* out, Workers& team) { nonzero.fill(out, team); }),
          expected);
    }
  }
}

}  // namespace
}  // namespace boxwright::cpu::checks
