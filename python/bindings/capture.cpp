// Size expressions and the importer.
#include <nanobind/operators.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "exprs.h"
#include "import/importer.h"
#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::python {
namespace {

using import::Argument;
using import::Importer;
using import::Scopes;

Argument to_argument(nb::handle object) {
  if (object.is_none()) return {};
  if (nb::isinstance<Value>(object)) return {nb::cast<Value>(object)};
  if (nb::isinstance<DType>(object)) return {nb::cast<DType>(object)};
  if (nb::isinstance<nb::str>(object)) return {nb::cast<std::string>(object)};
  if (!nb::isinstance<nb::list>(object)) return {to_expr(object)};
  Argument::List items;
  for (const nb::handle item : object) items.push_back(to_argument(item));
  return {items};
}

nb::list from_arguments(const Argument::List& arguments) {
  nb::list objects;
  for (const Argument& each : arguments)
    objects.append(each.is_tensor() ? nb::cast(each.tensor()) : from_expr(each.number()));
  return objects;
}

nb::object apply_named(const std::string& name, const nb::args& operands) {
  std::vector<Expr> args;
  for (const nb::handle operand : operands) args.push_back(to_expr(operand));
  if (name == "add") return from_expr(args.at(0) + args.at(1));
  if (name == "sub") return from_expr(args.at(0) - args.at(1));
  if (name == "mul") return from_expr(args.at(0) * args.at(1));
  if (name == "mod") return from_expr(mod(args.at(0), args.at(1)));
  const auto op = expr_op_named(name);
  ensure(op.has_value(), "unknown size op ", name);
  return from_expr(apply_op(*op, args));
}

import::Sizes::Probe to_probe(const std::optional<nb::callable>& probe){if (!probe) return {};
return [run = *probe](const Graph& graph) {
  std::vector<Number> numbers;
  const nb::object results = run(nb::cast(graph, nb::rv_policy::reference));
  for (const nb::handle result : results) numbers.push_back(to_expr(result)->number);
  return numbers;
};
}  // namespace

class MemoryInPython : public import::EagerMemory {
 public:
  explicit MemoryInPython(nb::handle answers) : answers_(answers) {}

  Ints order() const override { return nb::cast<Ints>(answers_.attr("order")()); }
  bool is_contiguous() const override { return nb::cast<bool>(answers_.attr("is_contiguous")()); }
  bool is_channels_last() const override { return nb::cast<bool>(answers_.attr("is_channels_last")()); }

 private:
  nb::handle answers_;
};

void bind_values(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType");
  for (int i = 0; i <= static_cast<int>(DType::f64); ++i)
    dtypes.value(name_of(static_cast<DType>(i)).data(), static_cast<DType>(i));

  nb::class_<Expr>(module, "Expr")
      .def_prop_ro("is_float", [](const Expr& e) { return e->type == ExprType::real; })
      .def_prop_ro("is_bool", [](const Expr& e) { return e->type == ExprType::boolean; })
      .def_prop_ro("is_symbol", &Expr::is_symbol)
      .def_prop_ro("symbols", [](const Expr& e) { return e->symbols; })
      .def(nb::self == nb::self)  // NOLINT(misc-redundant-expression): this names the operator.
      .def("__hash__", [](const Expr& e) { return e->hash >> 1; })
      .def("__repr__", [](const Expr& e) { return join_text(e); });
  module.def("apply", apply_named);

  nb::class_<Value>(module, "Handle")
      .def_prop_ro("dtype", &Value::dtype)
      .def_prop_ro("shape",
                   [](const Value& value) {
                     nb::list sizes;
                     for (const Expr& size : value.shape()) sizes.append(from_expr(size));
                     return sizes;
                   })
      .def(nb::self == nb::self)  // NOLINT(misc-redundant-expression)
      .def("__hash__", [](const Value& value) { return value->id; });
}

void raise_undecided(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const import::Undecided& question) {
    const nb::object type = nb::module_::import_("boxwright._errors").attr("UndecidedError");
    const nb::object number = question.number ? from_expr(*question.number) : nb::none();
    PyErr_SetObject(type.ptr(), type(from_expr(question.condition), number).ptr());
  }
}

/// What only a capture for every call uses.
void bind_scopes(nb::module_& module, nb::class_<Importer>& importer) {
  nb::register_exception_translator(raise_undecided);
  const nb::class_<Scopes::Scope> scope(module, "Scope");
  nb::class_<Scopes::Body>(module, "Body")
      .def_prop_ro("index", [](const Scopes::Body& body) { return body.index; })
      .def_prop_ro("before", [](const Scopes::Body& body) { return from_arguments(body.before); });

  importer.def("is_possible", [](Importer& self, nb::handle e) { return self.sizes().is_possible(to_expr(e)); })
      .def("is_in_scope",
           [](Importer& self, nb::handle e) { return self.sizes().knowledge.witness.value().covers(to_expr(e)); })
      .def("values_of",
           [](Importer& self, nb::handle e, int64_t most) {
             nb::list values;
             for (const Expr& value : self.sizes().values_of(to_expr(e), most)) values.append(from_expr(value));
             return values;
           })
      .def("require", [](Importer& self, nb::handle e,
                         const std::string& otherwise) { self.sizes().require(to_expr(e), otherwise); })
      .def("borrowed",
           [](Importer& self, Value tensor, const Values& sources) { return self.scopes().borrowed(tensor, sources); })
      .def("open_scope", [](Importer& self, nb::handle e) { self.scopes().open(to_expr(e)); })
      .def("close_scope", [](Importer& self) { return self.scopes().close(); })
      .def("join",
           [](Importer& self, const Scopes::Scope& then, const nb::list& leaves) {
             std::vector<std::pair<Argument, Argument>> pairs;
             for (const nb::handle pair : leaves) pairs.emplace_back(to_argument(pair[0]), to_argument(pair[1]));
             return from_arguments(self.scopes().join(then, pairs));
           })
      .def(
          "open_body",
          [](Importer& self, nb::handle count, const nb::list& initial, const std::optional<Scopes::Scope>& earlier) {
            return self.scopes().open_body(to_expr(count), to_argument(initial).list(), earlier);
          },
          nb::arg(), nb::arg(), nb::arg().none())
      .def("is_settled", [](Importer& self, const Scopes::Body& body) { return self.scopes().is_settled(body); })
      .def("close_body", [](Importer& self, const Scopes::Body& body, const nb::list& after, const Values& collected) {
        return from_arguments(self.scopes().close_body(body, to_argument(after).list(), collected));
      });
}

}  // namespace boxwright::python

void bind_capture(nb::module_& module) {
  bind_values(module);
  module.def("supported_ops", &Importer::supported_names);
  module.def("supports", &Importer::supports);
  nb::enum_<import::Aliasing>(module, "Aliasing")
      .value("fresh", import::Aliasing::fresh)
      .value("strided", import::Aliasing::strided)
      .value("view", import::Aliasing::view)
      .value("reshape", import::Aliasing::reshape)
      .value("window", import::Aliasing::window)
      .value("memory", import::Aliasing::memory)
      .value("convert", import::Aliasing::convert);
  module.def("aliasing_of", [](const std::string& name) { return import::all_rules().by_name.at(name).aliasing; });

  nb::class_<Importer> importer(module, "Importer");
  bind_scopes(module, importer);
  importer
      .def(
          "__init__",
          [](Importer* self, const std::optional<nb::callable>& probe, bool optimistic, DType default_float,
             bool differentiable) { new (self) Importer(to_probe(probe), optimistic, default_float, differentiable); },
          nb::arg().none(), nb::arg(), nb::arg(), nb::arg())
      .def("add_input", &Importer::add_input)
      .def("add_parameter", &Importer::add_parameter)
      .def("add_constant",
           [](Importer& self, DType dtype, const Ints& shape, const nb::bytes& data) {
             return self.add_constant(dtype, shape, {data.c_str(), data.size()});
           })
      .def("set_origin", &Importer::set_origin)
      .def("set_draws_on_gpu", &Importer::set_draws_on_gpu)
      .def("set_recording", &Importer::set_recording)
      .def("call",
           [](Importer& self, const std::string& name, const nb::dict& named, nb::handle memory) {
             import::Arguments arguments;
             for (const auto& [key, value] : named)
               arguments.push_back({nb::cast<std::string>(key), to_argument(value)});
             return self.call(name, arguments, MemoryInPython(memory));
           })
      .def("item", [](Importer& self, Value tensor) { return from_expr(self.item(tensor)); })
      .def("finish", &Importer::finish)
      .def("storage_of", [](const Importer& self, Value tensor) { return self.tensors().storage_of(tensor); })
      .def("was_written", [](const Importer& self, Value tensor) { return self.tensors().was_written(tensor); })
      .def("is_contiguous", [](const Importer& self, Value tensor) { return self.tensors().is_contiguous(tensor); })
      .def("has_hint", [](Importer& self, nb::handle e) { return self.sizes().hint(to_expr(e)).has_value(); })
      .def("evaluate", [](Importer& self, nb::handle e) { return from_expr(self.sizes().evaluate(to_expr(e))); })
      .def("known", [](Importer& self, nb::handle e) { return self.sizes().known(to_expr(e)); })
      .def("decide", [](Importer& self, nb::handle e) { return self.sizes().decide(to_expr(e)); })
      .def("presume", [](Importer& self, nb::handle e) { return self.sizes().presume(to_expr(e)); })
      .def("specialise", [](Importer& self, nb::handle e) { return from_expr(self.sizes().specialise(to_expr(e))); });
}

}  // namespace boxwright::python
