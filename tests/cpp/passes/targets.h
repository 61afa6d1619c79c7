// A pass that asks a target, as a function of the graph alone.
#pragma once

#include "cpu/backend.h"
#include "cuda/backend.h"

namespace boxwright::testing {

template <auto kPass>
Graph for_cpu(const Graph& graph) {
  return kPass(graph, cpu::target());
}

template <auto kPass>
Graph for_gpu(const Graph& graph) {
  return kPass(graph, cuda::target());
}

}  // namespace boxwright::testing
