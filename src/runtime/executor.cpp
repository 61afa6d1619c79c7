#include "runtime/executor.h"

#include <algorithm>
#include <cstring>

#include "ir/checked.h"
#include "ir/error.h"
#include "runtime/poison.h"

namespace boxwright {
namespace {

// Under AddressSanitizer the arena is poisoned but for the buffers that are alive, and this much follows each.
constexpr int64_t kGapBytes = kPoisons ? kCacheLine : 0;

int64_t bytes_of(DType dtype, Ints shape) {
  return checked_mul(Tensor{.shape = std::move(shape)}.element_count(), byte_size(dtype));
}

[[noreturn]] void raise(ErrorKind kind, const std::string& message, const std::string& origin) {
  Error error(kind, message);
  error.origin = origin;
  throw Error(error);
}

}  // namespace

Frame::Frame(const Program& program, const MemoryPlan& plan, const ConstantData& constants, Workspace& workspace,
             Instruments instruments)
    : program_(program),
      plan_(plan),
      constants_(constants),
      workspace_(workspace),
      instruments_(std::move(instruments)),
      values_(program.exprs),
      placement_(plan),
      addresses_(program.buffers.size()) {
  ensure(constants.size() == program.recipes.size(), "the program's constants are not prepared");
}

std::vector<Tensor> Frame::run(const std::vector<Tensor>& inputs) {
  bind_inputs(inputs);
  run_steps();
  if (arena_) arena_->close();
  return std::move(outputs_);
}

std::vector<Tensor> Frame::run_forward(const std::vector<Tensor>& inputs, Tape& tape) {
  bind_inputs(inputs);
  run_steps();
  for (const Kept& kept : program_.kept) {
    Tensor& tensor = tape.kept.emplace_back();
    tensor.data = data(kept.buffer) + integer(kept.byte_offset);
    tensor.dtype = kept.dtype;
    tensor.shape = shape_of(kept.shape);
    tensor.strides = dense_strides(tensor.shape);
    tensor.on_device = instruments_.device != nullptr;
    if (overflow_.contains(kept.buffer)) tensor.owner = overflow_.at(kept.buffer);
  }
  tape.symbols = std::move(symbols_);
  if (arena_) std::swap(tape.arena, *arena_);
  return std::move(outputs_);
}

std::vector<Tensor> Frame::run_backward(const std::vector<Tensor>& inputs, Tape& tape, bool retain) {
  arena_ = &tape.arena;
  for (const Slot symbol : program_.given) {
    // One that is only the bound of another is never evaluated, and forward's back end may have done away with it.
    const auto found = tape.symbols.find(program_.exprs.expr(symbol)->number.i);
    if (found != tape.symbols.end()) bind(symbol, found->second);
  }
  const int64_t kept = std::ssize(tape.kept);
  tape.is_used_up = !retain && kept > 0;
  bind_inputs(joined(retain ? tape.kept : std::exchange(tape.kept, {}), inputs));
  for (int index = 0; index < std::ssize(program_.buffers); ++index) {
    const Buffer& buffer = program_.buffers[index];
    if (buffer.kind != Buffer::Kind::input || buffer.index >= kept) continue;
    Tensor& input = inputs_[buffer.index];
    if (input.owner) {
      overflow_[index] = std::exchange(input.owner, nullptr);
    } else {
      placement_.hold(data(index) - arena_->block().data(), input.element_count() * byte_size(input.dtype),
                      retain ? static_cast<int>(program_.steps.size()) : plan_.lifetimes[index].last);
    }
  }
  run_steps();
  return std::move(outputs_);
}

void Frame::run_steps() {
  begin_stage();
  for (Tensor& input : inputs_) {
    ensure(instruments_.device || !input.on_device, "a program for the host was given a tensor on a device");
    input = instruments_.device ? device().resident(input) : densified(input);
  }
  for (int index = 0; index < std::ssize(program_.steps); ++index) {
    run_step(program_.steps[index]);
    if constexpr (kPoisons) {
      for (const int buffer : program_.steps[index].buffers) {
        const bool ends =
            program_.buffers[buffer].kind == Buffer::Kind::temporary && plan_.lifetimes[buffer].last == index;
        if (ends && addresses_[buffer] && !instruments_.device) poison(addresses_[buffer], placement_.bytes(buffer));
      }
    }
    std::erase_if(overflow_, [&](const auto& entry) { return plan_.lifetimes[entry.first].last <= index; });
  }
  if (arena_) arena_->note_need(placement_.extent());
  // On a device, an output is made when it is first written, and an empty one never is.
  for (int index = 0; index < std::ssize(program_.buffers); ++index) {
    if (program_.buffers[index].kind == Buffer::Kind::output) data(index);
  }
}

void Frame::run_step(const Step& step) {
  const auto elapsed = [&] { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); };
  try {
    workers().poll();
    if (instruments_.profile)
      instruments_.profile->push_back({.name = step.name, .origin = step.origin, .start = elapsed()});
    step.run(*this);
    if (StepRecord* done = record()) done->seconds = elapsed() - done->start;
  } catch (Error& error) {
    if (error.origin.empty()) error.origin = step.origin;
    throw;
  }
}

void Frame::bind(Slot symbol, Number value) {
  values_.bind(symbol, value);
  symbols_[program_.exprs.expr(symbol)->number.i] = value;
}

void Frame::bind_inputs(std::vector<Tensor> inputs) {
  const int64_t expected = std::ranges::count(program_.buffers, Buffer::Kind::input, &Buffer::kind);
  if (std::ssize(inputs) != expected) bad_input("expected ", expected, " inputs, got ", inputs.size());
  inputs_ = std::move(inputs);
  for (const Buffer& buffer : program_.buffers) {
    if (buffer.kind != Buffer::Kind::input) continue;
    const Tensor& input = inputs_.at(buffer.index);
    if (input.dtype != buffer.dtype || input.shape.size() != buffer.shape.size()) {
      bad_input("input ", buffer.index, ": expected ", buffer.dtype, " with ", buffer.shape.size(), " dimensions, got ",
                input.dtype, input.shape);
    }
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      const Slot size = buffer.shape[axis];
      if (program_.exprs.expr(size).is_symbol() && !values_.is_known(size)) bind(size, {.i = input.shape[axis]});
    }
    if (shape_of(buffer.shape) != input.shape) {
      bad_input("input ", buffer.index, ": expected shape ", shape_of(buffer.shape), ", got ", input.shape);
    }
  }
}

Ints Frame::shape_of(const std::vector<Slot>& sizes) {
  Ints shape;
  // A size can only be negative in a call that a check of a later stage will stop.
  for (const Slot size : sizes) shape.push_back(std::max<int64_t>(integer(size), 0));
  return shape;
}

void Frame::check(int index) {
  const Check& check = program_.checks[index];
  if (integer(check.condition)) return;
  if (check.is_guard) {
    raise(
        ErrorKind::guard_miss,
        "the model's code depends on a size or a value here, which differs from that of the example it was traced with",
        check.origin);
  }
  Shape values;
  for (const Slot slot : check.values) values.push_back(Expr::constant(program_.exprs.expr(slot)->type, number(slot)));
  raise(plan_.overtakes_guard[index] ? ErrorKind::guard_miss : ErrorKind::input, fill_message(check.message, values),
        check.origin);
}

void Frame::begin_stage() {
  const Stage& stage = plan_.stages[stage_];
  for (const int index : stage.checks) check(index);
  if (!instruments_.device) place(stage);
}

void Frame::place(const Stage& stage) {
  std::vector<std::pair<int, int64_t>> requests;
  for (const int index : stage.temporaries) {
    const Buffer& buffer = program_.buffers[index];
    requests.emplace_back(index, checked_add(bytes_of(buffer.dtype, shape_of(buffer.shape)), kGapBytes));
  }
  placement_.place(std::move(requests));
  if (!arena_) {
    arena_ = &workspace_.arena;
    arena_->open(placement_.extent());
    poison(arena_->block().data(), arena_->block().size());
  }

  for (const int index : stage.outputs) {
    const Buffer& buffer = program_.buffers[index];
    if (buffer.index >= std::ssize(outputs_)) outputs_.resize(buffer.index + 1);
    const Block::Use use = buffer.zeroed ? Block::Use::sparse : Block::Use::result;
    outputs_[buffer.index] = instruments_.allocate_output(buffer.dtype, shape_of(buffer.shape), use);
    addresses_[index] = static_cast<std::byte*>(outputs_[buffer.index].data);
  }
}

void Frame::define(Slot symbol, Number value) {
  bind(symbol, value);
  ++stage_;
  begin_stage();
}

void Frame::draw(const std::string& distribution, const Shape& arguments, const Tensor& result) const {
  ensure(instruments_.draw != nullptr, "the program draws random numbers, but the call has no generator");
  instruments_.draw(distribution, arguments, result);
}

Device& Frame::device() const {
  ensure(instruments_.device != nullptr, "the program runs on a device, but the call has none");
  return *instruments_.device;
}

void Frame::adopt(int index, const Tensor& tensor) {
  const Buffer& buffer = program_.buffers[index];
  const Ints shape = shape_of(buffer.shape);
  ensure(tensor.on_device && tensor.is_dense() && tensor.dtype == buffer.dtype &&
             bytes_of(tensor.dtype, tensor.shape) == bytes_of(buffer.dtype, shape),
         "expected a dense ", buffer.dtype, shape, " on the device, got ", tensor.dtype, tensor.shape);
  addresses_[index] = static_cast<std::byte*>(tensor.data);
  if (buffer.kind == Buffer::Kind::temporary) {
    overflow_[index] = tensor.owner;
    return;
  }
  if (buffer.index >= std::ssize(outputs_)) outputs_.resize(buffer.index + 1);
  outputs_[buffer.index] = {tensor.data, tensor.dtype, shape, dense_strides(shape), tensor.owner, true};
}

std::byte* Frame::data(int index) {
  std::byte*& address = addresses_[index];
  if (address) return address;
  const Buffer& buffer = program_.buffers[index];
  if (buffer.kind == Buffer::Kind::input) return address = static_cast<std::byte*>(inputs_[buffer.index].data);
  if (buffer.kind == Buffer::Kind::constant) {
    return address = static_cast<std::byte*>(const_cast<void*>(constants_[buffer.index].get()));
  }
  if (instruments_.device) {
    adopt(index, device().allocate(buffer.dtype, shape_of(buffer.shape)));
    return address;
  }

  ensure(placement_.offset(index) >= 0, "a buffer is used before its size is known");
  if (placement_.offset(index) + placement_.bytes(index) > arena_->block().size()) {
    const auto block = std::make_shared<Block>(placement_.bytes(index));
    overflow_[index] = block;
    address = block->data();
  } else {
    address = arena_->block().data() + placement_.offset(index);
    unpoison(address, placement_.bytes(index));
    if (buffer.zeroed) std::memset(address, 0, placement_.bytes(index));
  }
  if constexpr (kPoisons) {
    const int64_t used = bytes_of(buffer.dtype, shape_of(buffer.shape));
    poison(address + used, placement_.bytes(index) - used);
  }
  return address;
}

}  // namespace boxwright
