#pragma once

#include <memory>

#include "codegen/cpp_dialect.h"
#include "cpu/backend.h"
#include "cpu/lowering/step_builder.h"

namespace boxwright::cpu {

StepFunction lower_to_bytecode(StepBuilder& builder, const loops::Task& task);

/// The loops of one program, which are compiled together once all are known.
class NativeLoops {
 public:
  explicit NativeLoops(Native use) : use_(use) {}

  StepFunction lower(StepBuilder& builder, const loops::Task& task);
  void compile(const CppCompiler& compiler);

 private:
  Native use_;
  codegen::CppSource source_;
  std::shared_ptr<std::shared_ptr<const void>> entries_ = std::make_shared<std::shared_ptr<const void>>();
};

}  // namespace boxwright::cpu
