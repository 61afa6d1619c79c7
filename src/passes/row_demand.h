// Which values are only read at the rows that some gathers pick. A row is all that has given positions along some axes.
#pragma once

#include <compare>
#include <deque>
#include <map>
#include <optional>

#include "ir/graph.h"

namespace boxwright::passes {

/// A list of rows, given by one list of positions for each of their axes.
struct RowChoice {
  enum class Kind : uint8_t {
    gathered,  // The rows that a gather's `indices` name.
    composed,  // The rows that an inner gather's `indices` name, at the rows of its result that `outer` wants.
    in_piece,  // Those of `outer`, as rows of one piece of a concatenation. Any row stands in for one of another piece.
  };

  Kind kind = Kind::gathered;
  const RowChoice* outer = nullptr;
  Values indices;
  bool from_end = false;
  Ints axes;         // Composed: the axes of `indices` that `outer` gives positions along.
  int64_t list = 0;  // In a piece: which list of positions runs along the concatenation.
  Shape stretch;     // In a piece: its start, its length, and that of the whole.

  bool operator==(const RowChoice&) const = default;
};

/// The rows of a value that are wanted, and the axis that each of their lists runs along.
struct WantedRows {
  const RowChoice* choice = nullptr;
  Ints axes;

  bool operator==(const WantedRows&) const = default;
};

/// Whether a concatenation runs along an axis that rows are picked from, and if so by which list.
std::optional<int64_t> list_along(const Node& node, const WantedRows& rows);

class RowDemand {
 public:
  explicit RowDemand(const Graph& graph);

  /// What a gather wants of its first operand, if that is certain to be no more rows than there are.
  std::optional<WantedRows> asked_by(const Node& gather) const;

  /// If just some rows of `value` should be computed: those of each operand that they need, or nothing for all of it.
  const std::vector<std::optional<WantedRows>>* narrowing(Value value) const;

 private:
  using OperandRows = std::vector<std::optional<WantedRows>>;

  const RowChoice* shared(RowChoice choice);
  std::optional<WantedRows> rows_gathered(const Node& gather, RowChoice choice);
  std::optional<OperandRows> rows_for(const Node& node, const WantedRows& rows);
  std::optional<OperandRows> rows_of_pieces(const Node& concat, const WantedRows& rows, int64_t list);
  void keep_what_saves_work(const Graph& graph, const std::map<Value, std::optional<WantedRows>>& wanted);

  std::deque<RowChoice> choices_;  // Equal ones are one object.
  std::map<const Node*, WantedRows> asked_;
  std::map<const Node*, OperandRows> narrowed_;
};

}  // namespace boxwright::passes
