// Times the dense kernels on the layers of real detectors, on one thread and on all.
//
// `flops` counts the direct sum whatever the algorithm, so Winograd's `of_peak` passes 1. So can bfloat16's and int8's.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "cpu/dense/conv.h"
#include "cpu/dense/matmul.h"
#include "cpu/dense/weight_gradient.h"
#include "cpu/int8/conv.h"
#include "cpu/simd/fma_peak.h"
#include "cpu/simd/isa.h"
#include "layers.h"
#include "runtime/memory.h"

namespace boxwright::benchmarks {
namespace {

/// Allocated as a program's buffers are: aligned, and on huge pages.
Block random_floats(int64_t count) {
  Block block(count * int64_t{sizeof(float)});
  std::minstd_rand engine;
  std::uniform_real_distribution<float> distribution(-1, 1);
  std::generate_n(block.as<float>(), count, [&] { return distribution(engine); });
  return block;
}

Block random_weights(const cpu::ConvParams& params) {
  return random_floats(params.in_channels / params.groups * params.out_channels * params.y.kernel * params.x.kernel);
}

/// Times `call` after one run that grows the scratch memory. The peak is a best of many runs, so the call's best run
/// is what is set against it.
template <class Call>
void measure(benchmark::State& state, Workers& workers, double flops, const Call& call) {
  const double peak = cpu::measure_fma_peak(workers);
  call();
  double best = 0;
  while (state.KeepRunning()) {
    const auto start = std::chrono::steady_clock::now();
    call();
    best = std::max(best, flops / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  state.counters["flops"] = {flops, benchmark::Counter::kIsIterationInvariantRate};
  state.counters["of_peak"] = best / std::max(peak, cpu::measure_fma_peak(workers));
}

void time_conv(benchmark::State& state, const Layer& layer) {
  Workers workers(static_cast<int>(state.range(0)));
  const cpu::ConvParams& params = layer.params;
  const auto packed = cpu::pack_conv(params, random_weights(params).as<float>(), workers);
  std::vector<Block> buffers;
  const auto buffer = [&](int64_t count) { return buffers.emplace_back(random_floats(count)).as<float>(); };
  const cpu::Epilogue epilogue{.bias = buffer(params.out_channels), .low = 0};
  std::vector<cpu::ConvImage> images = layer.sizes;
  for (cpu::ConvImage& image : images) {
    const cpu::Plane size = params.output_size(image);
    const int64_t outputs = image.n * size.h * size.w * params.out_channels;
    image.input = buffer(image.n * image.h * image.w * params.in_channels);
    image.output = buffer(outputs);
    if (layer.residual) image.residual = buffer(outputs);
  }
  state.SetLabel(std::string(cpu::cheapest_algorithm(*packed, images).name));
  measure(state, workers, layer.flops(), [&] { cpu::conv(*packed, images, epilogue, workers); });
}

/// From bytes to bytes.
void time_int8(benchmark::State& state, const Layer& layer) {
  namespace int8 = cpu::int8;
  Workers workers(static_cast<int>(state.range(0)));
  const cpu::ConvParams& params = layer.params;
  const auto weights = int8::pack_weights(params, random_weights(params).as<float>(), workers);
  std::vector<Block> buffers;
  const auto bytes = [&](int64_t count) {
    return buffers.emplace_back(random_floats(ceil_div(count, sizeof(float)))).as<uint8_t>();
  };
  std::vector<int8::Image> images;
  for (const cpu::ConvImage& image : layer.sizes) {
    const cpu::Plane size = params.output_size(image);
    const int64_t outputs = image.n * size.h * size.w * params.out_channels;
    images.push_back({bytes(image.n * image.h * image.w * params.in_channels), bytes(outputs),
                      layer.residual ? bytes(outputs) : nullptr, image.n, image.h, image.w, nullptr, params.in_channels,
                      params.out_channels, params.out_channels});
  }
  const int8::Grid grid{0.01F, 128};
  const int8::Conversion conversion{grid, grid, grid, {.low = 0}};
  const int8::Algorithm algorithm = int8::cheapest_algorithm(*weights, images);
  state.SetLabel(algorithm == int8::Algorithm::winograd ? "winograd" : "direct");
  measure(state, workers, layer.flops(), [&] { int8::conv(*weights, algorithm, images, conversion, workers); });
}

void time_weight_gradient(benchmark::State& state, const Layer& layer) {
  Workers workers(static_cast<int>(state.range(0)));
  const cpu::ConvParams& params = layer.params;
  std::vector<Block> buffers;
  const auto pixels = [&](int64_t count, cpu::Plane size) {
    return buffers.emplace_back(random_floats(count * size.h * size.w)).as<float>();
  };
  std::vector<cpu::GradientPair> pairs;
  for (const cpu::ConvImage& image : layer.sizes) {
    const cpu::Plane in{image.h, image.w};
    const cpu::Plane out = params.output_size(image);
    pairs.push_back(
        {pixels(image.n * params.in_channels, in), pixels(image.n * params.out_channels, out), image.n, in, out});
  }
  const Block result = random_weights(params);
  const cpu::WeightGradient problem(params, pairs, workers);
  const cpu::ConvAlgorithm algorithm = problem.cheapest_algorithm();
  state.SetLabel(std::string(algorithm.name));
  measure(state, workers, layer.flops(), [&] { problem.compute(algorithm, result.as<float>(), workers); });
}

/// The transposed layer that takes the gradient of `layer`'s output to that of its input.
Layer data_gradient_of(Layer layer) {
  for (cpu::ConvImage& image : layer.sizes) {
    const cpu::Plane out = layer.params.output_size(image);
    image = {.n = image.n, .h = out.h, .w = out.w, .size = cpu::Plane{image.h, image.w}};
  }
  std::swap(layer.params.in_channels, layer.params.out_channels);
  layer.params.transposed = true;
  layer.residual = false;
  return layer;
}

/// As a training step does it, into memory that is used again.
void time_packing(benchmark::State& state, const cpu::ConvParams& params) {
  Workers workers(static_cast<int>(state.range(0)));
  const Block weights = random_weights(params);
  const int64_t floats = cpu::packed_floats(params);
  const Block room = random_floats(floats);
  while (state.KeepRunning()) cpu::pack_conv(params, weights.as<float>(), workers, std::span(room.as<float>(), floats));
  state.SetBytesProcessed(state.iterations() * room.size());
}

void time_matmul(benchmark::State& state, const cpu::MatmulShape& shape, bool constant) {
  Workers workers(static_cast<int>(state.range(0)));
  const Block a = random_floats(shape.batch * shape.m * shape.k);
  const Block b = random_floats(shape.batch * shape.k * shape.n);
  const Block out = random_floats(shape.batch * shape.m * shape.n);
  const double flops = 2 * static_cast<double>(shape.batch * shape.m * shape.k * shape.n);
  if (constant) {
    const auto packed = cpu::pack_matrix(b.as<float>(), shape.k, shape.n, 1, shape.k, workers);
    measure(state, workers, flops, [&] { cpu::matmul(a.as<float>(), *packed, out.as<float>(), shape.m, {}, workers); });
  } else {
    measure(state, workers, flops,
            [&] { cpu::batched_matmul(a.as<float>(), b.as<float>(), out.as<float>(), shape, {}, workers); });
  }
}

template <class Function, class... Arguments>
void add(const std::string& name, Function function, const Arguments&... arguments) {
  auto* entry = benchmark::RegisterBenchmark(name.c_str(), function, arguments...);
  entry->ArgName("threads")->Arg(1)->UseRealTime()->Unit(benchmark::kMillisecond);
  if (const unsigned cores = std::thread::hardware_concurrency(); cores > 1) entry->Arg(cores);
}

void add_all() {
  for (Layer layer : detector_layers()) {
    add("conv/" + layer.name, time_conv, layer);
    if (!layer.params.transposed) {
      add("int8/" + layer.name, time_int8, layer);
      add("weight_gradient/" + layer.name, time_weight_gradient, layer);
      add("data_gradient/" + layer.name, time_conv, data_gradient_of(layer));
    }
    layer.params.bfloat16 = true;
    add("bfloat16/" + layer.name, time_conv, layer);
  }
  add("pack/512_3x3", time_packing, square(512, 512, 3));
  add("pack/512_3x3_transposed", time_packing, data_gradient_of({.params = square(512, 512, 3)}).params);
  add("pack/box_fc6_transposed", time_packing, data_gradient_of({.params = square(12544, 1024, 1)}).params);
  add("pack/box_fc6", time_packing, square(12544, 1024, 1));
  add("matmul/box_fc6", time_matmul, cpu::MatmulShape{1, 1000, 12544, 1024}, true);
  add("matmul/box_fc7", time_matmul, cpu::MatmulShape{1, 1000, 1024, 1024}, true);
  add("matmul/classifier", time_matmul, cpu::MatmulShape{1, 1, 2048, 1000}, true);
  add("batched/square", time_matmul, cpu::MatmulShape{1, 1024, 1024, 1024}, false);
  add("batched/attention_scores", time_matmul, cpu::MatmulShape{8, 950, 32, 950}, false);
  add("batched/attention_values", time_matmul, cpu::MatmulShape{8, 950, 950, 32}, false);
}

}  // namespace
}  // namespace boxwright::benchmarks

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  using namespace boxwright::cpu;
  benchmark::AddCustomContext("isa", std::string(name_of(active_isa(), uses_dot_products())));
  boxwright::benchmarks::add_all();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return 0;
}
