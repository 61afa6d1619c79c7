// Takes a block of pixels at a time. Their windows are copied into rows of words, which is also where they are padded
// and widened, so the products are those of plain matrices.
#include <algorithm>
#include <array>

#include "cpu/int8/call.h"

namespace boxwright::cpu::int8 {
namespace {

constexpr int64_t kBlockPixels = 8 * kProductRows;
// The sums of a block and a stretch of a panel stay in the L1 cache.
constexpr int64_t kBlockColumns = 64;
constexpr int64_t kStretchWords = 192;
// There is room to set aside one unit in so many.
constexpr int64_t kUnitsPerLargeOne = 6;
static_assert(kBlockPixels % kSmallByteRows == 0 && kStretchWords % kUnitWords == 0);
// Some microseconds of work, counted in products of words. An output's epilogue costs as much as this depth.
constexpr int64_t kTaskWork = int64_t{1} << 19;
constexpr int64_t kFinishWork = 16;

/// The pixels that a task takes at a time, and where their results go.
struct PixelBlock {
  PixelBlock(const Call& call, const Cells& cells, Range pixels) : rows(pixels.size()) {
    runs = cells.list(pixels, room.data());
    Target* next = targets.data();
    for (const CellRun& run : runs) {
      const Plane size = *run.image->size;
      call.point_at(cells.image_of(run), (run.item * size.h + run.row) * size.w + run.column, run.length, next);
      next += run.length;
    }
  }

  int64_t rows;
  std::span<const CellRun> runs;
  std::array<CellRun, kBlockPixels> room;
  std::array<Target, kBlockPixels> targets;
};

/// Calls visit(first tap, taps, pixels of the run, first input, step to the next pixel's) until each tap of each pixel
/// is covered. If `joins`, the taps of a line come together where none of them is padding.
template <class Visit>
void for_window_parts(const Call& call, const Image& image, const CellRun& run, bool joins, const Visit& visit) {
  const ConvAxis& down = call.weights.params.y;
  const ConvAxis& across = call.weights.params.x;
  const int64_t left = run.column * across.stride - across.padding;
  const Range joined =
      joins ? pixels_inside(run.length, left, left + across.kernel - 1, across.stride, image.w) : Range{};
  const auto pad = [&](int64_t tap, int64_t taps, Range pixels) {
    if (pixels.size() > 0) visit(tap, taps, pixels, call.padding(), 0);
  };
  for (int64_t ky = 0; ky < down.kernel; ++ky) {
    const int64_t y = run.row * down.stride - down.padding + ky * down.dilation;
    const int64_t first_tap = ky * across.kernel;
    if (!inside(y, image.h)) {
      pad(first_tap, across.kernel, {0, run.length});
      continue;
    }
    const auto read = [&](int64_t kx, int64_t taps, Range pixels) {
      if (pixels.size() == 0) return;
      const int64_t x = left + pixels.begin * across.stride + kx * across.dilation;
      visit(first_tap + kx, taps, pixels, image.input + ((run.item * image.h + y) * image.w + x) * image.input_pitch,
            across.stride * image.input_pitch);
    };
    read(0, across.kernel, joined);
    for (const Range rest : {Range{0, joined.begin}, Range{joined.end, run.length}}) {
      for (int64_t kx = 0; kx < across.kernel && rest.size() > 0; ++kx) {
        const int64_t x = left + rest.begin * across.stride + kx * across.dilation;
        const Range within = pixels_inside(rest.size(), x, x, across.stride, image.w);
        pad(first_tap + kx, 1, {rest.begin, rest.begin + within.begin});
        read(kx, 1, {rest.begin + within.begin, rest.begin + within.end});
        pad(first_tap + kx, 1, {rest.begin + within.end, rest.end});
      }
    }
  }
}

/// The windows of a block in one group's channels, as the left operand of a product.
class Windows {
 public:
  static int64_t scratch_words(const Weights& weights) {
    return kBlockPixels * (kBlockColumns + odd_lines(weights.words)) + kLineFloats +
           most_large(weights, kBlockPixels) * int64_t{sizeof(LargeUnit) / sizeof(int32_t)};
  }

  Windows(const Call& call, const Cells& cells, const PixelBlock& block, int64_t group, int32_t* scratch)
      : call_(call),
        weights_(call.weights),
        cells_(cells),
        block_(block),
        group_(group),
        sums_(scratch),
        rows_(scratch + kBlockPixels * kBlockColumns) {}

  /// Fails if too many bytes are large.
  bool gather_small_bytes() {
    depth_ = stride_ = weights_.byte_words;
    if (weights_.taps * weights_.inputs < depth_ * int64_t{sizeof(int32_t)}) {
      for (int64_t row = 1; row <= block_.rows; ++row) std::fill_n(rows_ + row * depth_ - kUnitWords, kUnitWords, 0);
    }
    gather(weights_.kernels->gather_bytes);
    auto* room = reinterpret_cast<LargeUnit*>(rows_ + kBlockPixels * depth_ + kLineFloats);
    const std::optional<SmallRows> small =
        weights_.small_bytes->set_aside(rows_, block_.rows, depth_, std::span(room, most_large(weights_, block_.rows)));
    if (!small) return false;
    large_ = small->large;
    panels_ = weights_.byte_panel(group_, 0);
    multiply_ = small->multiply;
    return true;
  }

  void gather_any_bytes() {
    depth_ = weights_.words;
    stride_ = odd_lines(depth_);
    gather(weights_.kernels->gather);
    panels_ = weights_.direct_panel(group_, 0);
    multiply_ = weights_.kernels->multiply;
  }

  void compute(Range columns) const {
    for (int64_t first = columns.begin; first < columns.end; first += kBlockColumns) {
      const int64_t count = std::min(kBlockColumns, columns.end - first);
      const int64_t sum_stride = std::min(kBlockColumns, weights_.padded_outputs - first);
      const SumBlock sums{sums_, sum_stride, block_.targets.data(), block_.rows, group_ * weights_.outputs + first,
                          count};
      call_.prefetch(sums);
      for (int64_t column = 0; column < count; column += weights_.kernels->panel_width) {
        multiply_panel(first + column, sums_ + column, sum_stride);
      }
      call_.finish(sums);
    }
  }

 private:
  static int64_t most_large(const Weights& weights, int64_t rows) {
    return rows * weights.byte_words / (kUnitWords * kUnitsPerLargeOne);
  }

  void gather(void (*kernel)(const Gather&)) const {
    const int64_t inputs = weights_.inputs;
    int32_t* rows = rows_;
    const auto copy = [&](int64_t tap, int64_t taps, Range pixels, const uint8_t* from, int64_t step) {
      kernel({from + group_ * inputs, step, rows + pixels.begin * stride_, stride_, pixels.size(), tap * inputs,
              taps * inputs});
    };
    for (const CellRun& run : block_.runs) {
      const Image& image = cells_.image_of(run);
      for_window_parts(call_, image, run, image.input_pitch == inputs && weights_.params.x.dilation == 1, copy);
      rows += run.length * stride_;
    }
  }

  void multiply_panel(int64_t column, int32_t* sums, int64_t sum_stride) const {
    const int64_t width = weights_.width(column);
    const int32_t* panel = panels_ + column * depth_;
    for (int64_t word = 0; word < depth_; word += kStretchWords) {
      const int64_t depth = std::min(kStretchWords, depth_ - word);
      multiply_({.left = rows_ + word,
                 .left_stride = stride_,
                 .rows = block_.rows,
                 .panel = panel + word * width,
                 .depth = depth,
                 .width = width,
                 .sums = sums,
                 .sum_stride = sum_stride,
                 .accumulate = word > 0,
                 .upcoming = panel + (word + depth) * width,
                 .upcoming_bytes = std::min(kStretchWords, depth_) * width * int64_t{sizeof(int32_t)}});
    }
    if (!large_.empty()) weights_.small_bytes->add_large(large_, panel, width, sums, sum_stride);
  }

  const Call& call_;
  const Weights& weights_;
  const Cells& cells_;
  const PixelBlock& block_;
  int64_t group_;
  int32_t* sums_;
  int32_t* rows_;
  int64_t depth_ = 0;
  int64_t stride_ = 0;
  std::span<const LargeUnit> large_;
  const int32_t* panels_ = nullptr;
  void (*multiply_)(const Product&) = nullptr;
};

/// Calls work(block, columns, worker) for all pixels and columns, on a copy of `work` for each task. `cost` is that of
/// a pixel.
template <class Work>
void for_pixel_blocks(const Call& call, const Cells& cells, int64_t columns, int64_t cost, const Work& work) {
  const int64_t blocks_per_task = std::max<int64_t>(kTaskWork / (kBlockPixels * cost), 1);
  const TaskSplit split({cells.count(), kProductRows}, blocks_per_task * kBlockPixels, {columns, kBlockColumns},
                        call.workers.size());
  call.workers.for_each(split.tasks(), [&](int64_t task, int worker) {
    const Range pixels = split.rows(task);
    const Range part = split.columns(task);
    Work own = work;
    for (int64_t first = pixels.begin; first < pixels.end; first += kBlockPixels) {
      own(PixelBlock(call, cells, {first, std::min(first + kBlockPixels, pixels.end)}), part, worker);
    }
  });
}

/// If each output reads its own pixel alone, an image is as good as one long line, whose runs fill whole blocks.
std::vector<Image> as_lines_if_pointwise(const ConvParams& params, std::span<const Image> images) {
  std::vector<Image> result(images.begin(), images.end());
  if (params.y != ConvAxis() || params.x != ConvAxis()) return result;
  for (Image& image : result) {
    image.w *= image.n * image.h;
    image.n = image.h = 1;
  }
  return result;
}

}  // namespace

void direct_conv(const Weights& weights, std::span<const Image> images, const Conversion& conversion,
                 Workers& workers) {
  const Call call(weights, conversion, weights.kernels->centre, workers);
  const std::vector<Image> lines = as_lines_if_pointwise(weights.params, images);
  const Cells cells(weights.params, lines, 1);
  const int64_t cost = weights.params.groups * weights.padded_outputs * (weights.words + kFinishWork);
  // Once a block has too many large bytes, so most likely do the rest of its task.
  const auto work = [&, are_small = weights.small_bytes != nullptr](const PixelBlock& block, Range columns,
                                                                    int worker) mutable {
    auto* scratch = workers.scratch<int32_t>(worker, Windows::scratch_words(weights));
    for (int64_t group = 0; group < weights.params.groups; ++group) {
      Windows windows(call, cells, block, group, scratch);
      are_small = are_small && windows.gather_small_bytes();
      if (!are_small) windows.gather_any_bytes();
      windows.compute(columns);
    }
  };
  for_pixel_blocks(call, cells, weights.outputs, cost, work);
}

void depthwise_conv(const Weights& weights, std::span<const Image> images, const Conversion& conversion,
                    Workers& workers) {
  const Call call(weights, conversion, 0, workers);
  const Cells cells(weights.params, images, 1);
  const int64_t channels = weights.params.groups;
  const int64_t taps = weights.taps;
  const int64_t cost = channels * (2 * taps + kFinishWork);
  for_pixel_blocks(call, cells, channels, cost, [&](const PixelBlock& block, Range columns, int worker) {
    constexpr int64_t kSumBytes = kBlockPixels * kBlockColumns * sizeof(int32_t);
    auto* scratch = workers.scratch<std::byte>(worker, kSumBytes + taps * kBlockPixels * int64_t{sizeof(void*)});
    auto* sums = reinterpret_cast<int32_t*>(scratch);
    auto* table = reinterpret_cast<const uint8_t**>(scratch + kSumBytes);
    const int64_t rows = round_up(block.rows, Depthwise::kRowsTogether);
    if (rows > block.rows) std::fill_n(table, taps * rows, call.padding());

    const uint8_t** next = table;
    for (const CellRun& run : block.runs) {
      for_window_parts(call, cells.image_of(run), run, false,
                       [&](int64_t first_tap, int64_t count, Range pixels, const uint8_t* from, int64_t step) {
                         for (int64_t tap = first_tap; tap < first_tap + count; ++tap) {
                           point_at_rows(next + tap * rows + pixels.begin, pixels.size(), from, step);
                         }
                       });
      next += run.length;
    }
    for (int64_t column = columns.begin; column < columns.end; column += kBlockColumns) {
      // Fewer channels than a vector are summed along with some before them, which are not stored again.
      const int64_t first = std::min(column, channels - weights.kernels->lanes);
      const int64_t end = std::min(column + kBlockColumns, columns.end);
      weights.kernels->depthwise(
          {table, taps, rows, weights.direct.as<int32_t>(), channels, first, end - first, sums, kBlockColumns});
      call.finish({sums + (column - first), kBlockColumns, block.targets.data(), block.rows, column, end - column});
    }
  });
}

}  // namespace boxwright::cpu::int8
