#include "cpu/loop_vm/compiled_loop.h"

#include <algorithm>

#include "cpu/loop_vm/bytecode.h"
#include "cpu/loop_vm/machine.h"
#include "cpu/loop_vm/reduction.h"
#include "cpu/loop_vm/registers.h"
#include "cpu/loop_vm/transposition.h"

namespace boxwright::cpu {
namespace {

constexpr int64_t kShortestRow = 8;      // Below this, a row's own overhead outweighs the work that it saves.
constexpr int64_t kShortestPiece = 128;  // Threads that take shorter pieces of a row mostly fetch each other's lines.

bool has_long_rows(const vm::Bytecode& code, std::span<const Number> arguments) {
  int64_t length = 1;
  for (const loops::Argument extent : std::span(code.extents).subspan(code.row_extents)) {
    length = std::min(length * std::clamp<int64_t>(arguments[extent].i, 0, kShortestRow), kShortestRow);
  }
  return length == kShortestRow;
}

void run_map(const vm::Invocation& invocation, void* output, Workers& workers) {
  if (const vm::TileOp* load = vm::transposed_load(invocation))
    return vm::run_transposed(invocation, *load, output, workers);
  workers.for_ranges(invocation.size, vm::kTaskElements, [&](int64_t begin, int64_t end, int worker) {
    vm::TileMachine machine(invocation, workers, worker);
    for (; begin < end; begin += vm::kTile) {
      machine.write({begin, std::min(vm::kTile, end - begin)}, output);
    }
  });
}

void run_in_order(const vm::Invocation& invocation, void* output, Workers& workers, int worker) {
  vm::TileMachine machine(invocation, workers, worker);
  for (int64_t begin = 0; begin < invocation.size; begin += vm::kTile) {
    if (begin % vm::kTaskElements == 0) workers.poll(worker);
    machine.write({begin, std::min(vm::kTile, invocation.size - begin)}, output);
  }
}

/// The order of the writes to an element decides the result. So tasks share out only an extent that keeps them apart,
/// and then the number of tasks changes no bit.
void run_scatter(const vm::Invocation& invocation, const loops::Scatter& scatter, void* output, Workers& workers) {
  int extent = 0;
  int64_t parts = 1;
  for (const int candidate : scatter.apart) {
    // Parts of whole tiles each have less of the output to keep cached. Shorter ones are only worth a thread each.
    const int64_t run = invocation.elements(candidate, invocation.code.extents.size());
    const int64_t wanted = std::max(run / vm::kTile, std::min<int64_t>(run / kShortestPiece, workers.size()));
    const int64_t found =
        std::min({wanted, invocation.elements(candidate, candidate + 1), invocation.size / vm::kTaskElements});
    if (found > parts) {
      extent = candidate;
      parts = found;
      if (parts >= workers.size()) break;
    }
  }
  if (parts == 1) return run_in_order(invocation, output, workers, 0);

  const int64_t positions = invocation.elements(extent, extent + 1);
  workers.for_ranges(positions, ceil_div(positions, parts), [&](int64_t begin, int64_t end, int worker) {
    const vm::Invocation slice(invocation.code, invocation.arguments, invocation.inputs,
                               vm::ExtentSlice{extent, {begin, end - begin}});
    run_in_order(slice, output, workers, worker);
  });
}

/// A register widens a byte to 64 bits, but holds a boolean as it is. A loop that only copies cannot tell them apart.
loops::Loop with_narrow_copies(loops::Loop loop) {
  const bool only_copies =
      loop.body.size() == 1 && loop.body[0].kind == loops::Instruction::Kind::load && !loop.reduction && !loop.scatter;
  if (only_copies && byte_size(loop.body[0].dtype) == 1) loop.body[0].dtype = DType::boolean;
  return loop;
}

std::vector<vm::Bytecode> versions_of(const loops::Loop& loop) {
  std::vector<vm::Bytecode> versions;
  for (const int row_extents : vm::row_splits(loop)) versions.push_back(vm::to_bytecode(loop, row_extents));
  versions.push_back(vm::to_bytecode(loop, 0));
  return versions;
}

}  // namespace

CompiledLoop::CompiledLoop(const loops::Loop& loop)
    : versions_(std::make_shared<std::vector<vm::Bytecode>>(versions_of(with_narrow_copies(loop)))) {}

void CompiledLoop::run(std::span<const Number> arguments, std::span<const void* const> inputs, void* output,
                       Workers& workers) const {
  const vm::Bytecode& code = *std::find_if(versions_->begin(), versions_->end() - 1, [&](const vm::Bytecode& version) {
    return has_long_rows(version, arguments);
  });
  const vm::Invocation invocation(code, arguments, inputs);
  if (code.reduction) return vm::run_reduction(invocation, *code.reduction, output, workers);
  if (invocation.size == 0) return;
  if (code.scatter) return run_scatter(invocation, *code.scatter, output, workers);
  run_map(invocation, output, workers);
}

}  // namespace boxwright::cpu
