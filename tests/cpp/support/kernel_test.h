#pragma once

#include <gtest/gtest.h>

#include <string>

#include "cpu/simd/isa.h"
#include "runtime/workers.h"
#include "support/random.h"

namespace boxwright::testing {

/// Runs each of its tests on every instruction set that this CPU has.
class KernelTest : public ::testing::TestWithParam<cpu::Isa> {
 protected:
  void SetUp() override { cpu::set_active_isa(GetParam()); }
  void TearDown() override { cpu::set_active_isa(previous_); }

  Workers workers{3};
  Random random;

 private:
  cpu::Isa previous_ = cpu::active_isa();
};

// NOLINTBEGIN(bugprone-macro-parentheses): a type name cannot be put in parentheses.
#define BOXWRIGHT_KERNEL_SUITE(Suite)                                                           \
  using Suite = ::boxwright::testing::KernelTest;                                               \
  INSTANTIATE_TEST_SUITE_P(Isa, Suite, ::testing::ValuesIn(::boxwright::cpu::supported_isas()), \
                           [](const auto& row) { return std::string(::boxwright::cpu::name_of(row.param)); })

// NOLINTEND(bugprone-macro-parentheses)

}  // namespace boxwright::testing
