// A task owns a block of the result, or of one partial sum of it if blocks are few. It takes its pixels a chunk at a
// time, and copies their gradients and windows next to each other, since in the images they fall into few cache sets.
#include <algorithm>
#include <array>

#include "cpu/dense/gradient_kernels.h"
#include "cpu/dense/packed_conv.h"
#include "cpu/dense/weight_gradient.h"
#include "cpu/kernels/grain.h"

namespace boxwright::cpu {
namespace {

// With two chunks of each factor, a block stays in the L2 cache.
constexpr int64_t kBlockRows = 264;
constexpr int64_t kBlockColumns = 256;

constexpr int64_t kWantedTasks = 32;
constexpr int64_t kLeastPartPixels = 1024;  // Enough to repay the memory of a partial sum.

/// Into how many partial sums the pixels are cut, if each makes `blocks` tasks.
int64_t pixel_parts(int64_t pixels, int64_t blocks) {
  return std::max(std::min(pixels / kLeastPartPixels, kWantedTasks / blocks), int64_t{1});
}

/// Calls visit(runs) for each chunk of `pixels`.
template <class Visit>
void for_each_chunk(const CellGrid& grid, Range pixels, const Visit& visit) {
  const int64_t chunks = ceil_div(pixels.size(), kGradientDepth);
  std::array<CellRun, kGradientDepth> runs;
  for (int64_t i = 0; i < chunks; ++i) {
    const Range chunk = part_of(pixels.size(), 1, chunks, i);
    visit(grid.list({pixels.begin + chunk.begin, pixels.begin + chunk.end}, runs.data()));
  }
}

/// Where a tap reads the input for the first pixel of a run.
Plane tap_position(const ConvParams& params, const CellRun& run, int64_t tap) {
  return {run.row * params.y.stride + tap / params.x.kernel * params.y.dilation - params.y.padding,
          run.column * params.x.stride + tap % params.x.kernel * params.x.dilation - params.x.padding};
}

/// A block of one group's result. Its rows are output channels, and its columns run over [tap][input channel].
struct ResultBlock {
  int64_t group;
  Range rows;
  Range columns;
};

/// The copies that bring one chunk of pixels into the two factors.
class ChunkCopies {
 public:
  ChunkCopies(const WeightGradient& problem, const ResultBlock& block, Strided<float> left, Strided<float> right)
      : problem_(&problem), block_(block), left_(left), right_(right) {}

  void plan(std::span<const CellRun> runs) {
    const ConvParams& params = problem_->params();
    const int64_t inputs = params.in_channels / params.groups;
    // Neighbouring taps that are neighbours in memory are copied together.
    const int64_t joined = params.groups == 1 && params.x.dilation == 1 ? params.x.kernel : 1;
    const int64_t first_output = block_.group * (params.out_channels / params.groups) + block_.rows.begin;
    copies_.clear();
    depth_ = 0;
    for (const CellRun& run : runs) {
      const GradientPair image = problem_->image_of(run);
      const float* gradient = image.gradient + (run.row * image.out.w + run.column) * params.out_channels;
      copies_.push_back({{gradient + first_output, params.out_channels},
                         {left_[depth_], left_.stride},
                         run.length,
                         block_.rows.size()});
      for (int64_t tap = block_.columns.begin / inputs / joined * joined; tap * inputs < block_.columns.end;
           tap += joined) {
        plan_taps(image, run, tap, joined);
      }
      depth_ += run.length;
    }
  }

  void list_sources(std::vector<const float*>& sources) const {
    sources.clear();
    for (const Copy& copy : copies_) {
      if (!copy.from.data) continue;
      const int64_t step = std::max<int64_t>(kUpcomingFloats / copy.from.stride, 1);
      for (int64_t row = 0; row < copy.rows; row += step) {
        for (int64_t i = 0; i < copy.count; i += kUpcomingFloats) sources.push_back(copy.from[row] + i);
      }
    }
  }

  /// Returns the number of pixels.
  int64_t run(const GradientKernels& kernels) const {
    for (const Copy& copy : copies_) kernels.copy(copy.from, copy.to, copy.rows, copy.count);
    return depth_;
  }

 private:
  struct Copy {
    Strided<const float> from;  // No data means zeros.
    Strided<float> to;
    int64_t rows;
    int64_t count;
  };

  void plan_taps(const GradientPair& image, const CellRun& run, int64_t tap, int64_t taps) {
    const ConvParams& params = problem_->params();
    const int64_t inputs = params.in_channels / params.groups;
    const int64_t step = params.x.stride;
    const Plane at = tap_position(params, run, tap);
    const auto add = [&](Range pixels, Range some_taps, bool real) {
      const int64_t begin = std::max((tap + some_taps.begin) * inputs, block_.columns.begin);
      const int64_t end = std::min((tap + some_taps.end) * inputs, block_.columns.end);
      if (pixels.size() <= 0 || begin >= end) return;
      const int64_t pixel = at.h * image.in.w + at.w + pixels.begin * step;
      const int64_t offset = pixel * params.in_channels + (block_.group - tap) * inputs + begin;
      copies_.push_back({{real ? image.input + offset : nullptr, step * params.in_channels},
                         {right_[depth_ + pixels.begin] + (begin - block_.columns.begin), right_.stride},
                         pixels.size(),
                         end - begin});
    };

    if (!inside(at.h, image.in.h)) return add({0, run.length}, {0, taps}, false);
    const Range whole = pixels_inside(run.length, at.w, at.w + taps - 1, step, image.in.w);
    add(whole, {0, taps}, true);
    for (const Range edge : {Range{0, whole.begin}, Range{whole.end, run.length}}) {
      add(edge, {0, taps}, false);
      for (int64_t i = edge.begin; i < edge.end; ++i) {
        const int64_t x = at.w + i * step;
        add({i, i + 1}, {std::max<int64_t>(-x, 0), std::min(taps, image.in.w - x)}, true);
      }
    }
  }

  const WeightGradient* problem_;
  ResultBlock block_;
  Strided<float> left_;
  Strided<float> right_;
  std::vector<Copy> copies_;
  int64_t depth_ = 0;
};

class DirectGradient {
 public:
  DirectGradient(const WeightGradient& problem, float* out, Workers& workers)
      : problem_(problem),
        kernels_(gradient_kernels()),
        grid_(problem.tiles(1)),
        groups_(problem.params().groups),
        inputs_(problem.params().in_channels / groups_),
        rows_(problem.params().out_channels / groups_),
        columns_(problem.taps() * inputs_),
        row_parts_(ceil_div(rows_, kBlockRows)),
        column_parts_(ceil_div(columns_, kBlockColumns)),
        parts_(pixel_parts(grid_.count(), blocks())),
        out_(out),
        workers_(workers) {
    // Smaller blocks change no sum.
    while (workers.size() > 1 && blocks() * parts_ < 2 * workers.size() && rows_ / row_parts_ >= 4 * kStripRows) {
      row_parts_ *= 2;
    }
  }

  void run() {
    const int64_t stride = odd_lines(block_at(0).columns.size());
    const int64_t block_floats = block_at(0).rows.size() * stride;
    float* partial = parts_ > 1 ? workers_.shared_scratch<float>(blocks() * parts_ * block_floats) : nullptr;
    workers_.for_each(blocks() * parts_, [&](int64_t task, int worker) {
      const ResultBlock block = block_at(task % blocks());
      const int64_t left_stride = odd_lines(block.rows.size());
      auto* scratch = workers_.scratch<float>(worker, kGradientDepth * (left_stride + stride) + block_floats);
      const Strided<float> left{scratch, left_stride};
      const Strided<float> right{left[kGradientDepth], stride};
      const Strided<float> sums{partial ? partial + task * block_floats : right[kGradientDepth], stride};
      sum_block(block, part_of(grid_.count(), 1, parts_, task / blocks()), left, right, sums, worker);
      for (int64_t row = 0; row < block.rows.size() && !partial; ++row) write_row(block, row, sums[row]);
    });
    if (!partial) return;

    const int64_t rows = block_at(0).rows.size();
    workers_.for_ranges(blocks() * rows, grain_for(parts_ * stride), [&](int64_t begin, int64_t end, int) {
      for (int64_t index = begin; index < end; ++index) {
        const ResultBlock block = block_at(index / rows);
        if (index % rows >= block.rows.size()) continue;
        float* total = partial + index * stride;
        for (int64_t part = 1; part < parts_; ++part) {
          std::transform(total, total + block.columns.size(), total + part * blocks() * block_floats, total,
                         std::plus());
        }
        write_row(block, index % rows, total);
      }
    });
  }

 private:
  int64_t blocks() const { return groups_ * row_parts_ * column_parts_; }

  /// None is larger than the first.
  ResultBlock block_at(int64_t index) const {
    return {index / row_parts_ / column_parts_, part_of(rows_, 2, row_parts_, index % row_parts_),
            part_of(columns_, kernels_.panel_width, column_parts_, index / row_parts_ % column_parts_)};
  }

  void sum_block(const ResultBlock& block, Range pixels, Strided<float> left, Strided<float> right, Strided<float> sums,
                 int worker) const {
    OuterProducts products{.left = {left.data, left.stride},
                           .right = {right.data, right.stride},
                           .sums = sums,
                           .rows = block.rows.size(),
                           .columns = round_up(block.columns.size(), kernels_.lanes)};
    kernels_.copy({}, {right.data + block.columns.size(), right.stride}, kGradientDepth,
                  products.columns - block.columns.size());
    ChunkCopies copies(problem_, block, left, right);
    std::vector<const float*> upcoming;
    // Each chunk is multiplied once the next is planned, whose sources it fetches meanwhile.
    for_each_chunk(grid_, pixels, [&](std::span<const CellRun> runs) {
      copies.plan(runs);
      if (products.depth > 0) {
        copies.list_sources(upcoming);
        products.upcoming = upcoming;
        kernels_.multiply(products);
        products.accumulate = true;
      }
      products.depth = copies.run(kernels_);
      workers_.poll(worker);
    });
    products.upcoming = {};
    kernels_.multiply(products);
  }

  void write_row(const ResultBlock& block, int64_t row, const float* sums) const {
    const int64_t taps = problem_.taps();
    float* filters = out_ + (block.group * rows_ + block.rows.begin + row) * columns_;
    if (taps == 1) {
      std::copy_n(sums, block.columns.size(), filters + block.columns.begin);
      return;
    }
    for (int64_t column = block.columns.begin; column < block.columns.end;) {
      const int64_t tap = column / inputs_;
      const int64_t end = std::min((tap + 1) * inputs_, block.columns.end);
      for (; column < end; ++column) filters[(column - tap * inputs_) * taps + tap] = *sums++;
    }
  }

  const WeightGradient& problem_;
  const GradientKernels& kernels_;
  CellGrid grid_;
  int64_t groups_;
  int64_t inputs_;  // Of one group, like the rows and the columns.
  int64_t rows_;
  int64_t columns_;
  int64_t row_parts_;
  int64_t column_parts_;
  int64_t parts_;  // Of the pixels.
  float* out_;
  Workers& workers_;
};

}  // namespace

void direct_weight_gradient(const WeightGradient& problem, float* out, Workers& workers) {
  DirectGradient(problem, out, workers).run();
}

void depthwise_weight_gradient(const WeightGradient& problem, float* out, Workers& workers) {
  constexpr int64_t kBlockChannels = 64;
  const GradientKernels& kernels = gradient_kernels();
  const ConvParams& params = problem.params();
  const int64_t channels = params.groups;
  const int64_t taps = problem.taps();
  const CellGrid grid = problem.tiles(1);
  const int64_t blocks = ceil_div(channels, kBlockChannels);
  const int64_t parts = pixel_parts(grid.count(), blocks);
  // A row for each task, over [tap][channel of its block].
  const Strided<float> sums{workers.shared_scratch<float>(blocks * parts * taps * kBlockChannels),
                            taps * kBlockChannels};

  workers.for_each(blocks * parts, [&](int64_t task, int worker) {
    const int64_t first = task / parts * kBlockChannels;
    std::fill_n(sums[task], sums.stride, 0.0F);
    for_each_chunk(grid, part_of(grid.count(), 1, parts, task % parts), [&](std::span<const CellRun> runs) {
      for (const CellRun& run : runs) {
        const GradientPair image = problem.image_of(run);
        for (int64_t tap = 0; tap < taps; ++tap) {
          const Plane at = tap_position(params, run, tap);
          const Range pixels = pixels_inside(run.length, at.w, at.w, params.x.stride, image.in.w);
          if (!inside(at.h, image.in.h) || pixels.size() == 0) continue;
          const int64_t input = at.h * image.in.w + at.w + pixels.begin * params.x.stride;
          const int64_t output = run.row * image.out.w + run.column + pixels.begin;
          kernels.add_products({image.input + input * channels + first, params.x.stride * channels},
                               {image.gradient + output * channels + first, channels}, pixels.size(),
                               std::min(kBlockChannels, channels - first), sums[task] + tap * kBlockChannels);
        }
      }
      workers.poll(worker);
    });
  });

  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      float total = 0;
      for (int64_t part = 0; part < parts; ++part) {
        total += sums[channel / kBlockChannels * parts + part][tap * kBlockChannels + channel % kBlockChannels];
      }
      out[channel * taps + tap] = total;
    }
  }
}

}  // namespace boxwright::cpu
