#pragma once

#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>

#include "cuda/device.h"
#include "cuda/lowering/commands.h"

namespace boxwright::cuda {

/// Writes the kernels of one program, and the steps that launch them. A kernel deals its blocks out to its sub-kernels.
class ModuleBuilder {
 public:
  /// Unless `inlines_constants`, constants are arguments too, so that programs which differ only in sizes have the same
  /// source.
  ModuleBuilder(Program& program, bool inlines_constants) : program_(program), inlines_constants_(inlines_constants) {}

  /// Adds a step for these sub-kernels, or several if their arguments do not fit one launch.
  void add(std::span<const Command* const> sub_kernels);
  /// Compiles them all. No step may run before this.
  void load(Gpu& gpu);

  const std::vector<FaultSite>& fault_sites() const { return fault_sites_; }

 private:
  class MergedKernel;

  std::string name_of(const SubKernel& sub_kernel);
  void finish(MergedKernel kernel);

  Program& program_;
  bool inlines_constants_;
  std::set<std::string> headers_{"cuda/kernels/base.h"};
  std::map<std::string, std::string> loops_;  // Names, by text.
  std::map<std::string, int> kernels_;        // Numbers, by text.
  std::string source_;
  std::vector<FaultSite> fault_sites_;
  std::shared_ptr<std::vector<Function>> functions_ = std::make_shared<std::vector<Function>>();
};

}  // namespace boxwright::cuda
