// Runs a launch, one thread at a time. A thread that reaches a barrier is parked on a fibre until all the others have.
// Every other launch takes its blocks and threads backwards, so that a result which depends on their order shows.
#include <boost/context/fiber.hpp>
#include <cstring>
#include <vector>

#include "device.h"

test_device::Position threadIdx, blockIdx, gridDim;
alignas(64) int64_t boxwright_shared[test_device::kSharedBytes / 8];

// NOLINTBEGIN(bugprone-reserved-identifier): AddressSanitizer's names.
extern "C" [[gnu::weak]] void __asan_poison_memory_region(const volatile void*, size_t);
extern "C" [[gnu::weak]] void __asan_unpoison_memory_region(const volatile void*, size_t);
// NOLINTEND(bugprone-reserved-identifier)

namespace test_device {
namespace {

using Fibre = boost::context::fiber;

struct Stacks {
  static std::vector<boost::context::stack_context>& idle() {
    static std::vector<boost::context::stack_context> stacks;
    return stacks;
  }

  static boost::context::stack_context allocate() {
    if (idle().empty()) return boost::context::fixedsize_stack(size_t{256} << 10).allocate();
    const auto stack = idle().back();
    idle().pop_back();
    return stack;
  }

  static void deallocate(boost::context::stack_context stack) { idle().push_back(stack); }
};

class Block {
 public:
  Block(Kernel kernel, void** parameters, unsigned threads, bool backwards)
      : kernel_(kernel), parameters_(parameters), threads_(threads), backwards_(backwards) {}

  void run() {
    std::vector<std::pair<Fibre, Position>> parked;
    while (started_ < threads_) {
      Fibre fibre =
          Fibre(std::allocator_arg, Stacks(), [this](Fibre&& back) { return work(std::move(back)); }).resume();
      if (fibre) parked.emplace_back(std::move(fibre), threadIdx);
    }
    while (finished_ < threads_) {
      if (finished_ > 0) stop("some threads of a block ended while others wait at a barrier");
      line_ = 0;
      for (auto& [fibre, position] : parked) {
        threadIdx = position;
        fibre = std::move(fibre).resume();
      }
    }
  }

  void wait_at(int line) {
    if (line_ != 0 && line != line_) stop("the threads of a block wait at different barriers");
    line_ = line;
    scheduler_ = std::move(scheduler_).resume();
  }

 private:
  /// One fibre serves thread after thread, for as long as none of them waits.
  Fibre work(Fibre&& back) {
    scheduler_ = std::move(back);
    while (started_ < threads_) {
      threadIdx.x = backwards_ ? threads_ - ++started_ : started_++;
      kernel_(parameters_);
      ++finished_;
    }
    return std::move(scheduler_);
  }

  Kernel kernel_;
  void** parameters_;
  unsigned threads_;
  bool backwards_;
  unsigned started_ = 0;
  unsigned finished_ = 0;
  int line_ = 0;
  Fibre scheduler_;
};

Block* running = nullptr;

}  // namespace

void barrier(int line) { running->wait_at(line); }

void run_grid(Kernel kernel, void** parameters, unsigned blocks, unsigned threads, unsigned shared_bytes) {
  static bool backwards = false;
  backwards = !backwards;
  if (__asan_poison_memory_region) {
    __asan_poison_memory_region(boxwright_shared, kSharedBytes);
    __asan_unpoison_memory_region(boxwright_shared, shared_bytes);
  }
  gridDim.x = blocks;
  for (unsigned i = 0; i < blocks; ++i) {
    blockIdx.x = backwards ? blocks - 1 - i : i;
    std::memset(boxwright_shared, 0xFF, shared_bytes);
    Block block(kernel, parameters, threads, backwards);
    running = &block;
    block.run();
  }
  running = nullptr;
}

}  // namespace test_device
