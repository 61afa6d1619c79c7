#include "api/executable.h"

#include "format/vocabulary.h"
#include "ir/preconditions.h"
#include "ir/regions.h"
#include "ir/verify.h"
#include "passes/passes.h"
#include "passes/pipeline.h"

namespace boxwright {
namespace {

/// `optimised` with the requirements that a graph from a file needs. Throws if `graph` could not be in one.
Graph checked_as_from_a_file(const Graph& graph, const Graph& optimised) {
  // Whatever compiles must be fit to save, unless it draws random numbers or is being observed.
  bool needs_host = false;
  for_each_node(graph, [&](const Node& node) { needs_host |= node.op == Op::draw || node.op == Op::observe; });
  if (!needs_host) {
    format::check_vocabulary(format::in_file_vocabulary(rewrite_all_levels(graph, passes::remove_gradient_marks)));
  }
  // After the passes, which could turn a checked slice into one that is folded before any check has run.
  verify(optimised);
  return with_preconditions(optimised);
}

Graph ready_to_lower(const Graph& graph, Executable::Source source, const Backend& backend) {
  Graph optimised = run_passes(backend.pipeline(passes::Purpose::running), graph);
  if (source == Executable::Source::file) return checked_as_from_a_file(graph, optimised);
  // The result is dropped: verifying may refuse a graph, but must never change its program.
  if (passes::verification_wanted()) checked_as_from_a_file(graph, optimised);
  return optimised;
}

}  // namespace

Executable::Executable(const Graph& optimised, int64_t kept, SharedBackend backend)
    : backend_(std::move(backend)), program_(backend_->lower(optimised, true, kept)), plan_(program_) {}

Executable::Executable(const Graph& graph, Source source, const SharedBackend& backend)
    : Executable(ready_to_lower(graph, source, *backend), 0, backend) {}

std::vector<Tensor> Executable::run(Device& device, const ConstantData& constants, const std::vector<Tensor>& inputs,
                                    const RunOptions& options) const {
  return ExecutionFrame(program_, plan_, constants, device, options).run(inputs);
}

std::vector<Tensor> Executable::run_forward(Device& device, const ConstantData& constants,
                                            const std::vector<Tensor>& inputs, Tape& tape,
                                            const RunOptions& options) const {
  return ExecutionFrame(program_, plan_, constants, device, options).run_forward(inputs, tape);
}

std::vector<Tensor> Executable::run_backward(Device& device, const ConstantData& constants,
                                             const std::vector<Tensor>& inputs, Tape& tape, bool retain,
                                             const RunOptions& options) const {
  return ExecutionFrame(program_, plan_, constants, device, options).run_backward(inputs, tape, retain);
}

}  // namespace boxwright
