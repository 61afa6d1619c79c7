// What explain and minify need: graphs node by node, and the pipeline step by step.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "api/executable.h"
#include "autodiff/backward.h"
#include "backends.h"
#include "exprs.h"
#include "ir/formulas.h"
#include "ir/op_table.h"
#include "ir/preconditions.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "passes/pipeline.h"

namespace boxwright::python {
namespace {

/// Values, each as the id of its node and its place among the results.
using Places = std::vector<std::pair<int, int>>;

Places places_of(const Values& values) {
  Places places;
  for (const Value value : values) places.emplace_back(value->id, value.index);
  return places;
}

Values values_at(const Graph& graph, const Places& places) {
  Values values;
  for (const auto& [id, index] : places) values.push_back(graph.nodes().at(id)->results().at(index));
  return values;
}

nb::list from_exprs(const Shape& exprs) {
  nb::list items;
  for (const Expr& e : exprs) items.append(from_expr(e));
  return items;
}

Graph copy_of(const Graph& graph) {
  std::vector<const Node*> nodes;
  for (const auto& node : graph.nodes()) nodes.push_back(node.get());
  return copy_nodes(nodes, graph.outputs);
}

nb::object from_attribute(const NamedAttribute& attribute) {
  if (!attribute.value) return nb::none();
  if (const auto* one = std::get_if<Expr>(&*attribute.value)) return from_expr(*one);
  if (const auto* many = std::get_if<Shape>(&*attribute.value)) return from_exprs(*many);
  if (const auto* region = std::get_if<Region>(&*attribute.value)) return nb::cast(copy_of(region->graph()));
  const auto& text = std::get<std::string>(*attribute.value);
  return nb::bytes(text.data(), text.size());
}

AttributeValue to_attribute(nb::handle object) {
  if (nb::bytes text; nb::try_cast(object, text)) return std::string(text.c_str(), text.size());
  if (nb::isinstance<Graph>(object)) return Region(copy_of(nb::cast<const Graph&>(object)));
  if (!nb::isinstance<nb::list>(object)) return to_expr(object);
  Shape items;
  for (const nb::handle item : object) items.push_back(to_expr(item));
  return items;
}

nb::list from_types(const std::vector<Type>& types) {
  nb::list items;
  for (const Type& type : types) items.append(nb::make_tuple(type.dtype, from_exprs(type.shape)));
  return items;
}

nb::list nodes_of(const Graph& graph) {
  nb::list nodes;
  for (const auto& node : graph.nodes()) {
    const nb::dict attributes;
    for (const NamedAttribute& each : node->attributes.named()) attributes[nb::cast(each.name)] = from_attribute(each);
    nodes.append(nb::make_tuple(name_of(node->op), places_of(node->operands), attributes, from_types(node->types),
                                node->origin, node->symbols, node->constant));
  }
  return nodes;
}

nb::tuple add_node(Graph& graph, std::string_view name, const Places& operands, const nb::dict& named,
                   std::string origin) {
  const auto op = op_named(name);
  if (!op) fail(ErrorKind::internal, "unknown op ", name);
  AttributesByName given;
  for (const auto& [key, value] : named) {
    if (!value.is_none()) given.emplace(nb::cast<std::string>(key), to_attribute(value));
  }
  const Node& node = graph.add(*op, values_at(graph, operands), read_attributes(*op, given), std::move(origin));
  return nb::make_tuple(node.id, from_types(node.types));
}

nb::object with_values(nb::handle e, const nb::dict& values) {
  return from_expr(substitute(to_expr(e), [&](const Expr& symbol) -> std::optional<Expr> {
    const nb::int_ id(symbol->number.i);
    if (!values.contains(id)) return std::nullopt;
    return convert(to_expr(values[id]), symbol->type);
  }));
}

Expr value_on(const Tape& tape, const Expr& e) {
  return substitute(
      e, [&](const Expr& symbol) { return Expr::constant(symbol->type, tape.symbols.at(symbol->number.i)); });
}

/// For the call that made `tape`: each buffer's kind, bytes, offset in the arena or -1, and first and last steps.
nb::list buffers_of(const Executable& executable, const Tape& tape) {
  const Program& program = executable.program();
  const auto bytes_of = [&](int index) {
    const Buffer& buffer = program.buffers[index];
    Type type{buffer.dtype};
    for (const Slot size : buffer.shape) type.shape.push_back(program.exprs.expr(size));
    if (buffer.kind == Buffer::Kind::constant) type = program.recipes[buffer.index].graph.outputs[0].type();
    return value_on(tape, element_count(type.shape))->number.i * byte_size(type.dtype);
  };
  const MemoryPlan plan(program);
  ArenaLayout layout(plan);
  for (const Stage& stage : plan.stages) {
    std::vector<std::pair<int, int64_t>> requests;
    requests.reserve(stage.temporaries.size());
    for (const int index : stage.temporaries) requests.emplace_back(index, bytes_of(index));
    layout.place(std::move(requests));
  }
  constexpr std::array kKinds{"input", "constant", "temporary", "output"};
  nb::list buffers;
  for (int index = 0; index < std::ssize(program.buffers); ++index) {
    buffers.append(nb::make_tuple(kKinds.at(static_cast<size_t>(program.buffers[index].kind)), bytes_of(index),
                                  layout.offset(index), plan.lifetimes[index].first, plan.lifetimes[index].last));
  }
  return buffers;
}

}  // namespace

void bind_inspection(nb::module_& module) {
  nb::class_<Graph>(module, "Graph")
      .def(nb::init<>())
      .def("__str__", [](const Graph& graph) { return to_text(graph); })
      .def("nodes", nodes_of)
      .def("add", add_node)
      .def_prop_rw(
          "outputs", [](const Graph& graph) { return places_of(graph.outputs); },
          [](Graph& graph, const Places& places) { graph.outputs = values_at(graph, places); });
  module.def("parse_graph", parse_graph);
  module.def("verify_graph", verify);
  module.def("with_preconditions", with_preconditions);
  module.def("with_formulas",
             [](const Graph& graph) { return with_formulas(graph, [](const Node&) { return false; }); });
  module.def("with_values", with_values);
  module.def("size_symbol", [](int64_t id, nb::handle bound) { return Expr::size_symbol(id, to_expr(bound)); });

  module.def("op_names", [] {
    std::vector<std::string_view> names;
    for (const Op op : all_ops()) names.push_back(name_of(op));
    return names;
  });
  module.def("runs_as_kernel", [](std::string_view name) {
    const auto op = op_named(name);
    return op && has_trait(*op, kKernel) && !has_trait(*op, kEffect);
  });

  nb::enum_<passes::Purpose>(module, "Purpose")
      .value("running", passes::Purpose::running)
      .value("differentiating", passes::Purpose::differentiating)
      .value("finishing", passes::Purpose::finishing);
  nb::class_<passes::Pass>(module, "Pass").def_ro("name", &passes::Pass::name).def("run", passes::run_pass);
  module.def("pipeline",
             [](const BackendHandle& handle, passes::Purpose purpose) { return handle.backend->pipeline(purpose); });
  module.def("without_idle_detaches", [](const Graph& graph, int64_t inputs, const Ints& wanted) {
    return autodiff::without_idle_detaches(graph, {inputs}, wanted);
  });
  module.def(
      "lower",
      [](const Graph& graph, const BackendHandle& handle) {
        return Executable::of_optimised(graph, 0, handle.backend);
      },
      nb::arg(), nb::arg("backend") = BackendHandle());
  module.def("value_on", [](const Tape& tape, nb::handle e) { return from_expr(value_on(tape, to_expr(e))); });
  module.def("buffers_of", buffers_of);
}

}  // namespace boxwright::python
