// Lets the interpreter exit while a daemon thread is in a call.
//
// Before Python 3.14, a thread that asks for the GIL during the exit is ended by pthread_exit. That unwinds C++ frames,
// ours and PyTorch's, which expect to hold the GIL, and the process aborts. Here such a thread is put to sleep instead,
// as later Pythons do, at each place where the unwinding would be fatal.
#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <exception>
#include <thread>

#include "bindings.h"

namespace boxwright::python {
namespace {

std::atomic<std::thread::id> exiting_thread;

bool is_finalizing() {
#ifdef Py_LIMITED_API
  return Py_IsInitialized() == 0;  // The exit clears this as it starts to end other threads.
#elif PY_VERSION_HEX >= 0x030D0000
  return Py_IsFinalizing() != 0;
#else
  return _Py_IsFinalizing() != 0;
#endif
}

void sleep_if_abandoned() {
  const std::thread::id exiting = exiting_thread;
  if (exiting == std::thread::id() || exiting == std::this_thread::get_id() || !is_finalizing()) return;
  while (true) pause();
}

using SetTerminate = decltype(&std::set_terminate);
enum class CppRuntime : uint8_t { linked, shared };

template <CppRuntime>
void sleep_before_terminating(SetTerminate set_terminate) {
  static std::terminate_handler previous = nullptr;
  previous = set_terminate([] {
    sleep_if_abandoned();
    previous();
  });
}

/// Other exit functions may still wait for a daemon thread, so its calls go on until the interpreter stops them.
void prepare_for_exit() {
  exiting_thread = std::this_thread::get_id();
  // The unwinding meets a destructor that takes the GIL back.
  sleep_before_terminating<CppRuntime::linked>(std::set_terminate);
  // In a wheel the extension has its own copy of the runtime, and PyTorch's destructors use the shared one.
  if (void* shared = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD)) {
    sleep_before_terminating<CppRuntime::shared>(
        reinterpret_cast<SetTerminate>(dlsym(shared, "_ZSt13set_terminatePFvvE")));
  }
}

}  // namespace

// The linker sends the extension's calls of these two functions here.
void real_release_gil(PyGILState_STATE state) asm("__real_PyGILState_Release");
void release_gil(PyGILState_STATE state) asm("__wrap_PyGILState_Release");
int register_static_destructor(void (*destructor)(void*), void* object, void* library) asm("__wrap___cxa_atexit");

/// The unwinding leaves a callback into Python.
void release_gil(PyGILState_STATE state) {
  sleep_if_abandoned();
  real_release_gil(state);
}

/// A daemon thread may compile or run until the process is gone, so the tables that it reads are never destroyed.
int register_static_destructor(void (* /*destructor*/)(void*), void* /*object*/, void* /*library*/) { return 0; }

void bind_interpreter_exit() {
  // The unwinding reaches nanobind, from a call that kept the GIL.
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    sleep_if_abandoned();
    std::rethrow_exception(thrown);
  });
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(prepare_for_exit));
}

}  // namespace boxwright::python
