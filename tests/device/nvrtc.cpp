// NVRTC's interface, with a compiler that the tests supply. Its "binary" is whatever that gives.
#include <nvrtc.h>

#include <cstring>
#include <string>

#include "device.h"

/// Gives the path of a shared library that it has made of the source, or null.
extern "C" {
const char* (*test_device_compiler)(const char* source) = nullptr;
}

struct _nvrtcProgram {  // NOLINT(bugprone-reserved-identifier): NVRTC's name.
  std::string source;
  std::string binary;
};

namespace {

constexpr std::string_view kLog = "the test device's compiler failed";

nvrtcResult give_size(std::string_view text, size_t* size) {
  *size = text.size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult give_text(std::string_view text, char* target) {
  target[text.copy(target, text.size())] = 0;
  return NVRTC_SUCCESS;
}

}  // namespace

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  *count = 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* architectures) {
  *architectures = 80;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* /*name*/, int /*count*/,
                               const char* const* /*headers*/, const char* const* /*names*/) {
  *program = new _nvrtcProgram{source};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  *program = nullptr;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int /*count*/, const char* const* /*options*/) {
  ++test_device_controls.compilations;
  const char* path = test_device_compiler(program->source.c_str());
  program->binary = path ? path : "";
  return path ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram /*program*/, size_t* size) { return give_size(kLog, size); }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram /*program*/, char* log) { return give_text(kLog, log); }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) { return give_size(program->binary, size); }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* binary) { return give_text(program->binary, binary); }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram /*program*/, size_t* /*size*/) { return NVRTC_ERROR_INVALID_PROGRAM; }
nvrtcResult nvrtcGetPTX(nvrtcProgram /*program*/, char* /*assembly*/) { return NVRTC_ERROR_INVALID_PROGRAM; }
