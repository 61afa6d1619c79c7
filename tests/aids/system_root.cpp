// A process that preloads this reads its control groups and its free memory from the folder that
// BOXWRIGHT_TEST_SYSTEM_ROOT names, as if that were `/`.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

FILE* open_with(const char* function, std::string path, const char* mode) {
  const char* root = std::getenv("BOXWRIGHT_TEST_SYSTEM_ROOT");
  if (root && (path.starts_with("/sys/fs/cgroup") || path == "/proc/self/cgroup" || path == "/proc/meminfo")) {
    path = root + path;
  }
  return reinterpret_cast<decltype(&fopen)>(dlsym(RTLD_NEXT, function))(path.c_str(), mode);
}

}  // namespace

// A C++ stream opens its file with one of these.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] FILE* fopen(const char* path, const char* mode) {
  return open_with("fopen", path, mode);
}

extern "C" [[gnu::visibility("default")]] FILE* fopen64(const char* path, const char* mode) {
  return open_with("fopen64", path, mode);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
