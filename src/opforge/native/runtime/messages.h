// Values in messages, as Python prints them.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>

#include "op.h"

namespace opforge {

struct Sizes {
  const int64_t *first;
  int count;

  int64_t operator[](int axis) const { return first[axis]; }
};

inline std::string text_of(const std::string &text) { return text; }
inline std::string text_of(const char *text) { return text; }
inline std::string text_of(int64_t number) { return std::to_string(number); }
inline std::string text_of(int number) { return std::to_string(number); }
inline std::string text_of(DType dtype) { return name_of(dtype); }

inline std::string text_of(double number) {
  if (std::isnan(number)) return "nan";
  const double size = std::fabs(number);
  const bool is_plain = size == 0 || (size >= 1e-4 && size < 1e16);
  const auto format = is_plain ? std::chars_format::fixed : std::chars_format::scientific;
  char buffer[64];
  std::string text(buffer, std::to_chars(buffer, buffer + sizeof buffer, number, format).ptr);
  return is_plain && text.find('.') == text.npos ? text + ".0" : text;
}

inline std::string text_of(Sizes sizes) {
  std::string text;
  for (int axis = 0; axis < sizes.count; ++axis) {
    text += (axis ? ", " : "") + (sizes[axis] < 0 ? "?" : text_of(sizes[axis]));
  }
  return "[" + text + "]";
}

// It may come from a file, and go to a terminal.
inline std::string quoted(const std::string &text) {
  std::string result;
  for (unsigned char letter : text.substr(0, 80)) {
    const char *digits = "0123456789abcdef";
    const char escape[] = {'\\', 'x', digits[letter / 16], digits[letter % 16], 0};
    result += letter < ' ' || letter > '~' ? escape : std::string(1, letter);
  }
  return "'" + result + (text.size() > 80 ? "...'" : "'");
}

template <typename... Parts>
[[noreturn]] __attribute__((cold, noinline)) void refuse(const Op &op, const Parts &...parts) {
  throw Refusal(((text_of(op.name) + ": ") + ... + text_of(parts)));
}

}  // namespace opforge
