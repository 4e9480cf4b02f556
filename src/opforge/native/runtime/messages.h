// Values in messages, as Python prints them.
#pragma once

#include <charconv>
#include <initializer_list>

#include "op.h"

// Inlining the work on strings would double the time that the checks take to compile.
#define OPFORGE_COLD __attribute__((cold, noinline))

namespace opforge {

struct Sizes {
  const int64_t *first;
  int count;

  int64_t operator[](int axis) const { return first[axis]; }
};

// A piece of a message. It refers to its value, which is printed only if a call is refused.
class Part {
 public:
  Part(const char *text) : value_(text), print_(print_text) {}
  Part(const std::string &text) : Part(text.c_str()) {}
  Part(DType dtype) : Part(name_of(dtype)) {}
  Part(const int &number) : value_(&number), print_(print_integer<int>) {}
  Part(const int64_t &number) : value_(&number), print_(print_integer<int64_t>) {}
  Part(const double &number) : value_(&number), print_(print_real) {}
  Part(const Sizes &sizes) : value_(&sizes), print_(print_sizes) {}

  void print(std::string &text) const { print_(text, value_); }

 private:
  OPFORGE_COLD static void print_text(std::string &text, const void *value) {
    text += static_cast<const char *>(value);
  }

  template <typename Integer>
  OPFORGE_COLD static void print_integer(std::string &text, const void *value) {
    char digits[24];
    const int64_t number = *static_cast<const Integer *>(value);
    text.append(digits, std::to_chars(digits, digits + sizeof digits, number).ptr - digits);
  }

  OPFORGE_COLD static void print_real(std::string &text, const void *value) {
    const double number = *static_cast<const double *>(value), size = __builtin_fabs(number);
    if (number != number) return print_text(text, "nan");
    const bool is_plain = size == 0 || (size >= 1e-4 && size < 1e16);
    const auto format = is_plain ? std::chars_format::fixed : std::chars_format::scientific;
    char digits[64];
    text.append(digits, std::to_chars(digits, digits + sizeof digits, number, format).ptr - digits);
    if (is_plain && number == int64_t(number)) text += ".0";
  }

  OPFORGE_COLD static void print_sizes(std::string &text, const void *value) {
    const Sizes sizes = *static_cast<const Sizes *>(value);
    text += "[";
    for (int axis = 0; axis < sizes.count; ++axis) {
      text += axis ? ", " : "";
      sizes[axis] < 0 ? print_text(text, "?") : print_integer<int64_t>(text, &sizes.first[axis]);
    }
    text += "]";
  }

  const void *value_;
  void (*print_)(std::string &, const void *);
};

OPFORGE_COLD inline void append(std::string &text, std::initializer_list<Part> parts) {
  for (const Part &part : parts) part.print(text);
}

OPFORGE_COLD inline std::string joined(std::initializer_list<Part> parts) {
  std::string text;
  append(text, parts);
  return text;
}

[[noreturn]] OPFORGE_COLD inline void refuse(const Op &op, std::initializer_list<Part> parts) {
  throw Refusal(joined({op.name, ": ", joined(parts)}));
}

// It may come from a file and go to a terminal, so all but printable ASCII is escaped.
OPFORGE_COLD inline std::string quoted(const std::string &text) {
  const char quote = text.find('\'') != text.npos && text.find('"') == text.npos ? '"' : '\'';
  std::string result(1, quote);
  for (const unsigned char letter : text) {
    const char *digits = "0123456789abcdef";
    const char code[] = {'\\', 'x', digits[letter / 16], digits[letter % 16], 0};
    if (letter < ' ' || letter > '~') {
      result += letter == '\n' ? "\\n" : letter == '\r' ? "\\r" : letter == '\t' ? "\\t" : code;
    } else {
      if (letter == quote || letter == '\\') result += '\\';
      result += letter;
    }
  }
  result += quote;
  return result.size() > 80 ? result.replace(38, result.size() - 77, "...") : result;
}

}  // namespace opforge
