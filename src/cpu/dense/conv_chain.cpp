#include <algorithm>
#include <array>

#include "cpu/dense/conv.h"
#include "cpu/dense/direct_conv.h"

namespace boxwright::cpu {
namespace {

// What two neighbouring links read and write of one block. With the weights, it should fit the L2 cache.
constexpr int64_t kChainBlockFloats = int64_t{48} << 10;
constexpr int64_t kBlocksPerThread = 4;

}  // namespace

void conv_chain(std::span<const ChainLink> links, Workers& workers) {
  std::vector<CellGrid> grids;
  int64_t widest = 1;
  for (const ChainLink& link : links) {
    const ConvParams& params = link.packed->params;
    grids.emplace_back(params, std::span(&link.image, 1), CellGrid::Axis{0, 1}, CellGrid::Axis{0, 1});
    widest = std::max(widest, params.in_channels + params.out_channels);
  }
  const int64_t pixels = grids[0].count();
  const int64_t rows = std::clamp(kChainBlockFloats / widest / kStripRows * kStripRows, kStripRows, kMaxBlockRows);
  const int64_t blocks = ceil_div(pixels, rows);
  if (blocks < kBlocksPerThread * workers.size()) {
    // So few pixels stay in the cache anyway, and each link alone can also be split by channels.
    for (const ChainLink& link : links) direct_conv(*link.packed, {&link.image, 1}, link.epilogue, workers);
    return;
  }

  workers.for_each(blocks, [&](int64_t block, int worker) {
    std::array<CellRun, kMaxBlockRows> runs;
    for (size_t i = 0; i < links.size(); ++i) {
      const PackedConv& packed = *links[i].packed;
      const ConvPhase& phase = packed.phases[0];
      convolve_pixels(packed, phase, grids[i].list(part_of(pixels, kStripRows, blocks, block), runs.data()),
                      {0, packed.depthwise ? 1 : packed.params.groups}, {0, phase.panels.columns}, links[i].epilogue,
                      workers.scratch<std::byte>(worker, pixel_scratch_bytes(packed, phase, rows)));
    }
  });
}

}  // namespace boxwright::cpu
