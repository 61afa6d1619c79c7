#pragma once

#include <string>

namespace boxwright::cuda {

/// A shared library that stays loaded. Lacking it, or a symbol of it, is an Error of kind `unsupported`.
class Library {
 public:
  explicit Library(std::string name);

  void* find(const char* symbol) const;

 private:
  std::string name_;
  void* handle_;
};

/// A function of such a library that returns a status. Calling it checks that.
template <class Owner, class... Parameters>
struct Checked {
  Checked(const Library& library, const char* symbol)
      : unchecked(reinterpret_cast<int (*)(Parameters...)>(library.find(symbol))), symbol(symbol) {}

  void operator()(Parameters... arguments) const { Owner::check(unchecked(arguments...), symbol); }

  int (*unchecked)(Parameters...);
  const char* symbol;
};

}  // namespace boxwright::cuda
