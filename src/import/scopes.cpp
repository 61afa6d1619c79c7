#include "import/scopes.h"

#include <algorithm>
#include <array>

#include "ir/error.h"
#include "ir/regions.h"

namespace boxwright::import {
namespace {

using Memory = Tensors::Memory;
using Storage = Tensors::Storage;

bool is_number(const Argument& argument) { return std::holds_alternative<Expr>(argument.value); }

bool has_changed(const Storage& before, const Storage& after) {
  return before.version != after.version || before.uncertain != after.uncertain;
}

}  // namespace

void Scopes::gather_nodes() {
  const auto& nodes = builder_.graph.nodes();
  for (; gathered_ < nodes.size(); ++gathered_) {
    (nodes[gathered_]->constant ? constants_ : nodes_).push_back(nodes[gathered_].get());
  }
}

Scopes::Scope Scopes::leave() {
  gather_nodes();
  return {condition_, std::exchange(nodes_, {}), tensors_.memory(), sizes_.knowledge, context_.positions};
}

void Scopes::enter(Scope scope) {
  condition_ = scope.condition;
  nodes_ = std::move(scope.nodes);
  tensors_.go_back_to(scope.memory);
  sizes_.knowledge = std::move(scope.knowledge);
  context_.positions = std::move(scope.positions);
}

void Scopes::open(const Expr& condition) {
  Scope outer = leave();
  outer_.push_back(std::move(outer));
  condition_ = condition;
  sizes_.assume(condition);
}

Scopes::Scope Scopes::close() {
  ensure(!outer_.empty(), "no scope is open");
  Scope inner = leave();
  enter(std::move(outer_.back()));
  outer_.pop_back();
  return inner;
}

Value Scopes::value_of(const Argument& argument) {
  if (argument.is_tensor()) return tensors_.read(argument.tensor());
  constexpr std::array kDTypes{DType::i64, DType::f64, DType::boolean};
  return builder_.scalar(argument.number(), kDTypes.at(static_cast<size_t>(argument.number()->type)));
}

Expr Scopes::number_in(Value scalar) { return Call("item", {}, builder_, context_).item(scalar); }

const Storage& Scopes::storage_in(const Memory& memory, const Argument& tensor) const {
  return memory.storages[tensors_.storage_of(tensor.tensor())];
}

/// In eager it is one of the sources, so a write to it or to them makes the other uncertain.
Value Scopes::tensor_for(Value contents, const std::vector<std::pair<const Memory*, Argument>>& sources) {
  const Value tensor = tensors_.create(contents, true);
  Storage& storage = tensors_.storage(tensors_.storage_of(tensor));
  for (const auto& [memory, source] : sources) {
    if (source.is_none()) continue;
    const Storage& original = storage_in(*memory, source);
    storage.contiguous &= tensors_.is_contiguous(source.tensor());
    storage.read_only |= original.read_only;
    storage.families.insert(storage.families.end(), original.families.begin(), original.families.end());
  }
  std::ranges::sort(storage.families);
  storage.families.erase(std::unique(storage.families.begin(), storage.families.end()), storage.families.end());
  return tensor;
}

Argument::List Scopes::join(const Scope& then, const std::vector<std::pair<Argument, Argument>>& pairs) {
  const Scope otherwise = close();

  // Storages beyond those that the first side found are a side's own.
  Ints written;
  for (int64_t index = 0; index < std::ssize(then.memory.storages); ++index) {
    Storage& storage = tensors_.storage(index);
    const Storage& first = then.memory.storages[index];
    const Storage& second = otherwise.memory.storages.at(index);
    if (storage.expired) continue;
    storage.uncertain |= first.uncertain || second.uncertain;
    if (first.version != storage.version || second.version != storage.version) written.push_back(index);
  }

  const Witness& outside = sizes_.knowledge.witness.value();
  std::vector<std::optional<size_t>> places;  // Among the node's results. A number from outside needs none.
  size_t count = 0;
  for (const auto& [first, second] : pairs) {
    const bool is_outer = is_number(first) && outside.covers(first.number()) && outside.covers(second.number());
    places.push_back(is_outer ? std::nullopt : std::optional(count++));
  }

  const auto trace_of = [&](const Scope& scope, bool is_first) {
    outer_.push_back(leave());
    enter(scope);
    Values results;
    for (size_t i = 0; i < pairs.size(); ++i) {
      const auto& [own, other] = is_first ? pairs[i] : std::pair(pairs[i].second, pairs[i].first);
      if (!places[i]) continue;
      const auto empty = [](Builder& b, Value like) {
        Shape shape = like.shape();
        shape.at(0) = 0;
        return b.full(shape, 0, like.dtype());
      };
      results.push_back(own.is_none() ? empty(builder_, other.tensor()) : value_of(own));
    }
    for (const int64_t index : written) results.push_back(tensors_.storage(index).contents);
    return Trace{close().nodes, results};
  };
  const Trace first = trace_of(then, true);
  const Trace second = trace_of(otherwise, false);
  const Values results = add_if(builder_, then.condition, first, second, [&] { return sizes_.data_symbol({}); });

  for (size_t i = 0; i < written.size(); ++i) {
    Storage& storage = tensors_.storage(written[i]);
    storage.contents = results[count + i];
    ++storage.version;
  }

  // A number that is a size on both sides stays that size.
  std::map<std::pair<Expr, Expr>, Expr> sizes;
  for (size_t i = 0; i < results.size(); ++i) {
    for (int64_t axis = 0; axis < results[i].rank(); ++axis) {
      sizes.try_emplace({first.results[i].shape()[axis], second.results[i].shape()[axis]}, results[i].shape()[axis]);
    }
  }
  Argument::List joined;
  for (size_t i = 0; i < pairs.size(); ++i) {
    const auto& [a, b] = pairs[i];
    if (!is_number(a)) {
      joined.push_back({tensor_for(results[places[i].value()], {{&then.memory, a}, {&otherwise.memory, b}})});
    } else if (const auto size = sizes.find({a.number(), b.number()}); size != sizes.end()) {
      joined.push_back({size->second});
    } else {
      const std::optional<size_t>& place = places[i];
      joined.push_back({place ? number_in(results[*place]) : select(then.condition, a.number(), b.number())});
    }
  }
  return joined;
}

Scopes::Body Scopes::open_body(const Expr& count, const Argument::List& initial, const std::optional<Scope>& earlier) {
  Body body{.count = count, .initial = initial};
  open(less(0, count));
  body.index = sizes_.data_symbol({});
  sizes_.assume(less(body.index, count));

  const Memory& outside = outer_.back().memory;
  for (const Argument& first : initial) {
    const Value placeholder = body.placeholders.emplace_back(add_placeholder(builder_, value_of(first).type()));
    if (is_number(first)) {
      body.before.push_back({number_in(placeholder)});
      continue;
    }
    // From the second iteration on it is another tensor, of which nothing is known yet.
    const Value tensor = tensors_.create(placeholder, false);
    tensors_.storage(tensors_.storage_of(tensor)).read_only = true;
    body.before.push_back({tensor});
  }
  if (!earlier) return body;

  for (int64_t index = 0; index < std::ssize(outside.storages) && index < std::ssize(earlier->memory.storages);
       ++index) {
    const Storage& afterwards = earlier->memory.storages[index];
    if (outside.storages[index].expired || !has_changed(outside.storages[index], afterwards)) continue;
    Storage& storage = tensors_.storage(index);
    storage.uncertain = afterwards.uncertain;
    storage.contents = body.placeholders.emplace_back(add_placeholder(builder_, storage.contents.type()));
    ++storage.version;
    body.storages.push_back(index);
  }
  return body;
}

bool Scopes::is_settled(const Body& body) const {
  const std::vector<Storage>& outside = outer_.back().memory.storages;
  for (int64_t index = 0; index < std::ssize(outside); ++index) {
    if (outside[index].expired || std::ranges::count(body.storages, index) > 0) continue;
    if (has_changed(outside[index], tensors_.memory().storages[index])) return false;
  }
  return true;
}

Argument::List Scopes::close_body(const Body& body, const Argument::List& after, const Values& collected) {
  const auto check_is_not_overwritten = [&](const Argument& kept) {
    for (const int64_t index : body.storages) {
      if (kept.is_tensor() && Tensors::are_related(storage_in(tensors_.memory(), kept), tensors_.storage(index))) {
        unsupported("the loop keeps a tensor that it also writes to in place; clone() it first");
      }
    }
  };
  Values last;
  for (size_t i = 0; i < after.size(); ++i) {
    check_is_not_overwritten(body.initial[i]);
    check_is_not_overwritten(after[i]);
    Value value = value_of(after[i]);
    const Shape& shape = body.placeholders[i].shape();
    for (int64_t axis = 0; axis < value.rank(); ++axis) {
      // A box that starts as four zeros may become a row of an input, whose width is a symbol.
      const Expr differs = negation(equal(value.shape()[axis], shape[axis]));
      if (sizes_.is_possible(differs) && sizes_.is_possible(sizes_.for_these_inputs(differs))) {
        unsupported("a tensor changes its shape from one iteration to the next; gather the pieces in a list");
      }
      sizes_.require(equal(value.shape()[axis], shape[axis]), "a tensor changes its shape in a loop");
    }
    last.push_back(builder_.reshape(value, shape));
  }
  for (const int64_t index : body.storages) last.push_back(tensors_.storage(index).contents);
  Values pieces;
  for (const Value tensor : collected) {
    check_is_not_overwritten({tensor});
    pieces.push_back(tensors_.read(tensor));
  }
  const Scope scope = close();

  std::vector<Carried> carried;
  for (size_t i = 0; i < last.size(); ++i) {
    const Value initial =
        i < after.size() ? value_of(body.initial[i]) : tensors_.storage(body.storages[i - after.size()]).contents;
    carried.push_back({initial, body.placeholders[i], last[i]});
  }
  const NewSize new_size = [&] { return sizes_.data_symbol({}); };
  const Values results = add_map(builder_, body.count, body.index, {scope.nodes, pieces}, carried, new_size);

  const Memory outside = tensors_.memory();
  Argument::List given;
  for (size_t i = 0; i < after.size(); ++i) {
    given.push_back(is_number(after[i])
                        ? Argument{number_in(results[i])}
                        : Argument{tensor_for(results[i], {{&outside, body.initial[i]}, {&scope.memory, after[i]}})});
  }
  // One may be handed on to another, so in the end each may be any of the others' sources.
  Ints families;
  const auto storage_of = [&](const Argument& tensor) -> Storage& {
    return tensors_.storage(tensors_.storage_of(tensor.tensor()));
  };
  for (const Argument& tensor : given) {
    if (tensor.is_tensor()) std::ranges::copy(storage_of(tensor).families, std::back_inserter(families));
  }
  for (size_t i = 0; i < after.size(); ++i) {
    const auto is_handed_on = [&](const Argument& before) {
      return before.is_tensor() &&
             Tensors::are_related(storage_in(scope.memory, before), storage_in(scope.memory, after[i]));
    };
    if (given[i].is_tensor() && std::ranges::any_of(body.before, is_handed_on))
      storage_of(given[i]).families = families;
  }
  for (size_t i = 0; i < body.storages.size(); ++i) {
    Storage& storage = tensors_.storage(body.storages[i]);
    storage.contents = results[after.size() + i];
    storage.uncertain = scope.memory.storages[body.storages[i]].uncertain;
    ++storage.version;
  }
  for (size_t i = 0; i < collected.size(); ++i) {
    given.push_back({tensor_for(results[last.size() + i], {{&scope.memory, {collected[i]}}})});
  }
  return given;
}

Value Scopes::borrowed(Value tensor, const Values& sources) {
  std::vector<std::pair<const Memory*, Argument>> originals;
  for (const Value source : sources) originals.emplace_back(&tensors_.memory(), Argument{source});
  const Value result = tensor_for(tensors_.read(tensor), originals);
  tensors_.storage(tensors_.storage_of(result)).read_only = true;
  return result;
}

Graph Scopes::graph_of(const Values& outputs) {
  ensure(outer_.empty(), "a scope is still open");
  gather_nodes();
  if (nodes_.size() + constants_.size() == gathered_) return extract(builder_.graph, outputs, true);
  std::vector<const Node*> nodes;
  std::ranges::merge(nodes_, constants_, std::back_inserter(nodes), {}, &Node::id, &Node::id);
  const Graph outside = copy_nodes(nodes, outputs);
  return extract(outside, outside.outputs, true);
}

}  // namespace boxwright::import
