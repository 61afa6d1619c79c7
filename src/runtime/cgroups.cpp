#include "runtime/cgroups.h"

#include <algorithm>
#include <fstream>
#include <initializer_list>
#include <limits>
#include <string>
#include <vector>

#include "runtime/memory.h"

namespace boxwright {
namespace {

/// The number after the word `label` in a file, or the file's first word if `label` is empty.
std::optional<int64_t> read_number(const std::string& path, const std::string& label = "") {
  std::ifstream file(path);
  for (std::string word; !label.empty() && file >> word && word != label;) {
  }
  int64_t value = 0;
  return file >> value ? std::optional(value) : std::nullopt;
}

/// The folders of the process's group and of those above it, for a version 1 `controller`, or for version 2 if that is
/// empty. Some may not exist: a container can have its own group mounted as the root.
std::vector<std::string> group_folders(const std::string& controller) {
  const std::string mount = controller.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/" + controller;
  std::vector<std::string> folders{mount};
  std::ifstream groups("/proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string path;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path)) {
    if (("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    for (; path.size() > 1 && path[0] == '/'; path.erase(path.rfind('/'))) folders.push_back(mount + path);
  }
  return folders;
}

}  // namespace

std::optional<int64_t> cpu_quota() {
  std::optional<int64_t> least;
  const auto limit_to = [&](int64_t quota, int64_t period) {
    if (quota > 0 && period > 0) least = std::min(least.value_or(quota), ceil_div(quota, period));
  };
  for (const std::string& folder : group_folders("")) {
    int64_t quota = 0;
    int64_t period = 0;
    std::ifstream(folder + "/cpu.max") >> quota >> period;
    limit_to(quota, period);
  }
  for (const std::string& folder : group_folders("cpu")) {
    limit_to(read_number(folder + "/cpu.cfs_quota_us").value_or(0),
             read_number(folder + "/cpu.cfs_period_us").value_or(0));
  }
  return least;
}

int64_t bytes_available() {
  int64_t available = std::numeric_limits<int64_t>::max() / 2;
  const std::string summary = "/proc/meminfo";
  if (const auto memory = read_number(summary, "MemAvailable:")) {
    available = (*memory + read_number(summary, "SwapFree:").value_or(0)) * 1024;
  }
  const auto limit_by = [&](const char* controller, const char* limit_file, std::initializer_list<const char*> uses) {
    constexpr int64_t kUnlimited = int64_t{1} << 62;
    for (const std::string& folder : group_folders(controller)) {
      const int64_t limit = read_number(folder + limit_file).value_or(kUnlimited);
      if (limit >= kUnlimited) continue;
      int64_t left = limit;
      for (const char* use : uses) left -= read_number(folder + "/memory.stat", use).value_or(0);
      available = std::min(available, left);
    }
  };
  // All that the system cannot take back. Shared memory and tmpfs are listed under the file cache, but have no file.
  limit_by("", "/memory.max", {"anon", "shmem", "kernel_stack", "pagetables", "slab_unreclaimable", "sock"});
  limit_by("memory", "/memory.limit_in_bytes", {"total_rss", "total_shmem"});
  return std::max<int64_t>(available, 0);
}

}  // namespace boxwright
