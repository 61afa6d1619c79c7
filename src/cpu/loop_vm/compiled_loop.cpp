#include "cpu/loop_vm/compiled_loop.h"

#include <algorithm>
#include <cstring>

#include "cpu/loop_vm/bytecode.h"
#include "cpu/loop_vm/machine.h"
#include "cpu/loop_vm/reduction.h"
#include "cpu/loop_vm/registers.h"

namespace boxwright::cpu {
namespace {

void store_tile(const vm::Launch& launch, vm::Machine& machine, vm::Range range, void* output) {
  const vm::Transfer& transfer = *launch.code.output;
  const vm::Walk& walk = launch.walks[launch.code.store_address];
  const auto start = transfer.verbatim ? walk.dense_start(range) : std::nullopt;
  if (!start) return transfer.store(machine.evaluate(range), output, walk, range);

  void* destination = static_cast<std::byte*>(output) + *start * transfer.bytes;
  const void* result = machine.evaluate(range, destination);
  if (result != destination) std::memcpy(destination, result, range.count * transfer.bytes);
}

void run_map(const vm::Launch& launch, void* output, Workers& workers) {
  workers.for_ranges(launch.size, vm::kTaskElements, [&](int64_t begin, int64_t end, int worker) {
    vm::Machine machine(launch, workers, worker);
    for (; begin < end; begin += vm::kTile) {
      store_tile(launch, machine, {begin, std::min(vm::kTile, end - begin)}, output);
    }
  });
}

/// On one thread, as the order of the writes decides the result.
void run_scatter(const vm::Launch& launch, int offsets, void* output, Workers& workers) {
  const vm::Bytecode& code = launch.code;
  const auto scatter = code.accumulate ? code.output->scatter_add : code.output->scatter;
  vm::Machine machine(launch, workers, 0);
  for (int64_t begin = 0; begin < launch.size; begin += vm::kTile) {
    if (begin % vm::kTaskElements == 0) workers.poll();
    const int64_t count = std::min(vm::kTile, launch.size - begin);
    const void* values = machine.evaluate({begin, count});
    scatter(values, output, static_cast<const int64_t*>(machine.contents(offsets)), count);
  }
}

}  // namespace

CompiledLoop::CompiledLoop(const loops::Loop& loop) : code_(std::make_shared<vm::Bytecode>(vm::to_bytecode(loop))) {}

void CompiledLoop::run(std::span<const Number> arguments, std::span<const void* const> inputs, void* output,
                       Workers& workers) const {
  const vm::Bytecode& code = *code_;
  const vm::Launch launch(code, arguments, inputs);
  if (code.reduction) return vm::run_reduction(launch, *code.reduction, output, workers);
  if (code.scatter_offsets) return run_scatter(launch, *code.scatter_offsets, output, workers);
  run_map(launch, output, workers);
}

}  // namespace boxwright::cpu
