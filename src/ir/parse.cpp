#include <cctype>
#include <charconv>
#include <deque>
#include <limits>

#include "ir/error.h"
#include "ir/op_table.h"
#include "ir/text.h"
#include "ir/verify.h"

namespace boxwright {
namespace {

constexpr int kDeepestNesting = 200;

class Parser {
 public:
  void read_line(std::string_view line) {
    rest_ = line;
    if (at_end()) return;
    if (accept("}")) {
      end_region();
    } else if (scope().returned) {
      bad_input("nothing may follow 'return'");
    } else if (rest_[0] == '%') {
      read_results();
    } else if (const std::string first = word(); first == "return") {
      if (!at_end()) scope().graph.outputs = separated<Value>([this] { return value(); });
      scope().returned = true;
    } else if (first == "region") {
      begin_region();
    } else if (first == "let") {
      const std::string name = word();
      expect("=");
      define(exprs_, name, expression());
    } else if (first == "size" || first == "integer" || first == "real" || first == "boolean") {
      read_symbol(first);
    } else if (!read_node(first).types.empty()) {
      bad_input(first, " has results, which need names");
    }
    if (!at_end()) bad_input("unexpected '", rest_.substr(0, 20), "'");
  }

  Graph finish() {
    if (scopes_.size() > 1) bad_input("region ", scope().name, " does not end");
    Graph graph = end_scope();
    verify(graph);
    return graph;
  }

 private:
  /// The graph, or a region in it. Expressions are named for the whole text, so that a symbol has one meaning.
  struct Scope {
    std::string name;
    Graph graph;
    std::map<std::string, Value> values;
    std::map<std::string, Region> regions;  // Those that no node holds yet.
    bool returned = false;
  };

  Scope& scope() { return scopes_.back(); }

  Graph end_scope() {
    if (!scope().returned) bad_input("'return' is missing");
    if (!scope().regions.empty()) bad_input("no node holds region ", scope().regions.begin()->first);
    Graph graph = std::move(scope().graph);
    scopes_.pop_back();
    return graph;
  }

  void begin_region() {
    if (std::ssize(scopes_) > kDeepestRegion) bad_input("regions are nested more than ", kDeepestRegion, " deep");
    expect("^");
    scopes_.push_back({.name = "^" + word()});
    expect("{");
  }

  void end_region() {
    if (scopes_.size() == 1) bad_input("there is no region to end");
    const std::string name = scope().name;
    const Region region(end_scope());
    define(scope().regions, name, region);
  }

  /// Only one node may hold it, or a short text could stand for a graph of any size.
  Region take_region() {
    const std::string name = "^" + word();
    Region region = find(scope().regions, name);
    scope().regions.erase(name);
    return region;
  }

  bool at_end() {
    while (!rest_.empty() && std::isspace(static_cast<unsigned char>(rest_[0]))) rest_.remove_prefix(1);
    return rest_.empty();
  }

  bool accept(std::string_view token) {
    if (at_end() || !rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) bad_input("expected '", token, "', got '", rest_.substr(0, 20), "'");
  }

  std::string word() {
    at_end();
    size_t length = 0;
    while (length < rest_.size() && (std::isalnum(static_cast<unsigned char>(rest_[length])) || rest_[length] == '_')) {
      ++length;
    }
    if (length == 0) bad_input("expected a name, got '", rest_.substr(0, 20), "'");
    std::string result(rest_.substr(0, length));
    rest_.remove_prefix(length);
    return result;
  }

  template <class T, class Read>
  std::vector<T> separated(const Read& read) {
    std::vector<T> items{read()};
    while (accept(",")) items.push_back(read());
    return items;
  }

  /// The rest of a bracketed list, whose opening bracket has been read.
  template <class T, class Read>
  std::vector<T> until(std::string_view close, const Read& read) {
    if (accept(close)) return {};
    std::vector<T> items = separated<T>(read);
    expect(close);
    return items;
  }

  template <class Names, class T>
  static void define(Names& names, const std::string& name, const T& item) {
    if (!names.emplace(name, item).second) bad_input("'", name, "' is defined twice");
  }

  template <class T>
  static T find(const std::map<std::string, T>& names, const std::string& name) {
    if (!names.contains(name)) bad_input("'", name, "' is not defined");
    return names.at(name);
  }

  std::string value_name() {
    expect("%");
    return "%" + word();
  }

  Value value() { return find(scope().values, value_name()); }

  std::string string() {
    std::string text;
    while (!rest_.empty() && rest_[0] != '"') {
      const bool escaped = rest_[0] == '\\';
      auto byte = static_cast<unsigned char>(rest_[0]);
      if (escaped && (rest_.size() < 3 || std::from_chars(&rest_[1], &rest_[1] + 2, byte, 16).ptr != &rest_[1] + 2)) {
        bad_input("expected two hexadecimal digits after a backslash");
      }
      text += static_cast<char>(byte);
      rest_.remove_prefix(escaped ? 3 : 1);
    }
    expect("\"");
    return text;
  }

  std::optional<Expr> number() {
    const char* end = rest_.data() + rest_.size();
    int64_t integer = 0;
    double real = 0;
    const auto as_integer = std::from_chars(rest_.data(), end, integer);
    const auto as_real = std::from_chars(rest_.data(), end, real);
    if (as_real.ptr == rest_.data()) return std::nullopt;
    const bool is_real = as_real.ptr != as_integer.ptr;
    if ((is_real ? as_real : as_integer).ec != std::errc()) bad_input("a number is out of range");
    rest_.remove_prefix(as_real.ptr - rest_.data());
    return is_real ? Expr::real(real) : Expr(integer);
  }

  Expr factor(int depth) {
    if (depth > kDeepestNesting) bad_input("an expression is nested too deeply");
    at_end();
    if (const auto literal = number()) return *literal;
    if (accept("-")) return -factor(depth + 1);
    const std::string name = word();
    if (name == "true" || name == "false") return Expr::boolean(name == "true");
    if (!accept("(")) return find(exprs_, name);
    const auto op = expr_op_named(name);
    if (!op) bad_input("unknown function '", name, "'");
    return apply_op(*op, until<Expr>(")", [&] { return expression(depth + 1); }));
  }

  Expr term(int depth) {
    Expr result = factor(depth);
    while (accept("*")) result = result * factor(depth);
    return result;
  }

  Expr expression(int depth = 0) {
    Expr result = term(depth);
    while (true) {
      if (accept("+")) {
        result = result + term(depth);
      } else if (accept("-")) {
        result = result - term(depth);
      } else {
        return result;
      }
    }
  }

  Shape list() {
    return until<Expr>("]", [this] { return expression(); });
  }

  void read_symbol(const std::string& kind) {
    const std::string name = word();
    int64_t id = 0;
    std::from_chars(name.data() + 1, name.data() + name.size(), id);
    if (name != "s" + std::to_string(id)) bad_input("a symbol is 's' and a number, not '", name, "'");
    if (kind == "size") {
      define(exprs_, name, Expr::size_symbol(id, accept("<=") ? std::optional(expression()) : std::nullopt));
    } else {
      const ExprType type = kind == "real" ? ExprType::real : kind == "boolean" ? ExprType::boolean : ExprType::integer;
      define(exprs_, name, Expr::free_symbol(id, type));
    }
  }

  std::pair<std::string, AttributeValue> attribute() {
    std::string name = word();
    expect("=");
    if (accept("\"")) return {name, string()};
    if (accept("[")) return {name, list()};
    if (accept("^")) return {name, take_region()};
    return {name, expression()};
  }

  void check_type(const Type& type) {
    const std::string dtype = word();
    expect("[");
    if (list() != type.shape || dtype != name_of(type.dtype)) bad_input("the type should be ", type);
  }

  const Node& read_node(const std::string& name) {
    const auto op = op_named(name);
    if (!op) bad_input("unknown op '", name, "'");
    expect("(");
    const Values operands = until<Value>(")", [this] { return value(); });
    AttributesByName given;
    if (accept("{")) {
      for (const auto& item : until<std::pair<std::string, AttributeValue>>("}", [this] { return attribute(); })) {
        define(given, item.first, item.second);
      }
    }
    Node node{.op = *op, .operands = operands, .attributes = read_attributes(*op, std::move(given))};
    node.types = infer_types(node);
    if (accept(":")) {
      for (size_t i = 0; i < node.types.size(); ++i) {
        if (i > 0) expect(",");
        check_type(node.types[i]);
      }
    }
    if (accept("@")) {
      expect("\"");
      node.origin = string();
    }
    return scope().graph.add(node.op, operands, node.attributes, node.origin);
  }

  void read_results() {
    const auto names = separated<std::string>([this] { return value_name(); });
    expect("=");
    const Node& node = read_node(word());
    if (names.size() != node.types.size()) bad_input(name_of(node.op), " has ", node.types.size(), " results");
    for (int i = 0; i < std::ssize(names); ++i) define(scope().values, names[i], node.result(i));
  }

  std::string_view rest_;
  std::deque<Scope> scopes_ = std::deque<Scope>(1);
  std::map<std::string, Expr> exprs_;
};

}  // namespace

Graph parse_graph(std::string_view text) {
  Parser parser;
  int line = 0;
  try {
    while (!text.empty()) {
      ++line;
      const size_t end = std::min(text.find('\n'), text.size());
      parser.read_line(text.substr(0, end));
      text.remove_prefix(std::min(end + 1, text.size()));
    }
    return parser.finish();
  } catch (const Error& error) {
    bad_input("graph text, line ", line, ": ", error.what());
  }
}

}  // namespace boxwright
