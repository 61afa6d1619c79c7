#include "api/open_model.h"

#include "ir/regions.h"
#include "runtime/threads.h"

namespace boxwright {

OpenModel OpenModel::read(const std::string& path) {
  OpenModel model;
  model.saved = format::read_model(path, [&](DType dtype, const Ints& shape) {
    return model.parameters.emplace_back(Parameter{Tensor::allocate(dtype, shape)}).tensor.data;
  });
  return model;
}

OpenModel OpenModel::with_graph(Graph graph) const {
  return {
      {std::move(graph), saved.weights, saved.inputs, saved.outputs, saved.call, saved.class_names, saved.properties},
      parameters};
}

int64_t OpenModel::add_weight(std::string name, Parameter parameter) {
  saved.weights.push_back({std::move(name), parameter.tensor.dtype, parameter.tensor.shape, parameter.tensor.data});
  parameters.push_back(std::move(parameter));
  return std::ssize(parameters) - 1;
}

void OpenModel::with_deep_stack(FunctionRef<void()> task) const {
  constexpr size_t kStackBytes = size_t{16} << 20;
  constexpr size_t kStackBytesPerNode = 4096;  // A file can make a chain as long as it likes.
  size_t nodes = 0;
  for_each_node(saved.graph, [&](const Node&) { ++nodes; });
  run_with_stack(kStackBytes + kStackBytesPerNode * nodes, task);
}

}  // namespace boxwright
