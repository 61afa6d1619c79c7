#include "cpu/dense/packed_conv.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "cpu/dense/direct_conv.h"
#include "cpu/dense/transpose.h"
#include "cpu/dense/winograd.h"
#include "cpu/dense/winograd_locality.h"
#include "ir/error.h"

namespace boxwright::cpu {
namespace {

std::vector<PhaseAxis> phases_along(const ConvAxis& axis, bool transposed) {
  ensure(axis.kernel > 0 && axis.stride > 0 && axis.dilation > 0 && axis.padding >= 0 && axis.output_padding >= 0,
         "conv: expected a positive kernel, stride and dilation, and no negative padding");
  if (!transposed) {
    PhaseAxis phase{.input_step = axis.stride};
    for (int64_t tap = 0; tap < axis.kernel; ++tap) phase.taps.push_back({tap, tap * axis.dilation - axis.padding});
    return {phase};
  }
  std::vector<PhaseAxis> phases;
  for (int64_t first = 0; first < axis.stride; ++first) {
    PhaseAxis& phase = phases.emplace_back(PhaseAxis{.first = first, .step = axis.stride});
    for (int64_t tap = axis.kernel - 1; tap >= 0; --tap) {
      const int64_t distance = first + axis.padding - tap * axis.dilation;
      if (distance % axis.stride == 0) phase.taps.push_back({tap, distance / axis.stride});
    }
  }
  return phases;
}

/// Calls visit(position among the phase's taps, position in the kernel) for each tap.
template <class Visit>
void for_each_tap(const ConvPhase& phase, const ConvParams& params, const Visit& visit) {
  int64_t tap = 0;
  for (const auto& y : phase.y.taps) {
    for (const auto& x : phase.x.taps) visit(tap++, y.index * params.x.kernel + x.index);
  }
}

void pack_depthwise(const ConvPhase& phase, const ConvParams& params, const float* weight) {
  const int64_t area = params.y.kernel * params.x.kernel;
  const int64_t stride = round_up(params.groups, phase.panels.kernels->lanes);
  std::fill_n(phase.panels.data, phase.panels.floats(), 0.0F);
  for_each_tap(phase, params, [&](int64_t tap, int64_t position) {
    for (int64_t c = 0; c < params.groups; ++c) phase.panels.data[tap * stride + c] = weight[c * area + position];
  });
}

/// Where one position of the kernel is packed.
struct TapPlace {
  Panels panels;  // Of the first group.
  int64_t tap = 0;

  Panels of_group(int64_t group) const {
    Panels result = panels;
    result.data += group * panels.floats();
    return result;
  }
};

/// Packs `channels` of one panel of a group, for every position in the kernel. `weight` is the group's.
void pack_panel(std::span<const TapPlace> places, const ConvParams& params, const float* weight, int64_t group,
                int64_t column, Range channels, float** rows) {
  const int64_t area = std::ssize(places);
  const int64_t inputs = params.in_channels / params.groups;
  const int64_t outputs = params.out_channels / params.groups;
  const int64_t input_stride = params.transposed ? outputs * area : area;
  const int64_t output_stride = params.transposed ? area : inputs * area;
  const Panels& any = places[0].panels;
  const int64_t width = any.width(column);
  const float* from = weight + channels.begin * input_stride;
  for (int64_t position = 0; position < area; ++position) {
    const Panels panels = places[position].of_group(group);
    const int64_t first = places[position].tap * inputs + channels.begin;
    if (area == 1 || any.is_bfloat16()) {
      const int64_t values = any.kernels->values_per_float;
      panels.fill(column, {first / values, (first + channels.size()) / values}, from + position, input_stride,
                  output_stride);
    } else {
      float* row = panels.start(column) + first * width;
      for (int64_t i = 0; i < channels.size(); ++i) rows[i * area + position] = row + i * width;
    }
  }
  if (area == 1 || any.is_bfloat16()) return;
  // The taps of a filter are neighbours, and unless it is transposed, so are the filters of an output.
  const int64_t together = params.transposed ? area : channels.size() * area;
  for (int64_t first = 0; first < channels.size() * area; first += together, from += input_stride) {
    transpose(from + column * output_stride, output_stride, std::min(width, outputs - column), width,
              {rows + first, rows + first + together});
  }
}

void pack_groups(std::span<const ConvPhase> phases, const ConvParams& params, const float* weight, Workers& workers) {
  constexpr int64_t kRowsPerTask = 1024;
  const int64_t area = params.y.kernel * params.x.kernel;
  const int64_t inputs = params.in_channels / params.groups;
  std::vector<TapPlace> places(area);
  for (const ConvPhase& phase : phases) {
    for_each_tap(phase, params, [&](int64_t tap, int64_t position) { places[position] = {phase.panels, tap}; });
  }
  const Panels& any = places[0].panels;
  const int64_t parts = std::min(ceil_div(inputs * area, kRowsPerTask), ceil_div(inputs, kLineFloats));
  workers.for_each(params.groups * any.count() * parts, [&](int64_t task, int worker) {
    const int64_t group = task / parts / any.count();
    const Range channels = part_of(inputs, kLineFloats, parts, task % parts);
    pack_panel(places, params, weight + group * inputs * any.columns * area, group,
               task / parts % any.count() * any.kernels->panel_width, channels,
               workers.scratch<float*>(worker, channels.size() * area));
  });
}

constexpr int64_t kFoldedKernel = 7;
constexpr int64_t kFoldedTaps = 4;

bool can_fold(const ConvParams& params) {
  const auto fits = [](const ConvAxis& axis) {
    return axis.kernel == kFoldedKernel && axis.stride == 2 && axis.dilation == 1;
  };
  return !params.transposed && params.groups == 1 && params.in_channels <= kMaxFoldedChannels && fits(params.y) &&
         fits(params.x);
}

/// The taps that folding adds to the kernel stay zero.
void pack_folded(const Panels& panels, int64_t inputs, const float* weight) {
  constexpr int64_t kArea = kFoldedKernel * kFoldedKernel;
  std::fill_n(panels.data, panels.floats(), 0.0F);
  for (int64_t position = 0; position < kArea; ++position) {
    const int64_t y = position / kFoldedKernel;
    const int64_t x = position % kFoldedKernel;
    const int64_t row = ((y / 2 * kFoldedTaps + x / 2) * 4 + y % 2 * 2 + x % 2) * inputs;
    for (int64_t column = 0; column < panels.columns; column += panels.kernels->panel_width) {
      panels.fill(column, {row, row + inputs}, weight + position, kArea, inputs * kArea);
    }
  }
}

bool has_winograd_form(const PackedConv& packed) {
  return std::ranges::any_of(packed.winograd_forms, [&](const auto& form) { return winograd_applies(packed, form); });
}

/// With the shapes of all its panels, but no memory. `winograd_panels` is empty unless it is a copy.
std::shared_ptr<PackedConv> lay_out(const ConvParams& params) {
  ensure(params.groups > 0 && params.in_channels % params.groups == 0 && params.out_channels % params.groups == 0,
         "conv: ", params.groups, " groups do not divide ", params.in_channels, " and ", params.out_channels,
         " channels");
  auto packed = std::make_shared<PackedConv>();
  packed->params = params;
  packed->depthwise = params.groups > 1 && params.groups == params.in_channels && params.groups == params.out_channels;
  if (packed->depthwise) packed->sliding = sliding_kernel(params);
  packed->winograd_forms = winograd_forms();

  const StripKernels& kernels = strip_kernels();
  const int64_t inputs = params.in_channels / params.groups;
  const StripKernels& direct = params.bfloat16 ? bfloat16_strip_kernels(inputs) : kernels;
  const int64_t groups = packed->depthwise ? 1 : params.groups;
  const std::vector<PhaseAxis> columns = phases_along(params.x, params.transposed);
  for (const PhaseAxis& y : phases_along(params.y, params.transposed)) {
    for (const PhaseAxis& x : columns) {
      ConvPhase& phase = packed->phases.emplace_back(ConvPhase{y, x});
      phase.panels = {&direct, nullptr, phase.taps() * inputs / direct.values_per_float, params.out_channels / groups};
    }
  }
  Panels& folded = packed->folded_panels;
  folded = {&kernels, nullptr, can_fold(params) ? kFoldedTaps * kFoldedTaps * 4 * params.in_channels : 0,
            params.out_channels};
  // Winograd's transforms would amplify the rounding of bfloat16 too much.
  const bool needs_copy = &direct != &kernels && has_winograd_form(*packed);
  packed->winograd_panels = {&kernels, nullptr, needs_copy ? packed->phases[0].taps() * inputs : 0,
                             params.out_channels};
  return packed;
}

/// Calls visit(panels, the floats that they need) in the order of their places in memory.
template <class Visit>
void for_each_part(PackedConv& packed, const Visit& visit) {
  const int64_t groups = packed.depthwise ? 1 : packed.params.groups;
  for (ConvPhase& phase : packed.phases) visit(phase.panels, groups * phase.panels.floats());
  for (Panels* panels : {&packed.winograd_panels, &packed.folded_panels}) visit(*panels, panels->floats());
}

int64_t floats_of(PackedConv& packed) {
  int64_t total = 0;
  for_each_part(packed, [&](const Panels&, int64_t floats) { total += floats; });
  return total;
}

}  // namespace

int64_t packed_floats(const ConvParams& params) { return floats_of(*lay_out(params)); }

std::shared_ptr<const PackedConv> pack_conv(const ConvParams& params, const float* weight, Workers& workers,
                                            std::span<float> room) {
  const std::shared_ptr<PackedConv> packed = lay_out(params);
  float* data = room_for(floats_of(*packed), room, packed->weights);
  for_each_part(*packed, [&](Panels& panels, int64_t floats) { panels.data = std::exchange(data, data + floats); });
  const int64_t longest_row = std::max(longest_segment(*packed), params.out_channels) + strip_kernels().lanes;
  packed->zeros = Block(longest_row * int64_t{sizeof(float)}, Block::Use::sparse);

  const ConvPhase& first = packed->phases[0];
  if (packed->depthwise) {
    for (const ConvPhase& phase : packed->phases) pack_depthwise(phase, params, weight);
  } else {
    pack_groups(packed->phases, params, weight, workers);
  }
  if (packed->winograd_panels.floats() > 0) {
    pack_groups(std::array{ConvPhase{first.y, first.x, packed->winograd_panels}}, params, weight, workers);
  } else {
    packed->winograd_panels = first.panels;
  }
  std::vector<float>& scales = packed->channel_scales;
  if (has_winograd_form(*packed)) scales = channel_scales(packed->winograd_panels, params.in_channels, workers);
  if (packed->folded_panels.floats() > 0) {
    pack_folded(packed->folded_panels, params.in_channels, weight);
    scales.resize(std::max(2 * params.in_channels, strip_kernels().lanes));
    std::copy_n(scales.begin(), params.in_channels, scales.begin() + params.in_channels);
  }
  return packed;
}

int64_t packed_bytes(const PackedConv& packed) {
  return packed.weights.size() + packed.zeros.size() + std::ssize(packed.channel_scales) * int64_t{sizeof(float)};
}

CellGrid::CellGrid(const ConvParams& params, std::span<const ConvImage> images, Axis y, Axis x) {
  const auto cells = [](int64_t size, Axis axis) {
    return ceil_div(std::max<int64_t>(size - axis.first, 0), axis.step);
  };
  const bool skips_any = std::ranges::any_of(images, [&](const ConvImage& image) {
    const Plane size = params.output_size(image);
    const int64_t pixels = image.n * size.h * size.w;
    return image.wanted && pixels > 0 && std::memchr(image.wanted, 0, pixels);
  });
  for (const ConvImage& image : images) {
    if (skips_any) {
      add_wanted_cells(params, image, y, x);
      continue;
    }
    const Plane size = params.output_size(image);
    const Entry entry{&image, count_, cells(size.h, y), cells(size.w, x)};
    count_ += image.n * entry.rows * entry.columns;
    if (count_ > entry.first) entries_.push_back(entry);
  }
}

void CellGrid::add_wanted_cells(const ConvParams& params, const ConvImage& image, Axis y, Axis x) {
  const auto [height, width] = params.output_size(image);
  std::vector<uint8_t> band(width);
  for (int64_t item = 0; item < image.n; ++item) {
    for (int64_t top = y.first; top < height; top += y.step) {
      const uint8_t* first = image.wanted + (item * height + top) * width;
      if (width == 0 || !std::memchr(first, 1, std::min(y.extent, height - top) * width)) continue;
      std::ranges::fill(band, 0);
      for (int64_t line = top; line < std::min(top + y.extent, height); ++line) {
        std::transform(band.begin(), band.end(), image.wanted + (item * height + line) * width, band.begin(),
                       std::bit_or());
      }
      const int64_t row = top / y.step;
      for (int64_t left = x.first, column = 0; left < width; left += x.step, ++column) {
        uint8_t marked = 0;
        for (int64_t at = left; at < std::min(left + x.extent, width); ++at) marked |= band[at];
        if (marked) wanted_.push_back({&image, item, row, column, 1});
      }
    }
  }
  count_ = std::ssize(wanted_);
}

std::span<const CellRun> CellGrid::list_wanted(Range range, CellRun* runs) const {
  size_t count = 0;
  for (const CellRun& cell : std::span(wanted_).subspan(range.begin, range.size())) {
    CellRun* last = count > 0 ? &runs[count - 1] : nullptr;
    if (last && last->image == cell.image && last->item == cell.item && last->row == cell.row &&
        last->column + last->length == cell.column) {
      ++last->length;
    } else {
      runs[count++] = cell;
    }
  }
  return {runs, count};
}

std::span<const CellRun> CellGrid::list(Range range, CellRun* runs) const {
  if (!wanted_.empty()) return list_wanted(range, runs);
  auto entry = std::upper_bound(entries_.begin(), entries_.end(), range.begin,
                                [](int64_t index, const Entry& other) { return index < other.first; });
  --entry;
  const int64_t line = (range.begin - entry->first) / entry->columns;
  CellRun run{entry->image, line / entry->rows, line % entry->rows, (range.begin - entry->first) % entry->columns};
  size_t count = 0;
  for (int64_t left = range.size(); left > 0; left -= run.length) {
    if (run.item == run.image->n) run = {(++entry)->image};
    run.length = std::min(left, entry->columns - run.column);
    runs[count++] = run;
    run.column = 0;
    if (++run.row < entry->rows) continue;
    run.row = 0;
    ++run.item;
  }
  return {runs, count};
}

}  // namespace boxwright::cpu
