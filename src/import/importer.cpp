#include "import/importer.h"

#include <algorithm>
#include <array>

#include "import/rules.h"
#include "ir/error.h"
#include "ir/ops.h"

namespace boxwright::import {
namespace {

constexpr auto kGroups = std::to_array<std::pair<std::string_view, void (*)(Rules&)>>({
    {"Activations", add_activation_rules},
    {"Arithmetic and logic", add_pointwise_rules},
    {"Assertions", add_assertion_rules},
    {"Contractions and distances", add_contraction_rules},
    {"Convolution", add_convolution_rules},
    {"Detection and sampling", add_detection_rules},
    {"Elementary functions", add_function_rules},
    {"Gathering and scattering", add_scattering_rules},
    {"Indexing", add_indexing_rules},
    {"Joining and rearranging", add_joining_rules},
    {"Losses", add_loss_rules},
    {"Matrix products and attention", add_matmul_rules},
    {"New tensors and casts", add_creation_rules},
    {"Norms", add_norm_rules},
    {"Padding", add_padding_rules},
    {"Patches and diagonals", add_patch_rules},
    {"Pooling", add_pooling_rules},
    {"Random numbers", add_random_rules},
    {"Reductions", add_reduction_rules},
    {"Resizing", add_resizing_rules},
    {"Sorting and searching", add_sorting_rules},
    {"Views", add_view_rules},
});

/// The op that an in-place op is the mutating form of: "add_" gives "add", and "__iand__" gives "__and__".
std::optional<std::string> functional_form(const std::string& name) {
  if (name.starts_with("__")) return name.starts_with("__i") ? std::optional("__" + name.substr(3)) : std::nullopt;
  return name.ends_with('_') ? std::optional(name.substr(0, name.size() - 1)) : std::nullopt;
}

std::string memory_format(const Call& call) {
  return call.has("memory_format") ? call["memory_format"].text() : "preserve_format";
}

bool has_shape(Value tensor, Value model, Sizes& sizes) {
  return std::ranges::equal(tensor.shape(), model.shape(),
                            [&](const Expr& a, const Expr& b) { return sizes.decide(equal(a, b)); });
}

std::optional<Value> only_tensor(const Arguments& arguments) {
  Values tensors;
  for (const NamedArgument& named : arguments) {
    for (const Argument& item : named.argument.list()) {
      if (item.is_tensor()) tensors.push_back(item.tensor());
    }
  }
  return tensors.size() == 1 ? std::optional(tensors[0]) : std::nullopt;
}

}  // namespace

const Rules& all_rules() {
  static const Rules rules = [] {
    Rules all;
    for (const auto& [group, add] : kGroups) {
      add(all);
      for (auto& entry : all.by_name) {
        if (entry.second.group.empty()) entry.second.group = group;
      }
    }
    return all;
  }();
  return rules;
}

Importer::Importer(Sizes::Probe probe, bool optimistic, DType default_float, bool differentiable)
    : sizes_(builder_, std::move(probe), optimistic), context_{sizes_, default_float, differentiable} {}

Value Importer::add_input(int64_t index, DType dtype, const Ints& shape, bool contiguous) {
  Shape symbols;
  for (const int64_t size : shape) symbols.push_back(sizes_.input_symbol(size));
  return tensors_.create(builder_.add(Op::input, {}, ops::Input{{index, dtype, symbols}}), contiguous);
}

Value Importer::add_parameter(int64_t index, DType dtype, const Ints& shape, bool contiguous) {
  const ops::Parameter attributes{{index, dtype, {shape.begin(), shape.end()}}};
  return tensors_.create(builder_.add(Op::parameter, {}, attributes), contiguous);
}

Value Importer::add_constant(DType dtype, const Ints& shape, std::string data) {
  const ops::Constant attributes{dtype, {shape.begin(), shape.end()}, std::move(data)};
  return tensors_.create(builder_.add(Op::constant, {}, attributes), true);
}

bool Importer::supports(const std::string& name) {
  const auto functional = functional_form(name);
  const auto rule = all_rules().by_name.find(functional.value_or(name));
  if (rule == all_rules().by_name.end()) return false;
  // An in-place view, such as t_(), changes a tensor's shape rather than its elements.
  const Aliasing aliasing = rule->second.aliasing;
  return !functional || (aliasing != Aliasing::view && aliasing != Aliasing::window && aliasing != Aliasing::memory);
}

std::map<std::string, std::string> Importer::supported_names() {
  std::map<std::string, std::string> groups;
  for (const auto& [name, rule] : all_rules().by_name) groups[name] = rule.group;
  return groups;
}

bool Importer::cuts_gradient(Value tensor) const {
  return context_.differentiable && !recording_ && is_float(tensor.dtype());
}

void Importer::write(Value tensor, Value contents) {
  tensors_.write(cuts_gradient(tensor) ? tensors_.views.add(Op::detach, {tensor}) : tensor, contents);
}

Argument Importer::read(const Argument& argument) {
  if (argument.is_tensor()) {
    const Value contents = tensors_.read(argument.tensor());
    return {cuts_gradient(contents) ? builder_.add(Op::detach, {contents}) : contents};
  }
  if (!argument.is_list()) return argument;
  Argument::List items = argument.list();
  for (Argument& item : items) item = read(item);
  return {items};
}

bool Importer::all_contiguous(const Argument& argument) const {
  if (argument.is_tensor()) return argument.tensor().rank() <= 1 || tensors_.is_contiguous(argument.tensor());
  return !argument.is_list() || std::ranges::all_of(argument.list(), [&](const auto& a) { return all_contiguous(a); });
}

Values Importer::call(const std::string& name, const Arguments& arguments, const EagerMemory& memory) {
  if (!supports(name)) unsupported(name, ": this op is not supported");
  if (const auto functional = functional_form(name)) {
    return {call_into(*functional, arguments, memory, arguments.at(0).argument.tensor())};
  }
  const auto out = std::ranges::find(arguments, "out", &NamedArgument::name);
  if (out == arguments.end()) return call_functional(name, arguments, memory);
  return {call_into(name, arguments, memory, out->argument.tensor())};
}

Value Importer::call_into(const std::string& name, const Arguments& arguments, const EagerMemory& memory,
                          Value target) {
  Value result = tensors_.read(call_functional(name, arguments, memory).at(0));
  const bool loses_category = (is_float(result.dtype()) && !is_float(target.dtype())) ||
                              (result.dtype() != DType::boolean && target.dtype() == DType::boolean);
  if (loses_category) bad_input(name, ": cannot write a ", result.dtype(), " result to a ", target.dtype(), " tensor");

  // Some ops compute in the dtype of `out`, some cast to it, and some refuse it.
  if (result.dtype() != target.dtype() && std::ranges::count(arguments, "out", &NamedArgument::name) > 0) {
    unsupported(name, ": the result is ", result.dtype(), ", but out is ", target.dtype());
  }

  bool fits = result.rank() == target.rank();
  for (int64_t axis = 0; fits && axis < target.rank(); ++axis) {
    fits = sizes_.presume(equal(result.shape()[axis], target.shape()[axis]));
    if (fits) result = builder_.slice(result, axis, 0, target.shape()[axis]);
  }
  if (!fits) {
    unsupported(name, ": the result has shape ", sizes_.hinted(result.shape()),
                ", but is written to a tensor of shape ", sizes_.hinted(target.shape()));
  }
  write(target, builder_.cast(result, target.dtype()));
  return target;
}

Values Importer::call_functional(const std::string& name, const Arguments& arguments, const EagerMemory& memory) {
  const Rule& rule = all_rules().by_name.at(name);
  Call on_views(name, arguments, tensors_.views, context_);
  const std::string format = memory_format(on_views);
  const bool reformats = format.starts_with("channels_last");
  if (name == "flatten" && rule.build(on_views)[0].rank() == on_views.self().rank()) return {on_views.self()};
  if (rule.aliasing == Aliasing::view ||
      (rule.aliasing == Aliasing::reshape && !reformats && tensors_.is_contiguous(on_views.self()))) {
    Values views = rule.build(on_views);
    for (size_t i = 0; i < views.size(); ++i) {
      if (!cuts_gradient(views[i]) || name == "contiguous") continue;
      // Where eager returns the very tensor, that keeps its history.
      const bool is_itself = name == "broadcast_tensors" && has_shape(on_views.at(0).tensors()[i], views[i], sizes_);
      views[i] = is_itself ? on_views.at(0).tensors()[i] : tensors_.views.add(Op::detach, {views[i]});
    }
    return views;
  }
  if (rule.aliasing == Aliasing::memory) {
    const Value x = on_views.self();
    if (!tensors_.is_contiguous(x) || (on_views.has("storage_offset") && !tensors_.starts_its_memory(x))) {
      unsupported(name, ": the tensor's strides or offset are not known; call it on a contiguous clone()");
    }
  }

  Arguments contents = arguments;
  const bool is_window = rule.aliasing == Aliasing::window || rule.aliasing == Aliasing::memory;
  bool contiguous = rule.aliasing != Aliasing::strided && !is_window && !reformats;
  for (NamedArgument& item : contents) {
    contiguous = contiguous && all_contiguous(item.argument);
    item.argument = read(item.argument);
  }
  Call call(name, std::move(contents), builder_, context_);
  call.memory = &memory;
  Values results = rule.build(call);
  for (const auto& [argument, updated] : call.updates) {
    const Value tensor = on_views[argument].tensor();
    tensors_.write(tensor, call.detached(builder_.reshape(updated, tensor.shape())));
  }
  for (Value& result : results) {
    const bool unchanged = rule.aliasing == Aliasing::convert && result == call.self() && !call.flag("copy");
    if (unchanged && format == "preserve_format") {
      result = on_views.self();
    } else if (unchanged || rule.aliasing == Aliasing::reshape) {
      result = tensors_.create_maybe_alias(result, on_views.self(), format == "contiguous_format");
    } else if (const auto viewed = is_window ? only_tensor(arguments) : std::nullopt) {
      result = tensors_.create_maybe_alias(result, *viewed, false);
    } else {
      const bool dense_line = result.rank() <= 1 && !name.ends_with("empty_strided");
      result = tensors_.create_result(result, contiguous || format == "contiguous_format" || dense_line);
    }
  }
  return results;
}

Expr Importer::item(Value tensor) { return Call("item", {}, builder_, context_).item(tensors_.read(tensor)); }

Graph Importer::finish(const Values& outputs) {
  Values values;
  for (const Value output : outputs) values.push_back(tensors_.read(output));
  return scopes_.graph_of(values);
}

}  // namespace boxwright::import
