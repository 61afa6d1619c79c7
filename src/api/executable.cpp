#include "api/executable.h"

#include "cpu/backend.h"
#include "passes/pipeline.h"

namespace boxwright {

Executable::Executable(const Graph& graph)
    : backend_(cpu::backend()), program_(backend_.lower(passes::optimise(graph), true)), plan_(program_) {}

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
