#include "runtime/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <utility>

#include "ir/error.h"
#include "runtime/cgroups.h"
#include "runtime/foreign_memory.h"
#include "runtime/poison.h"

namespace boxwright {
namespace {

// AddressSanitizer watches only the heap.
constexpr int64_t kMappedFrom = kPoisons ? std::numeric_limits<int64_t>::max() : int64_t{256} << 10;
constexpr int64_t kResultsMappedFrom = std::max(kMappedFrom, int64_t{32} << 20);  // As malloc would, less well.
constexpr int64_t kHugePage = int64_t{2} << 20;
constexpr int64_t kCheckedFrom = int64_t{64} << 20;

int64_t mapped_size(int64_t bytes) { return round_up(bytes, sysconf(_SC_PAGESIZE)); }

std::byte* map_pages(int64_t bytes, Block::Use use) {
  // Only aligned ranges get huge pages: map extra, then trim both ends.
  const int64_t slack = use != Block::Use::sparse && bytes >= kHugePage ? kHugePage : 0;
  void* mapping = mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  auto* start = static_cast<std::byte*>(mapping);
  if (slack == 0) return start;

  const auto address = reinterpret_cast<intptr_t>(start);
  const int64_t head = round_up(address, kHugePage) - address;
  if (head > 0) munmap(start, head);
  munmap(start + head + bytes, slack - head);
#ifdef MADV_HUGEPAGE
  madvise(start + head, bytes, MADV_HUGEPAGE);
#endif
  return start + head;
}

}  // namespace

void check_room_for(int64_t bytes) {
  if (bytes < kCheckedFrom) return;
  const int64_t available = bytes_available();
  if (bytes > available) {
    fail(ErrorKind::memory, "out of memory: cannot allocate ", bytes >> 20, " MiB, with ", available >> 20,
         " MiB available");
  }
}

void prepare_for(Block::Use use, std::byte* data, int64_t bytes) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const auto address = reinterpret_cast<intptr_t>(data);
  const int64_t head = std::min(round_up(address, page) - address, bytes);
  [[maybe_unused]] const int64_t whole_pages = (bytes - head) / page * page;
  int64_t dropped = 0;
#ifdef __linux__
  // The heap's pages come back zero, and only if they are touched.
  if (use == Block::Use::sparse && madvise(data + head, whole_pages, MADV_DONTNEED) == 0) dropped = whole_pages;
  if (use != Block::Use::sparse && bytes >= kResultsMappedFrom) madvise(data + head, whole_pages, MADV_HUGEPAGE);
#endif
  if (use == Block::Use::result) return;
  std::memset(data, 0, head);
  std::memset(data + head + dropped, 0, bytes - head - dropped);
}

Block::Block(int64_t bytes, Use use)
    : size_(bytes), is_mapped_(bytes >= (use == Use::result ? kResultsMappedFrom : kMappedFrom)) {
  ensure(bytes >= 0, "memory: asked for ", bytes, " bytes");
  check_room_for(bytes);
  if (is_mapped_) {
    data_ = map_pages(mapped_size(bytes), use);
  } else {
    const int64_t padded = round_up(std::max<int64_t>(bytes, 1), kCacheLine);
    data_ = static_cast<std::byte*>(std::aligned_alloc(kCacheLine, padded));
    if (data_) {
      if (use != Use::result) std::memset(data_, 0, padded);
      poison(data_ + bytes, padded - bytes);
    }
  }
  if (!data_) fail(ErrorKind::memory, "out of memory: the system refused to allocate ", bytes, " bytes");
}

Block::Block(Block&& other) noexcept
    : data_(std::exchange(other.data_, nullptr)),
      size_(std::exchange(other.size_, 0)),
      is_mapped_(std::exchange(other.is_mapped_, false)) {}

Block& Block::operator=(Block&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  std::swap(is_mapped_, other.is_mapped_);
  return *this;
}

Block::~Block() {
  if (is_mapped_) {
    munmap(data_, mapped_size(size_));
  } else {
    std::free(data_);
  }
}

void Block::reserve(int64_t bytes) {
  if (data_ && bytes <= size_) {
    poison(data_, size_);
    unpoison(data_, bytes);
    return;
  }
  *this = Block();  // The old and the new block never count together.
  *this = Block(bytes);
}

}  // namespace boxwright
