#pragma once

#include <string>
#include <vector>

#include "api/differentiated.h"
#include "ir/text.h"
#include "support/running.h"
#include "support/tensors.h"

namespace boxwright::testing {

/// Both directions of a graph that has one output and no parameters, and whose inputs all want a gradient.
class Training {
 public:
  explicit Training(const std::string& text, int64_t inputs = 1)
      : graph_(parse_graph(text), {.inputs = inputs, .wanted = axis_range(0, inputs), .outputs = {0}}) {}

  Tensor forward(const std::vector<Tensor>& inputs, Tape& tape) const {
    cpu::CpuDevice device;
    return forward_.executable.run_forward(device, constants_of(forward_.executable, device), inputs, tape).at(0);
  }

  std::vector<Tensor> backward(const std::vector<Tensor>& inputs, const Tensor& gradient, Tape& tape,
                               bool retain = false) const {
    std::vector<Tensor> given{gradient};
    for (const int64_t source : backward_.sources) given.push_back(inputs.at(source));
    cpu::CpuDevice device;
    return backward_.executable.run_backward(device, constants_of(backward_.executable, device), given, tape, retain);
  }

 private:
  Differentiated graph_;
  Differentiated::Half forward_ = graph_.forward();
  Differentiated::Half backward_ = graph_.backward({0});
};

}  // namespace boxwright::testing
