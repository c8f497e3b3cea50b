// Errors as values. Every fallible function returns Result<T>, or Result<> if it has no value.
#pragma once

#include <cerrno>
#include <concepts>
#include <string>
#include <system_error>
#include <utility>
#include <variant>

#include "lib/base/strings.h"

namespace ramet {

struct Error {
  // Names the operation and the cause: "open /dev/kvm: No such file or directory".
  std::string message;
  // An errno value for callers that act on the kind of failure, or 0.
  int code = 0;
};

template <typename... Parts>
Error Fail(const Parts&... parts) {
  return {Cat(parts...)};
}

// The failure of the system call that has just returned.
template <typename... Parts>
Error Errno(const Parts&... operation) {
  const int code = errno;
  return {Cat(operation..., ": ", std::generic_category().message(code)), code};
}

// `E` is for the few callers whose failures carry more than an Error does.
template <typename T = std::monostate, typename E = Error>
class [[nodiscard]] Result {
 public:
  Result()
    requires std::same_as<T, std::monostate>
  = default;
  Result(T value) : state_(std::in_place_index<0>, std::move(value)) {}
  Result(E error) : state_(std::in_place_index<1>, std::move(error)) {}

  explicit operator bool() const { return state_.index() == 0; }
  T& operator*() & { return std::get<0>(state_); }
  const T& operator*() const& { return std::get<0>(state_); }
  T&& operator*() && { return std::get<0>(std::move(state_)); }
  T* operator->() { return &std::get<0>(state_); }
  const T* operator->() const { return &std::get<0>(state_); }
  const E& error() const { return std::get<1>(state_); }

  // Puts what the caller was doing in front of an error's message.
  template <typename... Parts>
  Result In(const Parts&... context) && {
    if (auto* error = std::get_if<1>(&state_)) error->message.insert(0, Cat(context..., ": "));
    return std::move(*this);
  }

 private:
  std::variant<T, E> state_;
};

}  // namespace ramet

// Yields a Result's value, or returns its error from the enclosing function. Keep it out of
// braced lists: on that return, compilers don't destroy the elements that came before.
#define TRY(...)                                \
  ({                                            \
    auto try_result = (__VA_ARGS__);            \
    if (!try_result) return try_result.error(); \
    *std::move(try_result);                     \
  })
