#include "resume/agreement.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace run {
namespace {

// Wide enough for a model in bfloat16.
constexpr double kRounding = 0.02;
constexpr double kPixels = 1;
constexpr size_t kFindingsPerNearTie = 5;
// Two scores that are this close can be on either side of a threshold.
constexpr double kScoreAtThreshold = 1e-3;

void flatten(const Json& value, std::vector<double>& numbers) {
  if (value.is_structured()) {
    for (const Json& item : value) flatten(item, numbers);
  } else {
    numbers.push_back(value.is_number() ? value.get<double>() : value == true);
  }
}

std::vector<double> numbers_in(const Json& value) {
  std::vector<double> numbers;
  flatten(value, numbers);
  return numbers;
}

/// Whether all but the share `exempt` of the numbers differ by no more than rounding, or than `slack`.
bool are_close(const std::vector<double>& first, const std::vector<double>& second, double slack, double exempt) {
  if (first.size() != second.size()) return false;
  for (const double number : first) slack = std::max(slack, kRounding * std::abs(number));
  double far = 0;
  for (size_t i = 0; i < first.size(); ++i) far += std::abs(first[i] - second[i]) > slack;
  return far <= exempt * static_cast<double>(first.size());
}

bool is_same_but_for_kind(const Finding& first, const Finding& second) {
  return are_close({first.score}, {second.score}, kRounding, 0) && are_close(first.box, second.box, kPixels, 0);
}

bool has_findings(const Json& record) {
  if (record.is_array()) return true;
  if (!record.contains("scores") || !record["scores"].is_array()) return false;
  return std::ranges::none_of(record["scores"], [](const Json& score) { return score.is_structured(); });
}

double score_in(const Json& value) { return value.is_number() ? value.get<double>() : 0; }

}  // namespace

std::vector<Finding> findings_in(const Json& record) {
  std::vector<Finding> findings;
  if (record.is_array()) {
    for (const Json& object : record) {
      findings.push_back({compact_text(object.value("category_id", Json())), score_in(object.value("score", Json())),
                          numbers_in(object.value("bbox", Json()))});
    }
    return findings;
  }
  if (!has_findings(record)) return findings;
  for (size_t row = 0; row < record["scores"].size(); ++row) {
    const auto cell = [&](const char* key) {
      return record.contains(key) && record[key].is_array() && row < record[key].size() ? record[key][row] : Json();
    };
    findings.push_back({compact_text(cell("labels")) + compact_text(cell("names")), score_in(cell("scores")),
                        numbers_in(cell("boxes"))});
  }
  return findings;
}

Agreement compare_records(const Json& earlier, const Json& now, double lowest_score) {
  if (!has_findings(now)) {
    for (const auto& item : now.items()) {
      const bool is_close = are_close(numbers_in(earlier.at(item.key())), numbers_in(item.value()), 0, kRounding);
      if (!is_close) return Agreement::different;
    }
    return Agreement::same;
  }

  const std::vector<Finding> expected = findings_in(earlier);
  std::vector<Finding> extra = findings_in(now);
  std::vector<Finding> lost;
  for (const Finding& finding : expected) {
    const auto twin = std::ranges::find_if(
        extra, [&](const Finding& each) { return each.kind == finding.kind && is_same_but_for_kind(finding, each); });
    if (twin == extra.end()) {
      lost.push_back(finding);
    } else {
      extra.erase(twin);
    }
  }
  const auto is_lower = [&](const Finding& finding) { return finding.score < lowest_score - kScoreAtThreshold; };
  if (lost.empty() && !extra.empty() && std::ranges::all_of(extra, is_lower)) return Agreement::has_lower_scores;
  const bool is_renamed =
      std::ranges::find_first_of(lost, extra, [](const Finding& before, const Finding& after) {
        return before.kind != after.kind && !before.box.empty() && is_same_but_for_kind(before, after);
      }) != lost.end();
  const bool is_near_tie = std::max(lost.size(), extra.size()) <= expected.size() / kFindingsPerNearTie;
  return is_near_tie && !is_renamed ? Agreement::same : Agreement::different;
}

}  // namespace run
