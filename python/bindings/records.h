#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include <vector>

#include "runtime/executor.h"

namespace boxwright::python {

/// Gives a list the fields of a `KernelTime` for each step.
inline void append_records(nanobind::handle profile, const std::vector<StepRecord>& records) {
  for (const StepRecord& r : records) {
    profile.attr("append")(
        nanobind::make_tuple(r.name, r.origin, r.detail, r.start, r.seconds, r.flops, r.executed_flops, r.depth));
  }
}

}  // namespace boxwright::python
