// A loop becomes a nest of `for`s over a box. Each statement stands in the outermost one that it can.
#include "codegen/cpp_dialect.h"

#include <limits>

#include "codegen/headers.h"
#include "codegen/printer.h"
#include "ir/error.h"

namespace boxwright::codegen {
namespace {

constexpr int64_t kLongestUnsplit = 256;

class Function {
 public:
  /// `inner` is the extent that a loop without a reduction has innermost.
  Function(const LoopNest& nest, int inner) : nest_(nest), printer_(nest), last_(nest.rank() - 1), inner_(inner) {}

  /// All but its name.
  std::string text() {
    std::string body = printer_.statements({});
    if (!nest_.loop.reduction) {
      body += nest_.loop.scatter ? scatter() : map();
    } else {
      body += join_text("using Fold = ", printer_.fold(), ";\nusing Outer = Carried<Fold>;\n");
      body += nest_.folded().contains(last_) ? reduce_rows() : reduce_columns();
    }
    return join_text("(const Box& box) {\n", declarations(), body, "return faults.any == 0;\n}\n");
  }

  std::string finisher() const {
    if (!nest_.loop.reduction) return "nullptr";
    return join_text("finish<Carried<", printer_.fold(), ">, ", printer_.output_type(), ">");
  }

 private:
  std::string begin(int d) const { return is_unsplit(nest_, d) ? "0" : join_text("b", d); }
  std::string end(int d) { return is_unsplit(nest_, d) ? printer_.extent(d) : join_text("e", d); }

  std::string open(int d, const std::string& from, const std::string& to) {
    known_.insert(d);
    return join_text("for (int64_t i", d, " = ", from, "; i", d, " < ", to, "; ++i", d, ") {\n",
                     printer_.statements(known_));
  }

  std::string open_all(const Extents& extents) {
    std::string text;
    for (const int d : extents) text += open(d, begin(d), end(d));
    return text;
  }

  static std::string close(size_t count) { return std::string(count, '}') + "\n"; }

  std::string store() {
    return printer_.store(join_text("out[", printer_.address(nest_.loop.store, known_), "]"), printer_.result());
  }

  std::string map() {
    std::string text = open_all(nest_.all_but({inner_}));
    text += join_text("Cover cover(", begin(inner_), ", ", end(inner_), ");\ndo {\nBOXWRIGHT_INDEPENDENT\n");
    text += open(inner_, "cover.begin", "cover.end");
    return text + store() + "}\n} while (cover.advance());\n" + close(last_);
  }

  std::string scatter() {
    std::string text = open_all(nest_.all_but({last_}));
    const auto indirect = nest_.loop.store.indirect;
    if (nest_.moving(nest_.loop.store).contains(last_) && (!indirect || !nest_.varies[*indirect].contains(last_))) {
      text += "BOXWRIGHT_INDEPENDENT\n";
    }
    text += open_all({last_});
    return text + store() + close(nest_.rank());
  }

  /// The element as a total, with its row-major position among the folded extents.
  std::string element() {
    std::string row = "0";
    for (const int d : nest_.folded()) row = join_text("(", row, " * ", printer_.extent(d), " + i", d, ")");
    return join_text("Fold::of(", printer_.result(), ", ", row, ")");
  }

  std::string put(const std::string& total) {
    return join_text("put<Outer>(box, out, ", printer_.address(nest_.loop.store, nest_.all()), ", ", total, ");\n");
  }

  std::string reduce_rows() {
    Extents outer_rows = nest_.folded();
    const Extents kept = nest_.all_but(outer_rows);
    outer_rows.erase(last_);
    std::string text = open_all(kept) + "auto total = Outer::start();\n";
    text += open_all(outer_rows);
    text += join_text("fold_run<Fold>(total, ", begin(last_), ", ", end(last_), ", [&](int64_t i", last_,
                      ") __attribute__((always_inline)) {\n", printer_.statements(nest_.all()));
    text += join_text("return ", element(), ";\n});\n", close(outer_rows.size()));
    return text + put("total") + close(kept.size());
  }

  /// The innermost extent is kept, so a stretch of it has a total for each position.
  std::string reduce_columns() {
    const Extents rows = nest_.folded();
    Extents kept = nest_.all_but(rows);
    kept.erase(last_);
    const std::string total = join_text("totals[i", last_, " - left]");
    const std::string across = join_text("for (int64_t i", last_, " = left; i", last_, " < right; ++i", last_, ") ");
    std::string text = open_all(kept);
    text += join_text("for (int64_t left = ", begin(last_), "; left < ", end(last_), "; left += kColumns) {\n",
                      "const int64_t right = smaller<int64_t>(left + kColumns, ", end(last_), ");\n",
                      "Outer::Total totals[kColumns];\n", across, total, " = Outer::start();\n");
    text += open_all(rows);
    text += open(last_, "left", "right");
    text += join_text(total, " = Outer::merge(", total, ", ", element(), ");\n", close(rows.size() + 1));
    return text + across + put(total) + close(kept.size() + 1);
  }

  std::string declarations() const {
    std::string text = "Faults faults;\n";
    for (const auto& [number, type] : printer_.arguments()) {
      const auto constant = nest_.arguments[number].as_int();
      const bool is_literal = constant && *constant != std::numeric_limits<int64_t>::min();
      const std::string value =
          is_literal ? std::to_string(*constant) : join_text("bits_as<", type, ">(box.numbers[", number, "])");
      text += join_text("const ", type, " a", number, " = ", value, ";\n");
    }
    for (const auto& [number, type] : printer_.inputs()) {
      text += join_text("const auto* __restrict in", number, " = static_cast<const ", type, "*>(box.inputs[", number,
                        "]);\n");
    }
    for (const int d : nest_.all()) {
      if (is_unsplit(nest_, d)) continue;
      text += join_text("const int64_t b", d, " = box.begin[", d, "], e", d, " = box.end[", d, "];\n");
    }
    return join_text(text, "auto* __restrict out = static_cast<", printer_.output_type(), "*>(box.output);\n");
  }

  const LoopNest& nest_;
  LoopPrinter printer_;
  int last_;
  int inner_;
  Extents known_;
};

}  // namespace

bool is_unsplit(const LoopNest& nest, int extent) {
  return extent == nest.rank() - 1 && less_equal(nest.extent(extent), kLongestUnsplit).is_true() &&
         nest.extent(extent).is_constant();
}

int CppSource::add(const LoopNest& nest) {
  const int last = nest.rank() - 1;
  Function function(nest, last);
  std::string text = function.text();
  // Rows that may be too short for a vector, such as a box's corners, get a second form, which runs down the columns.
  if (last > 0 && !nest.loop.reduction && !nest.loop.scatter && !nest.extent(last).is_constant()) {
    text = join_text("(const Box& box) {\nconst auto along = []", text, ";\nconst auto down = []",
                     Function(nest, last - 1).text(), ";\nreturn has_short_rows(box, ", last,
                     ") ? down(box) : along(box);\n}\n");
  }
  const auto [entry, is_new] = places_.try_emplace(text, static_cast<int>(places_.size()));
  if (is_new) {
    functions_ += join_text("\nbool loop", entry->second, entry->first);
    entries_ += join_text("{loop", entry->second, ", ", function.finisher(), "},\n");
  }
  return entry->second;
}

std::string CppSource::text() const {
  return join_text(header_texts({"codegen/support/host_loops.h"}), "\nnamespace boxwright::generated {\nnamespace {\n",
                   functions_, "}\n\nextern \"C\" __attribute__((visibility(\"default\"))) const Entry ",
                   kEntriesSymbol, "[] = {\n", entries_, "};\n}\n");
}

}  // namespace boxwright::codegen
