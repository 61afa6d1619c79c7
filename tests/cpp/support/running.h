#pragma once

#include <vector>

#include "api/weights.h"
#include "cpu/device.h"

namespace boxwright::testing {

inline ConstantData constants_of(const Executable& executable, Device& device, std::vector<Parameter> parameters = {}) {
  ConstantCache cache;
  Weights weights(executable, std::move(parameters), cache, device);
  weights.prepare(executable, cache, device);
  return weights.constants();
}

inline std::vector<Tensor> run_on_cpu(const Executable& executable, const std::vector<Tensor>& inputs,
                                      std::vector<Parameter> parameters = {}) {
  cpu::CpuDevice device;
  return executable.run(device, constants_of(executable, device, std::move(parameters)), inputs);
}

}  // namespace boxwright::testing
