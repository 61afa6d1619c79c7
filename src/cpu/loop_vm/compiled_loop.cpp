#include "cpu/loop_vm/compiled_loop.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "cpu/loop_vm/bytecode.h"
#include "cpu/loop_vm/machine.h"
#include "cpu/loop_vm/reduction.h"
#include "cpu/loop_vm/registers.h"

namespace boxwright::cpu {
namespace {

constexpr int64_t kBlockRows = 64;
constexpr int64_t kBlockColumns = 256;
static_assert(kBlockColumns <= vm::kTile);

void store_tile(const vm::Launch& launch, vm::Machine& machine, vm::Range range, void* output) {
  const vm::Transfer& transfer = *launch.code.output;
  const vm::Walk& walk = launch.walks[launch.code.store_address];
  const auto start = transfer.verbatim ? walk.dense_start(range) : std::nullopt;
  if (!start) return transfer.store(machine.evaluate(range), output, walk, range);

  void* destination = static_cast<std::byte*>(output) + *start * transfer.bytes;
  const void* result = machine.evaluate(range, destination);
  if (result != destination) std::memcpy(destination, result, range.count * transfer.bytes);
}

/// The length of the rows along which some address jumps a cache line at each element, but is dense from row to row.
std::optional<int64_t> transposed_width(const vm::Launch& launch) {
  for (const vm::Walk& walk : launch.walks) {
    if (walk.axes[0].extent >= kBlockColumns && walk.axes[0].stride >= 16 && walk.axes[1].stride == 1 &&
        walk.axes[1].extent > 1) {
      return walk.axes[0].extent;
    }
  }
  return std::nullopt;
}

/// Works block by block, so that the lines fetched for one row are still cached for the next.
void run_transposed(const vm::Launch& launch, int64_t width, void* output, Workers& workers) {
  const int64_t rows = launch.size / width;
  const int64_t blocks_across = ceil_div(width, kBlockColumns);
  workers.for_each(ceil_div(rows, kBlockRows) * blocks_across, [&](int64_t block, int worker) {
    vm::Machine machine(launch, workers, worker);
    const int64_t top = block / blocks_across * kBlockRows;
    const int64_t left = block % blocks_across * kBlockColumns;
    for (int64_t row = top; row < std::min(rows, top + kBlockRows); ++row) {
      store_tile(launch, machine, {row * width + left, std::min(kBlockColumns, width - left)}, output);
    }
  });
}

void run_map(const vm::Launch& launch, void* output, Workers& workers) {
  if (const auto width = transposed_width(launch)) return run_transposed(launch, *width, output, workers);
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
