#include "cuda/device.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "ir/error.h"

namespace boxwright::cuda {
namespace {

using namespace generated;

Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }

/// From its first element to its last. A write to a gap between them costs a needless fold, and nothing else.
int64_t bytes_spanned_by(const Tensor& tensor) {
  if (tensor.element_count() == 0) return 0;
  int64_t last = 0;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) last += (tensor.shape[axis] - 1) * tensor.strides[axis];
  return (last + 1) * byte_size(tensor.dtype);
}

}  // namespace

void GpuDevice::launch(Function kernel, int64_t blocks, int64_t shared_bytes, std::span<const Number> words,
                       bool may_fault) {
  if (blocks <= 0) return;
  const CurrentContext current(gpu_.context());
  std::array<void*, 1> parameters{const_cast<Number*>(words.data())};
  driver().launch(kernel, std::min<int64_t>(blocks, gpu_.most_blocks()), 1, 1, kThreads, 1, 1, shared_bytes, stream_,
                  parameters.data(), nullptr);
  if (may_fault) running_.back().has_news = true;
}

void GpuDevice::fill_with_zeros(std::span<std::byte> bytes) {
  if (bytes.empty()) return;
  const CurrentContext current(gpu_.context());
  driver().fill(address_of(bytes.data()), 0, bytes.size(), stream_);
}

void GpuDevice::wait() {
  const CurrentContext current(gpu_.context());
  driver().synchronise(stream_);
}

void GpuDevice::download(const Tensor& from, void* to) {
  const CurrentContext current(gpu_.context());
  driver().download(to, address_of(from.data), from.byte_count(), stream_);
  driver().synchronise(stream_);
}

void GpuDevice::add_fingerprints(std::span<const Tensor> tensors, int64_t* sums, int64_t spacing) {
  const Function kernel = gpu_.load({"cuda/kernels/fingerprints.h"}, "", {"fingerprint"})[0];
  for (int64_t first = 0; first < std::ssize(tensors); first += kFingerprintsPerLaunch) {
    const int64_t count = std::min<int64_t>(std::ssize(tensors) - first, kFingerprintsPerLaunch);
    std::vector<Number> words{{bits_as<int64_t>(sums + first * spacing)}, {spacing}, {count}};
    int64_t blocks = 0;
    for (const Tensor& tensor : tensors.subspan(first, count)) {
      const auto begin = bits_as<int64_t>(tensor.data);
      const int64_t end = begin + bytes_spanned_by(tensor);
      blocks += (end - first_load_of(begin) + kFingerprintShareBytes - 1) / kFingerprintShareBytes;
      words.insert(words.end(), {{blocks}, {begin}, {end}});
    }
    words.resize(kMostWords);
    launch(kernel, blocks, kScanBytes, words, false);
  }
}

std::vector<uint64_t> GpuDevice::hash(std::span<const Tensor> tensors) {
  std::vector<uint64_t> found(tensors.size());
  if (tensors.empty()) return found;
  const Tensor sums = allocate(DType::i64, {std::ssize(tensors)}, {.zeroed = true});
  add_fingerprints(tensors, static_cast<int64_t*>(sums.data), 1);
  download(sums, found.data());
  return found;
}

void GpuDevice::expect(const Fingerprints& fingerprints) {
  watched_ = fingerprints.tensors;
  watched_total_ = std::reduce(fingerprints.hashes.begin(), fingerprints.hashes.end());
}

void GpuDevice::begin(int64_t slots, std::span<const FaultSite> sites, bool is_of_region) {
  if (!is_of_region) running_.clear();  // An error may have ended the last call.
  const std::span<const Tensor> watched = std::exchange(watched_, {});
  RunningProgram& program = running_.emplace_back(
      RunningProgram{.expected_total = std::exchange(watched_total_, 0), .sites = sites, .has_news = !watched.empty()});
  if (slots == 0 && sites.empty() && watched.empty()) return;
  program.mail.resize(kFirstSlot + slots);
  program.mailbox = allocate(DType::i64, {std::ssize(program.mail)}, {.zeroed = true});
  if (!watched.empty()) add_fingerprints(watched, mailbox() + kWeightsTotal, 0);
}

void GpuDevice::end() {
  if (running_.back().has_news) read();
  running_.pop_back();
}

std::span<const Number> GpuDevice::read() {
  // What went wrong around a region came first, and may be the cause of whatever the region has found.
  for (RunningProgram& program : running_) {
    if (program.has_news || &program == &running_.back()) read_mail(program);
  }
  return std::span(running_.back().mail).subspan(kFirstSlot);
}

void GpuDevice::read_mail(RunningProgram& program) {
  download(program.mailbox, program.mail.data());
  program.has_news = false;
  if (bits_as<uint64_t>(program.mail[kWeightsTotal].i) != program.expected_total) throw StaleWeights();
  if (program.mail[kFaultSite].i != 0) raise_fault(program);
}

void GpuDevice::raise_fault(const RunningProgram& program) {
  const std::vector<Number>& mail = program.mail;
  const FaultSite& site = program.sites[mail[kFaultSite].i - 1];
  const auto fault = static_cast<Fault>(mail[kFaultKind].i);
  const int64_t value = mail[kFaultValue].i;
  const int64_t limit = mail[kFaultLimit].i;
  const std::array messages{
      join_text("index: ", value, " is out of range for a dimension of size ", limit),
      std::string("integer division by zero"),
      join_text(site.op, ": box ", value, " names no image of the batch, which has ", limit),
      join_text("keypoints: the sides of box ", value, " must be from 1 to 2^20 pixels, and its area at most 2^28")};
  Error error(ErrorKind::input, messages.at(static_cast<size_t>(fault)));
  error.origin = site.origin;
  error.is_about_an_index = fault == Fault::index;
  throw Error(error);
}

}  // namespace boxwright::cuda
