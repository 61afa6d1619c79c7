// A back end that is another one, but shows Python what each of its passes and kernels gives. tests/python/faults.py
// plants its faults there. Programs are lowered by the inner back end, so they are the ones that a user gets.
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <cstring>
#include <deque>
#include <map>
#include <set>

#include "backends.h"
#include "cpu/lowering/pitches.h"
#include "ir/error.h"
#include "ir/op_table.h"
#include "ir/ops.h"
#include "ir/text.h"
#include "loops/schedule.h"
#include "runtime/executor.h"

namespace boxwright::testing {
namespace {

namespace nb = nanobind;

/// What the test raises becomes an internal error, as a broken invariant would.
template <class Call>
void in_python(const Call& call) {
  const nb::gil_scoped_acquire gil;
  try {
    call();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    fail(ErrorKind::internal, nb::str(error.value()).c_str());
  }
}

std::string_view step_name(const Node& node) { return name_of(node.op == Op::conv_planes ? Op::conv : node.op); }

/// The first result of a kernel, and where a call has it.
struct KernelResult {
  KernelResult(const loops::Task& task, int buffer, ExprTable& exprs)
      : dtype(task.node->types[0].dtype),
        shape(exprs.add_all(task.node->types[0].shape)),
        buffer(buffer),
        offset(exprs.add(task.piece ? task.piece->offset : 0)),
        pitch(task.piece ? task.piece->pitch : 0) {
    const Node& node = *task.node;
    std::vector<Type> operands;
    for (const Value operand : node.operands) operands.push_back(operand.type());
    signature = join_text(step_name(node), " ", operands, " -> ", node.types, " @ ", node.origin);
  }

  /// The observer sees a dense copy, and what it leaves there goes back.
  void show(nb::handle observer, ExecutionFrame& frame) const {
    nb::list sizes;
    int64_t bytes = byte_size(dtype);
    for (const Slot size : shape) {
      sizes.append(frame.integer(size));
      bytes *= frame.integer(size);
    }
    const int64_t row = pitch != 0 ? frame.integer(shape.back()) * byte_size(dtype) : bytes;
    const auto row_at = [&](int64_t at) {
      return frame.data(buffer) + (frame.integer(offset) + at / row * pitch) * byte_size(dtype);
    };
    std::vector<uint8_t> dense(bytes);
    for (int64_t at = 0; at < bytes; at += row) std::memcpy(&dense[at], row_at(at), row);
    const nb::ndarray<nb::numpy, uint8_t> memory(dense.data(), {dense.size()});
    observer.attr("after_kernel")(signature, nb::cast(memory, nb::rv_policy::reference), name_of(dtype), sizes);
    for (int64_t at = 0; at < bytes; at += row) std::memcpy(row_at(at), &dense[at], row);
  }

  std::string signature;
  DType dtype;
  std::vector<Slot> shape;
  int buffer;
  Slot offset;
  int64_t pitch;
};

/// For each step of `program`, the kernels that it runs. Steps keep the schedule's order, and the first to write a
/// storage is the first to use its buffer. Only layers share a step.
std::vector<std::vector<KernelResult>> kernels_by_step(Program& program, const loops::Schedule& schedule) {
  std::deque<const loops::Task*> tasks;
  for (const loops::Task& task : schedule.tasks) {
    if (!task.outputs.empty()) tasks.push_back(&task);
  }
  const auto holds = [&](const Buffer& buffer, const Type& type) {
    const bool is_temporary =
        buffer.kind == Buffer::Kind::temporary && buffer.shape == program.exprs.add_all(type.shape);
    return buffer.dtype == type.dtype && (is_temporary || buffer.kind == Buffer::Kind::output);
  };

  std::vector<std::vector<KernelResult>> results;
  std::set<int> used;
  std::map<int, int> buffers;  // By storage.
  for (const auto& step : program.steps) {
    std::vector<KernelResult>& own = results.emplace_back();
    if (step.name == "loop") {
      used.insert(step.buffers.begin(), step.buffers.end());
      buffers[tasks.front()->outputs[0]] = step.buffers[0];
      tasks.pop_front();
      continue;
    }
    for (auto at = step.buffers.begin(); at != step.buffers.end(); ++at) {
      const bool is_new = used.insert(*at).second;
      if (tasks.empty() || tasks.front()->loop) continue;
      const loops::Task& task = *tasks.front();
      const bool has_room = own.empty() || task.node->attributes.find<ops::ConvGeometry>() != nullptr;
      const auto known = buffers.find(task.outputs[0]);
      // A layer may read the concat that it writes a piece of, and lists its result last.
      const bool is_result =
          known != buffers.end()
              ? *at == known->second && std::find(at + 1, step.buffers.end(), *at) == step.buffers.end()
              : is_new && holds(program.buffers[*at], schedule.storages[task.outputs[0]].value.type());
      if (!has_room || step.name != step_name(*task.node) || !is_result) continue;
      buffers[task.outputs[0]] = *at;
      own.emplace_back(task, *at, program.exprs);
      tasks.pop_front();
    }
  }
  ensure(tasks.empty(), "the wrapped back end cannot find the result of a kernel");
  return results;
}

class WrappedBackend : public Backend {
 public:
  WrappedBackend(SharedBackend inner, nb::handle observer, bool shows_kernels)
      : inner_(std::move(inner)), observer_(observer), shows_kernels_(shows_kernels) {}

  passes::Pipeline pipeline(passes::Purpose purpose) const override {
    passes::Pipeline pipeline = inner_->pipeline(purpose);
    for (passes::Pass& pass : pipeline) {
      pass.rewrite = [inner = pass, observer = observer_](const Graph& before) {
        Graph after = inner.rewrite(before);
        in_python([&] {
          constexpr auto kLent = nb::rv_policy::reference;
          const nb::object text =
              observer.attr("after_pass")(inner.name, nb::cast(before, kLent), nb::cast(after, kLent));
          if (!text.is_none()) after = parse_graph(nb::cast<std::string>(text));
        });
        return after;
      };
    }
    return pipeline;
  }

  Program lower(const Graph& graph, bool fold_constants, int64_t kept) const override {
    Program program = inner_->lower(graph, fold_constants, kept);
    if (!shows_kernels_) return program;
    const auto constants = fold_constants ? loops::Constants::fold : loops::Constants::compute;
    const auto kernels = kernels_by_step(program, loops::schedule(graph, constants, kept, cpu::takes_pitch));
    for (size_t i = 0; i < kernels.size(); ++i) {
      auto& run = program.steps[i].run;
      run = [inner = run, results = kernels[i], observer = observer_](ExecutionFrame& frame) {
        inner(frame);
        for (const KernelResult& result : results) in_python([&] { result.show(observer, frame); });
      };
    }
    return program;
  }

 private:
  SharedBackend inner_;
  nb::handle observer_;
  bool shows_kernels_;
};

/// `observer` must live as long as the process. A GPU's results are not in the host's memory, and so are not shown.
python::BackendHandle wrapped(python::BackendHandle handle, nb::handle observer) {
  handle.backend = std::make_shared<WrappedBackend>(handle.backend, observer, !handle.gpu);
  return handle;
}

}  // namespace
}  // namespace boxwright::testing

NB_MODULE(_wrapped_backend, module) {  // NOLINT(performance-unnecessary-value-param): the macro declares it.
  module.def("wrapped", boxwright::testing::wrapped);
}
