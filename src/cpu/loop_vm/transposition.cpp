// The iteration space is seen as a stack of matrices, as the load's walk cuts it. A block of one is transposed into
// scratch memory, which uses the whole of each cache line that it fetches, and the body then reads its tiles there.
#include "cpu/loop_vm/transposition.h"

#include <algorithm>

#include "cpu/loop_vm/registers.h"

namespace boxwright::cpu::vm {
namespace {

constexpr int64_t kBlockRows = 64;
constexpr int64_t kPadding = 16;    // Keeps the rows of a block from sharing cache sets.
constexpr int64_t kShortRow = 128;  // Rows below this are not padded, so that a tile can hold several.

}  // namespace

const TileOp* transposed_load(const Invocation& invocation) {
  for (const TileOp& tile_op : invocation.code.body) {
    if (tile_op.kind != TileOp::Kind::load) continue;
    const Axis across = invocation.walks[tile_op.address].axes[0];
    const Axis down = invocation.walks[tile_op.address].axes[1];
    const bool is_large = across.extent >= 8 && down.extent >= 4 && across.extent * down.extent >= kTile / 2;
    if (is_large && across.stride > 1 && down.stride == 1) return &tile_op;
  }
  return nullptr;
}

void run_transposed(const Invocation& invocation, const TileOp& load, void* output, Workers& workers) {
  const Transfer& transfer = *load.transfer;
  const Walk& walk = invocation.walks[load.address];
  const int64_t width = walk.axes[0].extent;
  const int64_t height = walk.axes[1].extent;
  const int64_t block_columns = std::min(width, kTaskElements / std::min(height, kBlockRows));
  const int64_t block_rows = std::min(height, kTaskElements / block_columns);
  const int64_t blocks_across = ceil_div(width, block_columns);
  const int64_t blocks_down = ceil_div(height, block_rows);
  const int64_t blocks = invocation.size / (height * width) * blocks_down * blocks_across;
  const int64_t pitch = width < kShortRow ? width : round_up(block_columns, 2 * kPadding) + kPadding;

  workers.for_ranges(blocks, kTaskElements / (block_rows * block_columns), [&](int64_t begin, int64_t end, int worker) {
    TileMachine machine(invocation, workers, worker, block_rows * pitch * transfer.held_bytes);
    const auto write = [&](int64_t staged, Range run) {
      for (int64_t done = 0; done < run.count; done += kTile) {
        machine.substitute(load, machine.spare() + (staged + done) * transfer.held_bytes);
        machine.write({run.begin + done, std::min(kTile, run.count - done)}, output);
      }
    };
    for (int64_t block = begin; block < end; ++block) {
      const int64_t top = block / blocks_across % blocks_down * block_rows;
      const int64_t left = block % blocks_across * block_columns;
      const int64_t rows = std::min(block_rows, height - top);
      const int64_t columns = std::min(block_columns, width - left);
      const int64_t corner = (block / blocks_across / blocks_down * height + top) * width + left;
      const auto* source =
          static_cast<const std::byte*>(invocation.inputs[load.source]) + walk.at(corner) * transfer.bytes;
      transfer.transpose(machine.spare(), pitch, source, rows, {columns, walk.axes[0].stride});
      if (width < kShortRow) {
        write(0, {corner, rows * width});
      } else {
        for (int64_t row = 0; row < rows; ++row) write(row * pitch, {corner + row * width, columns});
      }
    }
  });
}

}  // namespace boxwright::cpu::vm
