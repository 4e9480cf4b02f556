// What a generated entry needs, to get from the words of a call to a kernel's parameters.
#pragma once

#include <opforge/kernel.h>

#include <cstdio>
#include <exception>

namespace opforge::entry {

// It converts to T alone. Otherwise attrs in the wrong order would be converted, and would compile.
template <typename T>
struct Exactly {
  T value;

  template <typename Same, typename = std::enable_if_t<std::is_same_v<Same, T>>>
  operator Same() const {
    return value;
  }
};

template <typename T>
Exactly<T> attr(opforge_word word) {
  if constexpr (std::is_integral_v<T>) {
    return {static_cast<T>(word.integer)};
  } else if constexpr (std::is_floating_point_v<T>) {
    return {word.real};
  } else if constexpr (std::is_same_v<T, std::string_view>) {
    In<char> bytes(word.view);
    return {T(bytes.data(), bytes.size())};
  } else {
    return {T(word.view)};
  }
}

template <typename T>
Exactly<std::optional<T>> optional_attr(opforge_word word) {
  if (!word.view) return {std::nullopt};
  if constexpr (std::is_arithmetic_v<T>) {
    using Stored = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
    return {static_cast<T>(In<Stored>(word.view)[0])};
  } else {
    return {attr<T>(word).value};
  }
}

template <typename T>
void clear(opforge_word word) {
  for (T &element : Out<T>(word.view)) element = T(0);
}

template <typename Call>
const char *guarded(Call call) noexcept {
  static_assert(std::is_void_v<decltype(call())>, "a kernel returns void, and throws if it fails");
  static thread_local char message[4096];
  try {
    call();
    return nullptr;
  } catch (const std::exception &error) {
    std::snprintf(message, sizeof message, "%s", error.what());
    return message;
  } catch (...) {
    return "an exception that is no std::exception";
  }
}

}  // namespace opforge::entry
