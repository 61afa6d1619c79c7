#include "api/executable.h"

#include "cpu/backend.h"
#include "format/vocabulary.h"
#include "ir/preconditions.h"
#include "ir/verify.h"
#include "passes/pipeline.h"

namespace boxwright {
namespace {

Graph ready_to_lower(const Graph& graph, Executable::Source source) {
  Graph optimised = passes::optimise(graph);
  if (source == Executable::Source::importer && !passes::verification_wanted()) return optimised;
  format::check_vocabulary(graph);  // Whatever compiles must be fit to save.
  // After the passes, which could turn a checked slice into one that is folded before any check has run.
  verify(optimised);
  return with_preconditions(optimised);
}

}  // namespace

Executable::Executable(const Graph& graph, Source source)
    : backend_(cpu::backend()), program_(backend_.lower(ready_to_lower(graph, source), true)), plan_(program_) {}

std::shared_ptr<Workspace> Executable::borrow_workspace(const RunOptions& options) const {
  std::shared_ptr<Workspace> workspace = pool_->borrow(options.threads);
  workspace->workers().set_interrupt_check(options.interrupt_check);
  return workspace;
}

std::vector<Tensor> Executable::run(const ConstantData& constants, const std::vector<Tensor>& inputs,
                                    const RunOptions& options) const {
  return Frame(program_, plan_, constants, *borrow_workspace(options), options.instruments).run(inputs);
}

}  // namespace boxwright
