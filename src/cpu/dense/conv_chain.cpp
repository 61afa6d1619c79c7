#include <algorithm>
#include <array>

#include "cpu/dense/conv.h"
#include "cpu/dense/direct_conv.h"

namespace boxwright::cpu {
namespace {

// What two neighbouring links read and write of one block. With the weights, it should fit the L2 cache.
constexpr int64_t kChainBlockFloats = int64_t{48} << 10;
constexpr int64_t kBlocksPerThread = 4;
constexpr int64_t kFewestBlockRows = 6 * kStripRows;

/// Computes `pixels` of each link. Transient outputs go to the pixels from `room` on.
void run_block(std::span<const ChainLink> links, Range pixels, int64_t room, Workers& workers, int worker) {
  const auto start_in = [&](const float* tensor) {
    const auto is_transient = [&](const ChainLink& link) {
      // An empty tensor may have the address of another.
      return link.is_transient && link.image.output == tensor && link.packed->params.out_channels > 0;
    };
    return std::ranges::any_of(links, is_transient) ? room : pixels.begin;
  };
  std::array<CellRun, kMaxBlockRows> runs;
  for (const ChainLink& link : links) {
    const PackedConv& packed = *link.packed;
    const Pitches pitches = packed.params.pitches(link.image);
    ConvImage image = link.image;
    image.output += start_in(image.output) * pitches.output;
    std::span<const CellRun> cells(runs.data(), 1);
    if (&link == links.data()) {
      image.first_output = pixels.begin;
      cells = CellGrid(packed.params, {&image, 1}, {0, 1}, {0, 1}).list(pixels, runs.data());
    } else {
      // To a 1x1 layer, the block is an image of one row.
      image = {.input = image.input + start_in(image.input) * pitches.input,
               .output = image.output,
               .residual = image.residual ? image.residual + start_in(image.residual) * pitches.residual : nullptr,
               .n = 1,
               .h = 1,
               .w = pixels.size(),
               .pitches = pitches};
      runs[0] = {&image, 0, 0, 0, pixels.size()};
    }
    const ConvPhase& phase = packed.phases[0];
    convolve_pixels(packed, phase, cells, {0, packed.depthwise ? 1 : packed.params.groups}, {0, phase.panels.columns},
                    link.epilogue,
                    workers.scratch<std::byte>(worker, pixel_scratch_bytes(packed, phase, pixels.size())));
  }
}

}  // namespace

void conv_chain(std::span<const ChainLink> links, Workers& workers) {
  int64_t widest = 1;
  for (const ChainLink& link : links) {
    widest = std::max(widest, link.packed->params.in_channels + link.packed->params.out_channels);
  }
  const ChainLink& first = links[0];
  const int64_t pixels = CellGrid(first.packed->params, {&first.image, 1}, {0, 1}, {0, 1}).count();
  const int64_t share = pixels / (kBlocksPerThread * workers.size());
  if (share < kFewestBlockRows) {
    // So few pixels stay in the cache anyway, and each link alone can also be split by channels.
    for (const ChainLink& link : links) direct_conv(*link.packed, {&link.image, 1}, link.epilogue, workers);
    return;
  }
  const int64_t most = std::clamp(std::min(kChainBlockFloats / widest, share), kStripRows, kMaxBlockRows);
  const int64_t unit = pixels_kept_together(*first.packed, {&first.image, 1}, most);
  const int64_t units = ceil_div(pixels, unit);
  const int64_t blocks = std::min(round_up(ceil_div(units, most / unit), workers.size()), units);
  workers.for_each(blocks, [&](int64_t block, int worker) {
    run_block(links, part_of(pixels, unit, blocks, block), worker * most, workers, worker);
  });
}

}  // namespace boxwright::cpu
