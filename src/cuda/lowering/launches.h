#pragma once

#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>

#include "cuda/device.h"
#include "cuda/lowering/work.h"

namespace boxwright::cuda {

/// Writes the kernels of one program, and the steps that launch them. A kernel deals its blocks out to its parts.
class Launches {
 public:
  /// Unless `bakes`, constants are arguments too, so that programs which differ only in sizes have the same source.
  Launches(Program& program, bool bakes) : program_(program), bakes_(bakes) {}

  /// Adds a step for these parts, or several if their arguments do not fit one launch.
  void add(std::span<const Work* const> parts);
  /// Compiles them all. No step may run before this.
  void load(Gpu& gpu);

  const std::vector<FaultSite>& fault_sites() const { return fault_sites_; }

 private:
  class Kernel;

  std::string name_of(const Part& part);
  void finish(Kernel kernel);

  Program& program_;
  bool bakes_;
  std::set<std::string> headers_{"cuda/kernels/base.h"};
  std::map<std::string, std::string> loops_;  // Names, by text.
  std::map<std::string, int> kernels_;        // Numbers, by text.
  std::string source_;
  std::vector<FaultSite> fault_sites_;
  std::shared_ptr<std::vector<Function>> functions_ = std::make_shared<std::vector<Function>>();
};

}  // namespace boxwright::cuda
