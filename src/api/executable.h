#pragma once

#include <vector>

#include "cpu/backend.h"
#include "ir/graph.h"
#include "runtime/executor.h"

namespace boxwright {

/// A graph taken through the whole pipeline. It holds no weights, and threads may share it.
class Executable {
 public:
  /// A graph from a file is not trusted to stay within its buffers.
  enum class Source { importer, file };

  explicit Executable(const Graph& graph, Source source = Source::importer,
                      const SharedBackend& backend = cpu::backend());

  std::vector<Tensor> run(Device& device, const ConstantData& constants, const std::vector<Tensor>& inputs,
                          const RunOptions& options = {}) const;

  /// Of a graph that has been through the passes. Its last `kept` outputs are for a tape.
  static Executable of_optimised(const Graph& graph, int64_t kept = 0, const SharedBackend& backend = cpu::backend()) {
    return {graph, kept, backend};
  }
  std::vector<Tensor> run_forward(Device& device, const ConstantData& constants, const std::vector<Tensor>& inputs,
                                  Tape& tape, const RunOptions& options = {}) const;
  std::vector<Tensor> run_backward(Device& device, const ConstantData& constants, const std::vector<Tensor>& inputs,
                                   Tape& tape, bool retain, const RunOptions& options = {}) const;

  const Program& program() const { return program_; }
  const Backend& backend() const { return *backend_; }

 private:
  Executable(const Graph& optimised, int64_t kept, SharedBackend backend);

  SharedBackend backend_;
  Program program_;
  MemoryPlan plan_;
};

}  // namespace boxwright
