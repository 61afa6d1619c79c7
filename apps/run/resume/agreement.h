// Whether two records of one photo can be from one model. They may be from other CPUs or releases, which round in
// other ways, and that can also tip a near tie.
#pragma once

#include <string>
#include <vector>

#include "results/json_reader.h"

namespace run {

/// One detection of a record.
struct Finding {
  std::string kind;  // The label and its name, or the category_id.
  double score = 0;
  std::vector<double> box;
};

/// None for a model without scores.
std::vector<Finding> findings_in(const Json& record);

enum class Agreement { same, has_lower_scores, different };

/// `lowest_score` is that of all the earlier records, and so at least their threshold.
Agreement compare_records(const Json& earlier, const Json& now, double lowest_score);

}  // namespace run
