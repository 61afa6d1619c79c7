// There are three schedules. They do the same arithmetic, so the thread count may choose between them.
//
// By blocks, for many tiles: the weights are transformed once, and then each task takes a block of tiles from input
// to output. A small layer keeps its transformed weights, and always runs so.
//
// By stages, for few tiles or many threads: all tiles are transformed, and then each task transforms the few weights
// that it multiplies, which never leave its cache.
//
// By bands, in between: each thread runs those stages alone, on its share of the tiles. All threads then transform all
// weights, which costs less than handing them to each other.
#include "cpu/dense/winograd.h"

#include <algorithm>
#include <array>
#include <vector>

#include "cpu/dense/winograd_tiles.h"

namespace boxwright::cpu {
namespace {

constexpr int64_t kMinChannels = 16;  // The widest vector.

// The output transform amplifies the rounding of the sums, so their chains are shorter than elsewhere.
constexpr int64_t kMaxRun = 256;

// Sizes of scratch memory. What all workers share should stay in the L3 cache.
constexpr int64_t kPassWeightFloats = int64_t{5} << 20;
constexpr int64_t kStageFloats = int64_t{6} << 20;
constexpr int64_t kStageWeightFloats = int64_t{64} << 10;
constexpr int64_t kStageFloatsPerThread = int64_t{192} << 10;
constexpr int64_t kBandFloats = int64_t{2} << 20;
constexpr int64_t kAllBlocksFloats = int64_t{8} << 20;

// A block streams all the weights, so it needs many tiles, unless the weights are few enough to stay near the core.
constexpr int64_t kCachedWeightFloats = int64_t{64} << 10;
constexpr int64_t kMinBlockTiles = 18;
constexpr int64_t kBlockTiles = 48;

// With fewer tiles in a band, transforming all the weights takes too long. With more, sharing them pays.
constexpr int64_t kMinBandTiles = 24;
constexpr int64_t kMaxBandTiles = 128;

// The most pairs of an input and an output channel in a small layer. Kept weights are four to seven times the size.
constexpr int64_t kMostKeptPairs = int64_t{128} * 256;

const Panels& taps_for(const PackedConv& packed, const WinogradForm& form) {
  return form.folded ? packed.folded_panels : packed.winograd_panels;
}

int64_t channels_of(const Panels& taps, const WinogradForm& form) { return taps.depth / (form.taps * form.taps); }

bool is_small(const Panels& taps, const WinogradForm& form) {
  return channels_of(taps, form) * taps.columns <= kMostKeptPairs;
}

class WinogradCall {
 public:
  WinogradCall(const PackedConv& packed, const WinogradForm& form, std::span<const ConvImage> images,
               const Epilogue& epilogue, Workers& workers)
      : packed_(packed),
        taps_(taps_for(packed, form)),
        channels_(channels_of(taps_, form)),
        panel_width_(taps_.kernels->panel_width),
        passes_(std::min(ceil_div(form.weight_points() * channels_ * taps_.columns, kPassWeightFloats), taps_.count())),
        form_(form),
        tiles_(packed, form, images, epilogue),
        workers_(workers) {
    for (int64_t point = 0; point < form.points(); ++point) {
      const auto own = [&](int64_t at) { return std::min(at, form.weight_side - 1); };
      weights_of_[point] = static_cast<uint8_t>(own(point / form.side) * form.weight_side + own(point % form.side));
      weights_in_row_[point] = static_cast<uint8_t>(own(point % form.side));
    }
  }

  void run() {
    if (tiles_.count() == 0) return;
    // Weights that lie in the caller's memory are packed for this call alone.
    if (is_small(taps_, form_) && packed_.weights.size() > 0) {
      PointWeights weights(taps_.kernels, {0, channels_}, {0, taps_.columns});
      weights.first.data =
          packed_.transformed.of_form(&form_ - packed_.winograd_forms.data(), form_.weight_points() * weights.stride,
                                      [&](float* data) { transform_all(weights, data); });
      return run_by_blocks(weights);
    }
    const int64_t tile_floats = form_.points() * (channels_ + taps_.columns + 2 * kLineFloats);
    const int64_t share = tiles_.count() / workers_.size();
    if (share >= kMinBandTiles && share <= kMaxBandTiles && share * tile_floats <= kBandFloats) {
      return workers_.for_each(workers_.size(), [&](int64_t band, int worker) {
        run_band(part_of(tiles_.count(), 1, workers_.size(), band), worker);
      });
    }
    // Each schedule keeps one thing whole, the tiles or the weights: keep the weights unless they are much larger.
    const bool few_tiles = 2 * tiles_.count() * (channels_ + taps_.columns) < channels_ * taps_.columns;
    if (few_tiles || tiles_.count() < kMinBlockTiles * workers_.size()) {
      const int64_t floats = std::max(kStageFloats, workers_.size() * kStageFloatsPerThread);
      const int64_t rounds = ceil_div(tiles_.count(), std::max(floats / tile_floats, kBlockTiles));
      for (int64_t i = 0; i < rounds; ++i) run_by_stages(part_of(tiles_.count(), 1, rounds, i));
    } else {
      for (int64_t pass = 0; pass < passes_; ++pass) {
        PointWeights weights(taps_.kernels, {0, channels_}, pass_columns(pass));
        transform_all(weights, workers_.shared_scratch<float>(form_.weight_points() * weights.stride));
        run_by_blocks(weights);
      }
    }
  }

 private:
  /// Output channels whose transformed weights fit the cache. Both schedules write them together, so that they find
  /// the same tiles not finite.
  Range pass_columns(int64_t pass) const { return part_of(taps_.columns, panel_width_, passes_, pass); }

  /// The transformed weights of some input and output channels, for consecutive points.
  struct PointWeights {
    PointWeights(const StripKernels* kernels, Range depth, Range columns)
        : depth(depth),
          columns(columns),
          first{kernels, nullptr, depth.size(), columns.size()},
          stride(odd_lines(first.floats())) {}

    Panels at(int64_t point) const { return {first.kernels, first.data + point * stride, first.depth, first.columns}; }

    Range depth;
    Range columns;
    Panels first;
    int64_t stride;
  };

  /// Transforms the panel at `column` for one row of points, and stores those from `first_point` on.
  void transform_panel(int64_t row, int64_t column, const PointWeights& weights, int64_t first_point) const {
    const int64_t width = taps_.width(column);
    form_.transform_weights(taps_.start(column) + weights.depth.begin * width, channels_ * width,
                            weights.depth.size() * width, row,
                            weights.at(first_point).start(column - weights.columns.begin), weights.stride);
  }

  /// Multiplies `tiles` rows for each of some points, which have these of the `weights`.
  static void multiply(const PointMatrices& inputs, const PointWeights& weights, const PointMatrices& products,
                       std::span<const uint8_t> points, int64_t tiles, bool cached_products) {
    // The rows have room for the padding columns too, and whole vectors are faster.
    Panels panels = weights.first;
    panels.columns = round_up(panels.columns, panels.kernels->lanes);
    const MatrixRows pointers(tiles, inputs.data, inputs.row_stride, products.data, nullptr, products.row_stride);
    multiply_block(
        pointers.block, panels, {0, panels.columns},
        {.accumulate = weights.depth.begin > 0,
         .max_run = kMaxRun,
         .series = {std::ssize(points), inputs.point_stride, weights.stride, products.point_stride, points.data()},
         .source_stride = inputs.row_stride,
         .cached_targets = cached_products});
  }

  void transform_all(PointWeights& weights, float* data) {
    const Range columns = weights.columns;
    weights.first.data = data;
    workers_.for_each(ceil_div(columns.size(), panel_width_) * form_.weight_side, [&](int64_t task, int) {
      const int64_t row = task % form_.weight_side;
      transform_panel(row, columns.begin + task / form_.weight_side * panel_width_, weights, row * form_.weight_side);
    });
  }

  void run_by_blocks(const PointWeights& weights) {
    const Range columns = weights.columns;
    const int64_t widest = std::max(tiles_.input_row_floats(), columns.size());
    const int64_t tiles_that_fit = kAllBlocksFloats / (workers_.size() * form_.points() * widest);
    const bool cached_weights = form_.weight_points() * weights.stride <= kCachedWeightFloats;
    const int64_t block_tiles =
        std::clamp(cached_weights ? 0 : tiles_that_fit, kMinBlockTiles, kBlockTiles) / kStripRows * kStripRows;
    // Few tiles are shared out evenly, since short strips cost less than an idle thread.
    const int64_t blocks = std::min(round_up(ceil_div(tiles_.count(), block_tiles), workers_.size()),
                                    ceil_div(tiles_.count(), kStripRows));
    const int64_t unit = blocks > 2 * workers_.size() ? kStripRows : 1;
    workers_.for_each(blocks, [&](int64_t block, int worker) {
      const Range tiles = part_of(tiles_.count(), unit, blocks, block);
      // Each point's products overwrite the inputs of the point before it, which are spent and still in the cache.
      PointMatrices products(block_tiles, widest);
      const int64_t floats = (form_.points() + 1) * products.point_stride;
      products.data = workers_.scratch<float>(worker, floats + tiles_.scratch_floats(columns.size()));
      const PointMatrices inputs = products.from(1, 0, 0);

      std::array<TileRepairs, kBlockTiles> repairs;
      tiles_.read(tiles, inputs, repairs.data());
      multiply(inputs, weights, products, std::span(weights_of_).first(form_.points()), tiles.size(), true);
      tiles_.write(tiles, columns, products, repairs.data(), products.data + floats);
    });
  }

  void run_by_stages(Range tiles) {
    PointMatrices inputs(tiles.size(), tiles_.input_row_floats());
    PointMatrices products(tiles.size(), taps_.columns);
    inputs.data = workers_.shared_scratch<float>(form_.points() * (inputs.point_stride + products.point_stride));
    products.data = inputs.from(form_.points(), 0, 0).data;
    const int64_t grain = std::min(kStripRows, tiles.size() / workers_.size());
    std::vector<TileRepairs> repairs(tiles.size());

    workers_.for_ranges(tiles.size(), grain, [&](int64_t begin, int64_t end, int) {
      tiles_.read({tiles.begin + begin, tiles.begin + end}, inputs.from(0, begin, 0), &repairs[begin]);
    });
    multiply_stage(tiles.size(), inputs, products);
    workers_.for_ranges(tiles.size(), grain, [&](int64_t begin, int64_t end, int worker) {
      write_all({tiles.begin + begin, tiles.begin + end}, products.from(0, begin, 0), &repairs[begin],
                workers_.scratch<float>(worker, tiles_.scratch_floats(taps_.columns)));
    });
  }

  void run_band(Range tiles, int worker) {
    PointMatrices inputs(tiles.size(), tiles_.input_row_floats());
    PointMatrices products(tiles.size(), taps_.columns);
    const int64_t column_parts = ceil_div(taps_.count(), panels_in_stage());
    const int64_t spare = std::max(stage_weight_floats(column_parts), tiles_.scratch_floats(taps_.columns));
    inputs.data =
        workers_.scratch<float>(worker, form_.points() * (inputs.point_stride + products.point_stride) + spare);
    products.data = inputs.from(form_.points(), 0, 0).data;
    float* scratch = products.from(form_.points(), 0, 0).data;
    std::vector<TileRepairs> repairs(tiles.size());

    tiles_.read(tiles, inputs, repairs.data());
    for (int64_t row = 0; row < form_.weight_side; ++row) {
      for (int64_t part = 0; part < column_parts; ++part) {
        workers_.poll(worker);
        multiply_row(row, part_of(taps_.columns, panel_width_, column_parts, part), tiles.size(), inputs, products,
                     scratch);
      }
    }
    write_all(tiles, products, repairs.data(), scratch);
  }

  void write_all(Range tiles, const PointMatrices& products, const TileRepairs* repairs, float* scratch) const {
    for (int64_t pass = 0; pass < passes_; ++pass) {
      const Range columns = pass_columns(pass);
      tiles_.write(tiles, columns, products.from(0, 0, columns.begin), repairs, scratch);
    }
  }

  int64_t panels_in_stage() const {
    return std::max<int64_t>(kStageWeightFloats / (form_.weight_side * std::min(channels_, kMaxRun) * panel_width_), 1);
  }

  /// The scratch memory that `multiply_row` needs.
  int64_t stage_weight_floats(int64_t column_parts) const {
    const int64_t columns = ceil_div(taps_.count(), column_parts) * panel_width_;
    return form_.weight_side * odd_lines(std::min(channels_, kMaxRun) * columns);
  }

  /// Transforms some columns of one row of the weights, and multiplies the rows of points that have it.
  void multiply_row(int64_t row, Range columns, int64_t tiles, const PointMatrices& inputs,
                    const PointMatrices& products, float* scratch) const {
    const int64_t rows = row + 1 < form_.weight_side ? 1 : form_.side - row;
    const Runs runs(1, channels_, kMaxRun);
    for (int64_t run = 0; run < runs.count(); ++run) {
      PointWeights weights(taps_.kernels, runs[run].within, columns);
      weights.first.data = scratch;
      for (int64_t column = columns.begin; column < columns.end; column += panel_width_) {
        transform_panel(row, column, weights, 0);
      }
      multiply(inputs.from(row * form_.side, 0, weights.depth.begin), weights,
               products.from(row * form_.side, 0, columns.begin), std::span(weights_in_row_).first(rows * form_.side),
               tiles, false);
    }
  }

  /// A task takes one row of weights and a few panels, and only a part of the tiles if threads would else be idle.
  void multiply_stage(int64_t tiles, const PointMatrices& inputs, const PointMatrices& products) {
    // A last row that serves several is about half of the work.
    const int64_t wanted = ceil_div(2 * workers_.size(), form_.weight_side < form_.side ? 1 : form_.side);
    const int64_t column_parts = std::min(std::max(ceil_div(taps_.count(), panels_in_stage()), wanted), taps_.count());
    const int64_t tile_parts = std::max(std::min(ceil_div(wanted, column_parts), ceil_div(tiles, kMinBlockTiles)),
                                        ceil_div(tiles, kMaxBlockRows));

    workers_.for_each(column_parts * form_.weight_side * tile_parts, [&](int64_t task, int worker) {
      const int64_t row = form_.weight_side - 1 - task / tile_parts % form_.weight_side;
      const Range columns = part_of(taps_.columns, panel_width_, column_parts, task / tile_parts / form_.weight_side);
      const Range part = part_of(tiles, kStripRows, tile_parts, task % tile_parts);
      multiply_row(row, columns, part.size(), inputs.from(0, part.begin, 0), products.from(0, part.begin, 0),
                   workers_.scratch<float>(worker, stage_weight_floats(column_parts)));
    });
  }

  const PackedConv& packed_;
  const Panels& taps_;
  int64_t channels_;
  int64_t panel_width_;
  int64_t passes_;
  const WinogradForm& form_;
  WinogradTiles tiles_;
  Workers& workers_;
  // For each point, which transformed weights it has: among all, and among those of its row.
  std::array<uint8_t, kMaxTilePoints> weights_of_{};
  std::array<uint8_t, kMaxTilePoints> weights_in_row_{};
};

double count_tiles(const PackedConv& packed, std::span<const ConvImage> images, int64_t side) {
  return static_cast<double>(CellGrid::tiles(packed.params, images, side).count());
}

/// In float32 multiply-adds of the strip kernels. A pair of bfloat16 ones takes as long.
double direct_cost(const PackedConv& packed, std::span<const ConvImage> images) {
  constexpr int64_t kRoundingOfAPair = 16;
  const Panels& panels = packed.phases[0].panels;
  const int64_t rounding = panels.is_bfloat16() ? kRoundingOfAPair * panels.depth : 0;
  return count_tiles(packed, images, 1) * static_cast<double>(panels.floats() + rounding);
}

/// In the same unit.
double cost_of(const PackedConv& packed, const WinogradForm& form, std::span<const ConvImage> images) {
  // To transform one float of a tile takes some arithmetic, and a wait for memory as long as one vector instruction.
  constexpr double kTransformArithmetic = 8;
  constexpr double kWeightTransformShare = 0.75;
  constexpr double kKeptWeightCost = 4;  // To fetch it.
  // A small layer adds as much error to the network as a large one, so a coarser form has to save real time.
  constexpr double kErrorPrice = 5e6;
  constexpr double kLeastTiles = 4;  // A shorter strip takes as long.

  const Panels& taps = taps_for(packed, form);
  const double transform = kTransformArithmetic + static_cast<double>(taps.kernels->lanes);
  const auto inputs = static_cast<double>(channels_of(taps, form));
  const auto outputs = static_cast<double>(round_up(taps.columns, taps.kernels->lanes));
  const double tiles = std::max(count_tiles(packed, images, form.outputs), kLeastTiles);
  const double point_cost = tiles * (inputs * outputs + transform * (inputs + outputs));
  const double weights_cost = (is_small(taps, form) ? kKeptWeightCost : kWeightTransformShare * transform) * inputs *
                              outputs * static_cast<double>(form.weight_points());
  // Every form's error is far below that of bfloat16.
  const double excess_error = packed.params.bfloat16 ? 0 : std::max(form.error * form.error - 1, 0.0);
  return static_cast<double>(form.points()) * point_cost + weights_cost + kErrorPrice * excess_error;
}

}  // namespace

bool winograd_applies(const PackedConv& packed, const WinogradForm& form) {
  if (form.error > packed.params.most_rounding) return false;
  return form.folded ? packed.folded_panels.floats() > 0 : winograd_applies(packed.params, form);
}

bool winograd_applies(const ConvParams& params, const WinogradForm& form) {
  const auto fits = [&](const ConvAxis& axis) {
    return axis.kernel == form.taps && axis.dilation == 1 && axis.stride == form.stride;
  };
  return !form.folded && (!params.transposed || form.stride == 1) && params.groups == 1 && fits(params.y) &&
         fits(params.x) && params.in_channels >= kMinChannels && params.out_channels > 0;
}

double winograd_multiply_adds(const PackedConv& packed, const WinogradForm& form, std::span<const ConvImage> images) {
  const Panels& taps = taps_for(packed, form);
  return count_tiles(packed, images, form.outputs) *
         static_cast<double>(form.points() * channels_of(taps, form) * taps.columns);
}

const WinogradForm* choose_winograd_form(const PackedConv& packed, std::span<const ConvImage> images) {
  const WinogradForm* best = nullptr;
  double least = 0;
  for (const WinogradForm& form : packed.winograd_forms) {
    if (!winograd_applies(packed, form)) continue;
    if (!best) least = direct_cost(packed, images);
    if (const double cost = cost_of(packed, form, images); cost < least) {
      best = &form;
      least = cost;
    }
  }
  return best;
}

void winograd_conv(const PackedConv& packed, const WinogradForm& form, std::span<const ConvImage> images,
                   const Epilogue& epilogue, Workers& workers) {
  WinogradCall(packed, form, images, epilogue, workers).run();
}

}  // namespace boxwright::cpu
