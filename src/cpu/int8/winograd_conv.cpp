// A task transforms a block of tiles, and then takes one panel of outputs at a time from weights to results. The
// weights are transformed as they are needed, since that form is eight times their size.
#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <utility>

#include "cpu/int8/call.h"

namespace boxwright::cpu::int8 {
namespace {

// More tiles share the cost of transforming the weights, until their own transforms crowd the cache.
constexpr int64_t kFewestBlockTiles = 4 * kProductRows;
constexpr int64_t kMostBlockTiles = 16 * kProductRows;
constexpr int64_t kBlockInputWords = int64_t{1} << 19;
constexpr int64_t kBlockProductRows = kWeightSide * kWeightSide * kMostBlockTiles;
// Their sums stay in the L1 cache until the epilogue reads them.
constexpr int64_t kTilesFinishedTogether = 4;

class TileBlock {
 public:
  TileBlock(const Call& call, int64_t tiles, int worker)
      : call_(call),
        weights_(call.weights),
        side_(weights_.transforms->patch_side),
        tiles_(tiles),
        parts_(ceil_div(weights_.pairs, kMostTileChannels / 2)),
        input_stride_(odd_lines(tiles * weights_.pairs)),
        panel_stride_(odd_lines(ceil_div(weights_.pairs, parts_) * weights_.kernels->panel_width)),
        product_stride_(odd_lines(tiles * weights_.kernels->panel_width)) {
    const std::array<int64_t, 7> words{
        side_ * side_ * input_stride_,
        kWeightSide * panel_stride_,
        side_ * side_ * product_stride_,
        kTilePixels * product_stride_,
        odd_lines(tiles * kTilePixels * int64_t{sizeof(Target) / sizeof(int32_t)}),
        odd_lines(weights_.params.out_channels),
        odd_lines(ceil_div(side_ * side_ * weights_.params.in_channels, sizeof(int32_t)))};
    int32_t* next = call.workers.scratch<int32_t>(worker, std::accumulate(words.begin(), words.end(), int64_t{0}));
    auto take = [&, index = 0]() mutable { return std::exchange(next, next + words[index++]); };
    inputs_ = take();
    panels_ = take();
    products_ = take();
    sums_ = take();
    targets_ = reinterpret_cast<Target*>(take());
    spare_pixel_ = take();
    patch_ = reinterpret_cast<uint8_t*>(take());
  }

  void read(const Cells& cells, Range tiles) {
    std::array<CellRun, kMostBlockTiles> runs;
    int64_t tile = 0;
    for (const CellRun& run : cells.list(tiles, runs.data())) {
      for (int64_t column = run.column; column < run.column + run.length; ++column, ++tile) {
        transform_input(cells.image_of(run), run.item, run.row * kTileSide, column * kTileSide, tile);
        point_at_outputs(cells.image_of(run), run, column * kTileSide, targets_ + tile * kTilePixels);
      }
    }
  }

  /// For the panel that starts at `column`.
  void compute(int64_t column) const {
    const int64_t width = weights_.width(column);
    const int64_t channels = std::min(width, weights_.params.out_channels - column);
    for (int64_t part = 0; part < parts_; ++part) {
      multiply(column, part_of(weights_.pairs, 1, parts_, part));
      for (int64_t tile = 0; tile < tiles_; tile += kTilesFinishedTogether) {
        const int64_t count = std::min(kTilesFinishedTogether, tiles_ - tile);
        int32_t* sums = sums_ + (parts_ > 1 ? tile * kTilePixels * width : 0);
        weights_.transforms->output(products_ + tile * width, product_stride_, count, width, sums, part > 0);
        if (part + 1 < parts_) continue;
        call_.finish({sums, width, targets_ + tile * kTilePixels, count * kTilePixels, column, channels});
      }
    }
  }

 private:
  /// For the tile whose first output is (top, left).
  void transform_input(const Image& image, int64_t item, int64_t top, int64_t left, int64_t tile) const {
    top = top * weights_.params.y.stride - weights_.params.y.padding;
    left = left * weights_.params.x.stride - weights_.params.x.padding;
    const int64_t channels = weights_.params.in_channels;
    const auto at = [&](int64_t y, int64_t x) {
      return image.input + ((item * image.h + y) * image.w + x) * image.input_pitch;
    };
    int32_t* to = inputs_ + tile * weights_.pairs;
    if (top >= 0 && left >= 0 && top + side_ <= image.h && left + side_ <= image.w) {
      weights_.transforms->input(at(top, left), image.w * image.input_pitch, image.input_pitch, channels, to,
                                 input_stride_);
      return;
    }
    uint8_t* copy = patch_;
    for (int64_t y = top; y < top + side_; ++y) {
      for (int64_t x = left; x < left + side_; ++x, copy += channels) {
        std::memcpy(copy, inside(y, image.h) && inside(x, image.w) ? at(y, x) : call_.padding(), channels);
      }
    }
    weights_.transforms->input(patch_, side_ * channels, channels, channels, to, input_stride_);
  }

  /// What lies beyond the image's edge goes to a spare pixel.
  void point_at_outputs(const Image& image, const CellRun& run, int64_t left, Target* targets) const {
    const Plane size = *run.image->size;
    for (int64_t line = 0; line < kTileSide; ++line) {
      const int64_t y = run.row * kTileSide + line;
      const int64_t count = y < size.h ? std::min(kTileSide, size.w - left) : 0;
      Target* first = targets + line * kTileSide;
      call_.point_at(image, (run.item * size.h + y) * size.w + left, count, first);
      std::fill(first + count, first + kTileSide, Target{spare_pixel_, targets[0].residual});
    }
  }

  void multiply(int64_t column, Range pairs) const {
    const int64_t width = weights_.width(column);
    const int64_t bytes_per_pair = kTileTaps * width * 2;
    const int8_t* taps = weights_.winograd_panel(column) + pairs.begin * bytes_per_pair;
    // Each position prefetches its share of the weights that come next in memory.
    const int64_t share = pairs.size() * bytes_per_pair / (side_ * side_);
    const int8_t* end = weights_.winograd_panel(weights_.padded_outputs);
    const int8_t* upcoming = taps + pairs.size() * bytes_per_pair;
    for (int64_t y = 0, position = 0; y < side_; ++y) {
      for (int64_t x = 0; x < side_; ++x, ++position, upcoming += std::min(share, end - upcoming)) {
        if (x == 0 && y < kWeightSide)
          weights_.transforms->weights[y](taps, pairs.size(), width, panels_, panel_stride_);
        weights_.kernels->multiply_pairs({.left = inputs_ + position * input_stride_ + pairs.begin,
                                          .left_stride = weights_.pairs,
                                          .rows = tiles_,
                                          .panel = panels_ + std::min(x, kWeightSide - 1) * panel_stride_,
                                          .depth = pairs.size(),
                                          .width = width,
                                          .sums = products_ + position * product_stride_,
                                          .sum_stride = width,
                                          .upcoming = upcoming,
                                          .upcoming_bytes = share});
      }
    }
  }

  const Call& call_;
  const Weights& weights_;
  int64_t side_;  // Of a patch.
  int64_t tiles_;
  int64_t parts_;
  int64_t input_stride_, panel_stride_, product_stride_;  // From one position to the next.
  int32_t* inputs_;                                       // [position, tile, pair]
  int32_t* panels_;                                       // [position in one row, pair, column]
  int32_t* products_;                                     // [position, tile, column]
  int32_t* sums_;                                         // [tile, pixel, column]
  Target* targets_;                                       // [tile, pixel]
  void* spare_pixel_;
  uint8_t* patch_;  // The inputs of a tile at the edge, with their padding.
};

}  // namespace

void winograd_conv(const Weights& weights, std::span<const Image> images, const Conversion& conversion,
                   Workers& workers) {
  const Call call(weights, conversion, weights.transforms->centre, workers);
  const Cells cells(weights.params, images, kTileSide);
  const int64_t panel_width = weights.kernels->panel_width;
  const int64_t tiles =
      std::max(std::min(kBlockInputWords / weights.pairs, kBlockProductRows) / weights.transforms->positions(),
               kFewestBlockTiles);
  const TaskSplit split({cells.count(), 1}, tiles, {weights.outputs, panel_width}, workers.size());
  workers.for_each(split.tasks(), [&](int64_t task, int worker) {
    TileBlock block(call, split.rows(task).size(), worker);
    block.read(cells, split.rows(task));
    const Range columns = split.columns(task);
    for (int64_t column = columns.begin; column < columns.end; column += panel_width) block.compute(column);
  });
}

}  // namespace boxwright::cpu::int8
