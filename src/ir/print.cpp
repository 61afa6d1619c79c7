#include <array>
#include <charconv>
#include <limits>
#include <set>
#include <unordered_map>
#include <utility>

#include "ir/error.h"
#include "ir/op_table.h"
#include "ir/text.h"

namespace boxwright {
namespace {

constexpr size_t kLongestUnnamed = 32;
constexpr int kMostPartsShown = 1000;

/// The shortest text that reads back as the same double, and never as an integer.
std::string real_text(double value) {
  std::array<char, 32> buffer{};
  std::string text(buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string quoted(const std::string& text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string out = "\"";
  for (const unsigned char c : text) {
    if (c >= ' ' && c <= '~' && c != '"' && c != '\\') {
      out += static_cast<char>(c);
    } else {
      out += {'\\', kDigits[c / 16], kDigits[c % 16]};
    }
  }
  return out + '"';
}

template <class Items, class Show>
std::string separated(const Items& items, const char* separator, const Show& show) {
  std::string out;
  for (const auto& item : items) out += (out.empty() ? "" : separator) + show(item);
  return out;
}

/// One level of `e`, with its operands as `show` gives them.
template <class Show>
std::string expr_text(const Expr& e, const Show& show) {
  switch (e->op) {
    case ExprOp::constant:
      if (e->type == ExprType::boolean) return e.is_true() ? "true" : "false";
      return e->type == ExprType::real ? real_text(e->number.f) : std::to_string(e->number.i);
    case ExprOp::symbol:
      return "s" + std::to_string(e->number.i);
    case ExprOp::product:
      return separated(e->args, "*", show);
    case ExprOp::sum: {
      std::string out;
      const auto append = [&](int64_t coefficient, const std::string& factor) {
        // The least integer has no positive twin that could be read back.
        const bool subtracts = coefficient < 0 && coefficient != std::numeric_limits<int64_t>::min();
        const std::string digits = std::to_string(subtracts ? -coefficient : coefficient);
        out += out.empty() ? (subtracts ? "-" : "") : (subtracts ? " - " : " + ");
        out += factor.empty() ? digits : digits == "1" ? factor : digits + "*" + factor;
      };
      for (size_t i = 0; i < e->args.size(); ++i) append(e->coefficients[i], show(e->args[i]));
      if (e->number.i != 0) append(e->number.i, "");
      return out;
    }
    default:
      return join_text(name_of(e->op), "(", separated(e->args, ", ", show), ")");
  }
}

class Printer {
 public:
  explicit Printer(TextOptions options) : options_(options) {}

  std::string print(const Graph& graph) {
    print_nodes(graph);
    return std::move(out_);
  }

 private:
  void add_line(const std::string& line) { out_ += indent_ + line + "\n"; }

  void print_nodes(const Graph& graph) {
    for (const auto& node : graph.nodes()) print(*node);
    add_line("return " + values(graph.outputs));
  }

  /// Prints it ahead of the line being built, and gives its name.
  std::string show(const Region& region) {
    std::string name = "^" + std::to_string(regions_++);
    add_line("region " + name + " {");
    const std::string outer_indent = std::exchange(indent_, indent_ + "  ");
    std::map<Value, size_t> outer_numbers = std::exchange(numbers_, {});
    print_nodes(region.graph());
    numbers_ = std::move(outer_numbers);
    indent_ = outer_indent;
    add_line("}");
    return name;
  }

  /// Declares symbols and names long expressions, in lines ahead of the one being built.
  std::string show(const Expr& e) {
    if (const auto found = shown_.find(e); found != shown_.end()) return found->second;
    std::string text = expr_text(e, [this](const Expr& arg) { return show(arg); });
    if (e.is_symbol()) {
      const char* kind = e->type == ExprType::real      ? "real "
                         : e->type == ExprType::boolean ? "boolean "
                         : e->range.low >= 0            ? "size "
                                                        : "integer ";
      const std::string bound = e->bound ? " <= " + show(*e->bound) : "";
      add_line(kind + text + bound);
    } else if (text.size() > kLongestUnnamed) {
      const std::string name = "e" + std::to_string(named_++);
      add_line("let " + name + " = " + text);
      text = name;
    }
    return shown_[e] = text;
  }

  std::string list(const Shape& exprs) {
    return "[" + separated(exprs, ", ", [this](const Expr& e) { return show(e); }) + "]";
  }

  std::string attribute(const AttributeValue& value) {
    if (const auto* one = std::get_if<Expr>(&value)) return show(*one);
    if (const auto* many = std::get_if<Shape>(&value)) return list(*many);
    if (const auto* region = std::get_if<Region>(&value)) return show(*region);
    return quoted(std::get<std::string>(value));
  }

  std::string attributes(const Node& node) {
    std::map<std::string_view, const AttributeValue*> sorted;
    for (const NamedAttribute& each : node.attributes.named()) {
      if (each.value) sorted[each.name] = &*each.value;
    }
    const auto show = [this](const auto& item) { return std::string(item.first) + "=" + attribute(*item.second); };
    return sorted.empty() ? "" : " {" + separated(sorted, ", ", show) + "}";
  }

  std::string values(const Values& items) {
    return separated(items, ", ", [this](Value value) {
      const auto [entry, is_new] = numbers_.try_emplace(value, numbered_);
      numbered_ += is_new ? 1 : 0;
      return "%" + std::to_string(entry->second);
    });
  }

  void print(const Node& node) {
    const std::string settings = attributes(node);  // First, so that its regions' values have the lower numbers.
    std::string line = node.types.empty() ? "" : values(node.results()) + " = ";
    line += join_text(name_of(node.op), "(", values(node.operands), ")");
    line += settings;
    if (options_.types && !node.types.empty()) {
      line += " : " + separated(node.types, ", ", [this](const Type& t) { return join_text(t.dtype, list(t.shape)); });
    }
    if (options_.origins && !node.origin.empty()) line += " @ " + quoted(node.origin);
    add_line(line);
  }

  TextOptions options_;
  std::string out_;
  std::unordered_map<Expr, std::string, ExprHash> shown_;
  std::string indent_;
  std::map<Value, size_t> numbers_;  // Of the graph or region being printed.
  size_t numbered_ = 0;
  int regions_ = 0;
  int named_ = 0;
};

/// Written out in full, shared parts could take exponential space.
std::string plain_text(const Expr& e, int& parts_left) {
  if (--parts_left < 0) return "...";
  return expr_text(e, [&](const Expr& arg) { return plain_text(arg, parts_left); });
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Expr& e) {
  int parts_left = kMostPartsShown;
  return out << plain_text(e, parts_left);
}

std::string to_text(const Graph& graph, TextOptions options) { return Printer(options).print(graph); }

}  // namespace boxwright
