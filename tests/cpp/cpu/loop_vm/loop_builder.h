#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "cpu/kernels/checks.h"
#include "cpu/loop_vm/compiled_loop.h"

namespace boxwright::cpu::checks {

using Sizes = std::vector<int64_t>;

/// Builds a loop together with the arguments and inputs of one run.
class LoopBuilder {
 public:
  using Kind = loops::Instruction::Kind;
  using Register = loops::Register;

  /// The store is dense until a test changes it.
  explicit LoopBuilder(const Sizes& extents) {
    loop.zero = argument({0});
    Sizes strides(extents.size(), 1);
    for (size_t d = extents.size(); d-- > 1;) strides[d - 1] = strides[d] * extents[d];
    for (const int64_t extent : extents) loop.extents.push_back(argument({extent}));
    loop.store = address(strides);
  }

  loops::Address address(const Sizes& strides, int64_t offset = 0, std::optional<Register> indirect = {}) {
    loops::Address address{.offset = argument({offset}), .indirect = indirect};
    for (const int64_t stride : strides) address.strides.push_back(stride ? argument({stride}) : *loop.zero);
    return address;
  }

  Register constant(DType type, Number value) { return add({.dtype = type, .argument = argument(value)}); }

  Register position(const loops::Address& address) {
    return add({.kind = Kind::position, .dtype = DType::i64, .address = address});
  }

  Register load(DType type, const void* data, const loops::Address& address) {
    inputs_.push_back(data);
    return add({.kind = Kind::load, .dtype = type, .buffer = static_cast<int>(inputs_.size()) - 1, .address = address});
  }

  Register compute(Op op, DType type, std::vector<Register> operands) {
    return add({.kind = Kind::compute, .dtype = type, .op = op, .operands = std::move(operands)});
  }

  Register index(Register value, int64_t size, bool from_end = true) {
    return add({.kind = Kind::index,
                .dtype = DType::i64,
                .operands = {value},
                .argument = argument({size}),
                .from_end = from_end});
  }

  Register counter() { return add({.kind = Kind::counter, .dtype = DType::i64}); }

  Register sum(Register term, Register counter, int64_t terms) {
    return add({.kind = Kind::sum,
                .dtype = loop.body[term].dtype,
                .operands = {term, counter},
                .argument = argument({terms})});
  }

  /// The result is the last instruction. The output starts as 77s.
  template <class T>
  std::vector<T> run(int64_t size, Workers& workers) const {
    const CompiledLoop compiled(loop);
    return output_of<T>(size, workers,
                        [&](T* output, Workers& team) { compiled.run(arguments_, inputs_, output, team); });
  }

  loops::Loop loop;

 private:
  loops::Argument argument(Number value) {
    arguments_.push_back(value);
    return static_cast<int>(arguments_.size()) - 1;
  }

  Register add(loops::Instruction instruction) {
    loop.body.push_back(std::move(instruction));
    return loop.result = static_cast<int>(loop.body.size()) - 1;
  }

  std::vector<Number> arguments_;
  std::vector<const void*> inputs_;
};

}  // namespace boxwright::cpu::checks
