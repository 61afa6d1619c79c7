// There are two schedules. They do the same arithmetic, so the thread count may choose between them.
//
// By blocks, for many tiles: the weights are transformed once, and then each task takes a block of tiles from input
// to output. By stages, for few tiles or many threads: all tiles are transformed, and then each task transforms the
// few weights that it multiplies, which never leave its cache.
#include "cpu/dense/winograd.h"

#include <algorithm>

#include "cpu/dense/winograd_tiles.h"

namespace boxwright::cpu {
namespace {

constexpr int64_t kLineFloats = kCacheLine / sizeof(float);
constexpr int64_t kMinChannels = 16;

// Sizes of scratch memory. What all workers share should stay in the L3 cache.
constexpr int64_t kPassWeightFloats = int64_t{5} << 20;
constexpr int64_t kStageFloats = int64_t{6} << 20;
constexpr int64_t kStageWeightFloats = int64_t{64} << 10;
constexpr int64_t kAllBlocksFloats = int64_t{8} << 20;

// A block streams all the weights, so fewer tiles than this would wait for memory.
constexpr int64_t kMinBlockTiles = 3 * kStripRows;
constexpr int64_t kBlockTiles = 48;

class WinogradCall {
 public:
  WinogradCall(const PackedConv& packed, const WinogradForm& form, std::span<const ConvImage> images,
               const Epilogue& epilogue, Workers& workers)
      : taps_(packed.phases[0].panels),
        channels_(packed.params.in_channels),
        panel_width_(taps_.kernels->panel_width),
        form_(form),
        tiles_(packed, form, images, epilogue),
        workers_(workers) {}

  void run() {
    if (tiles_.count() == 0) return;
    const int64_t passes =
        std::min(ceil_div(form_.points() * channels_ * taps_.columns, kPassWeightFloats), taps_.count());
    // Each schedule keeps one thing whole, the tiles or the weights: keep the smaller.
    const bool few_tiles = tiles_.count() * (channels_ + taps_.columns) < channels_ * taps_.columns;
    const bool staged = few_tiles || tiles_.count() < kMinBlockTiles * workers_.size();
    if (staged) {
      const int64_t tile_floats = form_.points() * (channels_ + taps_.columns);
      const int64_t rounds = ceil_div(tiles_.count(), std::max(kStageFloats / tile_floats, kBlockTiles));
      for (int64_t i = 0; i < rounds; ++i) run_by_stages(part_of(tiles_.count(), 1, rounds, i));
    } else {
      for (int64_t i = 0; i < passes; ++i) run_by_blocks(part_of(taps_.columns, panel_width_, passes, i));
    }
  }

 private:
  /// The weights of one point, for some of the output channels.
  Panels point_panels(float* data, Range columns) const { return {taps_.kernels, data, channels_, columns.size()}; }
  int64_t point_stride(Range columns) const {
    return (ceil_div(point_panels(nullptr, columns).floats(), kLineFloats) | 1) * kLineFloats;
  }

  /// Transforms the panel at `column` for one row of points. `points` holds that row's weights for `columns`.
  void transform_panel(int64_t row, int64_t column, Range columns, float* points) const {
    form_.transform_weights(taps_.start(column), channels_ * taps_.width(column), row,
                            points + (column - columns.begin) * channels_, point_stride(columns));
  }

  /// Padding columns are multiplied too: the rows have room, and whole vectors are faster.
  void multiply(const float* inputs, int64_t input_stride, int64_t tiles, Panels weights, float* products,
                int64_t product_stride, ProductOptions options) const {
    weights.columns = round_up(weights.columns, taps_.kernels->lanes);
    options.max_run = 512;
    MatrixRows pointers;
    RowBlock block = pointers.block(tiles);
    block.point_at(inputs, input_stride, products, nullptr, product_stride);
    multiply_block(block, weights, {0, weights.columns}, options);
  }

  void run_by_blocks(Range columns) {
    const int64_t stride = point_stride(columns);
    auto* weights = workers_.shared_scratch<float>(form_.points() * stride);
    workers_.for_each(ceil_div(columns.size(), panel_width_) * form_.side, [&](int64_t task, int) {
      const int64_t row = task % form_.side;
      transform_panel(row, columns.begin + task / form_.side * panel_width_, columns,
                      weights + row * form_.side * stride);
    });

    const int64_t widest = std::max(channels_, columns.size());
    const int64_t tiles_that_fit = kAllBlocksFloats / (workers_.size() * form_.points() * widest);
    const int64_t block_strips = std::clamp(tiles_that_fit, kMinBlockTiles, kBlockTiles) / kStripRows;
    const int64_t strips = ceil_div(tiles_.count(), kStripRows);
    const int64_t blocks = std::min(round_up(ceil_div(strips, block_strips), workers_.size()), strips);
    workers_.for_each(blocks, [&](int64_t block, int worker) {
      const Range tiles = part_of(tiles_.count(), kStripRows, blocks, block);
      // Each point's products overwrite the inputs of the point before it, which are spent and still in the cache.
      PointMatrices products(block_strips * kStripRows, widest);
      const int64_t floats = (form_.points() + 1) * products.point_stride;
      products.data = workers_.scratch<float>(worker, floats + tiles_.scratch_floats(columns.size()));
      PointMatrices inputs = products;
      inputs.data += inputs.point_stride;

      tiles_.read(tiles, inputs, 0);
      for (int64_t point = 0; point < form_.points(); ++point) {
        multiply(inputs.row(point, 0), inputs.row_stride, tiles.size(), point_panels(weights + point * stride, columns),
                 products.row(point, 0), products.row_stride,
                 {.cached_targets = true,
                  .next_panels = weights + (point + 1) % form_.points() * stride,
                  .next_sources = inputs.row(point + 1, 0)});
      }
      tiles_.write(tiles, columns, products, 0, products.data + floats);
    });
  }

  void run_by_stages(Range tiles) {
    PointMatrices inputs(tiles.size(), channels_);
    PointMatrices products(tiles.size(), taps_.columns);
    inputs.data = workers_.shared_scratch<float>(form_.points() * (inputs.point_stride + products.point_stride));
    products.data = inputs.row(form_.points(), 0);
    const int64_t grain = std::min(kStripRows, tiles.size() / workers_.size());

    workers_.for_ranges(tiles.size(), grain, [&](int64_t begin, int64_t end, int) {
      tiles_.read({tiles.begin + begin, tiles.begin + end}, inputs, begin);
    });
    multiply_stage(tiles.size(), inputs, products);
    workers_.for_ranges(tiles.size(), grain, [&](int64_t begin, int64_t end, int worker) {
      tiles_.write({tiles.begin + begin, tiles.begin + end}, {0, taps_.columns}, products, begin,
                   workers_.scratch<float>(worker, tiles_.scratch_floats(taps_.columns)));
    });
  }

  /// A task takes one row of points and a few panels, and only a part of the tiles if threads would else be idle.
  void multiply_stage(int64_t tiles, const PointMatrices& inputs, const PointMatrices& products) {
    const int64_t panels_that_fit = std::max<int64_t>(kStageWeightFloats / (form_.side * channels_ * panel_width_), 1);
    const int64_t wanted = ceil_div(2 * workers_.size(), form_.side);
    const int64_t column_parts = std::min(std::max(ceil_div(taps_.count(), panels_that_fit), wanted), taps_.count());
    const int64_t tile_parts = std::min(ceil_div(wanted, column_parts), ceil_div(tiles, kMinBlockTiles));

    workers_.for_each(form_.side * column_parts * tile_parts, [&](int64_t task, int worker) {
      const int64_t row = task / (column_parts * tile_parts);
      const Range columns = part_of(taps_.columns, panel_width_, column_parts, task / tile_parts % column_parts);
      const Range part = part_of(tiles, kStripRows, tile_parts, task % tile_parts);
      const int64_t stride = point_stride(columns);
      auto* weights = workers_.scratch<float>(worker, form_.side * stride);
      for (int64_t column = columns.begin; column < columns.end; column += panel_width_) {
        transform_panel(row, column, columns, weights);
      }
      for (int64_t x = 0; x < form_.side; ++x) {
        const int64_t point = row * form_.side + x;
        for (int64_t tile = part.begin; tile < part.end; tile += kMaxBlockRows) {
          multiply(inputs.row(point, tile), inputs.row_stride, std::min(kMaxBlockRows, part.end - tile),
                   point_panels(weights + x * stride, columns), products.row(point, tile) + columns.begin,
                   products.row_stride, {});
        }
      }
    });
  }

  const Panels& taps_;
  int64_t channels_;
  int64_t panel_width_;
  const WinogradForm& form_;
  WinogradTiles tiles_;
  Workers& workers_;
};

}  // namespace

bool winograd_applies(const PackedConv& packed, const WinogradForm& form) {
  const ConvParams& params = packed.params;
  const auto fits = [&](const ConvAxis& axis) {
    return axis.kernel == 3 && axis.dilation == 1 && axis.stride == form.stride;
  };
  return !params.transposed && params.groups == 1 && fits(params.y) && fits(params.x) &&
         params.in_channels >= kMinChannels && params.out_channels > 0;
}

const WinogradForm* choose_winograd_form(const PackedConv& packed, std::span<const ConvImage> images) {
  // Measured costs for each point and channel, in multiply-adds.
  constexpr double kTileTransformCost = 14;
  constexpr double kWeightTransformCost = 8;

  const auto cells = [&](int64_t side) {
    return static_cast<double>(CellGrid(packed.params, images, {0, side}, {0, side}).count());
  };
  const auto inputs = static_cast<double>(packed.params.in_channels);
  const auto outputs =
      static_cast<double>(round_up(packed.params.out_channels, packed.phases[0].panels.kernels->lanes));
  const WinogradForm* best = nullptr;
  double least = 0;
  for (const WinogradForm& form : packed.winograd_forms) {
    if (!winograd_applies(packed, form)) continue;
    if (!best) least = cells(1) * 9 * inputs * outputs;
    const double tile_cost = inputs * outputs + kTileTransformCost * (inputs + outputs);
    const double cost = form.points() * (cells(form.outputs) * tile_cost + kWeightTransformCost * inputs * outputs);
    if (cost < least) {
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
