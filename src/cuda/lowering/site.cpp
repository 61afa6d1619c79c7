#include "cuda/lowering/site.h"

#include <algorithm>

#include "cuda/kernels/contract.h"
#include "ir/op_table.h"

namespace boxwright::cuda {
namespace {

void collect(const Arguments& arguments, std::vector<int>& buffers, Shape& exprs) {
  for (const Argument& argument : arguments) {
    if (const auto* e = std::get_if<Expr>(&argument.value)) exprs.push_back(*e);
    if (const auto* fields = std::get_if<Arguments>(&argument.value)) collect(*fields, buffers, exprs);
    if (const auto* pointer = std::get_if<Pointer>(&argument.value)) {
      buffers.push_back(pointer->buffer);
      exprs.push_back(pointer->byte_offset);
    }
  }
}

}  // namespace

void Plan::hold_for(const Node& check) {
  for (const int64_t symbol : check.symbols) {
    if (readers.contains(symbol)) barriers.insert(readers.at(symbol));
  }
}

Site::Site(Plan& plan, const loops::Task& task)
    : task(task),
      node(*task.node),

      plan_(plan),
      last_(plan.barriers.begin(), plan.barriers.end()) {
  for (const loops::Location& input : task.inputs) last_ = joined(last_, plan.writers[input.storage]);
  if (task.overwrites) last_ = joined(last_, plan.writers[task.outputs[0]]);
}

Pointer Site::input(size_t position) {
  const auto& [storage, offset] = task.inputs[position];
  return {plan_.lowering.buffer_of(storage),
          offset * byte_size(plan_.lowering.schedule.storages[storage].value.dtype())};
}

Pointer Site::output(int position) { return {plan_.lowering.buffer_of(task.outputs[position])}; }

BufferView Site::input_view(size_t position) {
  return plan_.lowering.view_of(task.inputs[position], node.operands[position].type());
}

BufferView Site::output_view() { return plan_.lowering.view_of({task.outputs[0]}, node.types[0]); }

BufferView Site::adopted_output() {
  BufferView result = output_view();
  plan_.lowering.program.buffers[result.buffer].is_adopted = true;
  return result;
}

Pointer Site::scratch(const Expr& words) { return {plan_.lowering.add_temporary(DType::i64, words)}; }

MailboxWord Site::new_slot() { return {generated::kFirstSlot + plan_.slots++}; }

Argument Site::images(Pointer data, const Shape& shape) {
  Arguments fields{std::move(data)};
  fields.insert(fields.end(), shape.begin(), shape.end());
  fields.resize(5, 1);
  return fields;
}

void Site::add(Work work, const Shape& exprs, const std::vector<int>& after) {
  const Program& program = plan_.lowering.program;
  std::set<int> earlier(after.begin(), after.end());
  const auto wait_for = [&](const Expr& e) {
    for (const int64_t symbol : e->symbols) {
      if (plan_.readers.contains(symbol)) earlier.insert(plan_.readers.at(symbol));
    }
  };
  std::ranges::for_each(exprs, wait_for);
  for (const int buffer : work.buffers) {
    for (const Slot size : program.buffers[buffer].shape) wait_for(program.exprs.expr(size));
  }
  work.origin = node.origin;
  work.after.assign(earlier.begin(), earlier.end());
  if (work.name.empty()) work.name = task.loop ? "loop" : name_of(node.op);
  last_.push_back(static_cast<int>(plan_.works.size()));
  plan_.works.push_back(std::move(work));
}

void Site::launch(Part part) { launch_together({std::move(part)}); }

void Site::launch_together(std::vector<Part> parts) {
  const std::vector<int> after = std::exchange(last_, {});
  for (Part& part : parts) {
    std::vector<int> buffers;
    Shape exprs{part.blocks};
    collect(part.arguments, buffers, exprs);
    std::erase_if(part.refusals, [](const Refusal& refusal) { return refusal.condition.is_false(); });
    for (const Refusal& refusal : part.refusals) exprs.push_back(refusal.condition);
    add({.what = std::move(part), .buffers = buffers}, exprs, after);
  }
}

void Site::read(MailboxWord slot) {
  const Expr symbol = node.defined_symbols().at(0);
  add({.what = Read{symbol, slot.number - generated::kFirstSlot}}, {}, std::exchange(last_, {}));
  plan_.readers[symbol->number.i] = last_.back();
}

void Site::on_host(std::string name, HostWork run) {
  Arguments used{output()};
  for (size_t i = 0; i < task.inputs.size(); ++i) {
    used.emplace_back(input(i));
    used.insert(used.end(), shape(i).begin(), shape(i).end());
  }
  std::vector<int> buffers;
  Shape exprs = node.attributes.all_exprs();
  collect(used, buffers, exprs);
  add({.what = std::move(run), .name = std::move(name), .buffers = buffers}, exprs, std::exchange(last_, {}));
}

void Site::follow(const std::string& name) {
  const auto found = std::ranges::find(plan_.works.rbegin(), plan_.works.rend(), name, &Work::name);
  if (found != plan_.works.rend()) last_.push_back(static_cast<int>(plan_.works.rend() - found) - 1);
}

void Site::finish() {
  for (const int storage : task.outputs) {
    std::vector<int>& writers = plan_.writers[storage];
    writers = task.overwrites ? last_ : joined(writers, last_);
  }
}

Expr blocks_for(const Expr& elements) {
  return ceil_div(elements, generated::kThreads * generated::kElementsPerThread);
}

}  // namespace boxwright::cuda
