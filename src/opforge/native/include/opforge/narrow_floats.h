// The 16-bit floats. They only store: arithmetic is in float, and is rounded when it is stored.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

namespace opforge {
namespace detail {

template <typename To, typename From>
To same_bits(From value) {
  To result;
  std::memcpy(&result, &value, sizeof result);
  return result;
}

// The top bits of `bits`, rounded to nearest with ties to even.
inline uint32_t rounded(uint32_t bits, int dropped) {
  return (bits + (1u << (dropped - 1)) - 1 + ((bits >> dropped) & 1)) >> dropped;
}

constexpr uint32_t SIGN = 0x80000000, INFINITE = 0x7f800000;

struct Brain {
  static uint32_t widen(uint32_t bits) { return bits << 16; }
  static uint32_t narrow(uint32_t bits) {
    return (bits & ~SIGN) > INFINITE ? (bits >> 16) | 0x40 : rounded(bits, 16);
  }
};

struct Ieee {
  static constexpr uint32_t REBIAS = (127 - 15) << 23, LEAST_NORMAL = REBIAS + (1 << 23);

  static uint32_t widen(uint32_t bits) {
    uint32_t sign = (bits & 0x8000) << 16, rest = bits & 0x7fff;
    if (rest < 0x400) return sign | same_bits<uint32_t>(float(rest) * 0x1p-24f);
    return sign | (rest < 0x7c00 ? (rest << 13) + REBIAS : (rest << 13) | INFINITE);
  }

  static uint32_t narrow(uint32_t bits) {
    uint32_t sign = (bits & SIGN) >> 16, rest = bits & ~SIGN;
    if (rest > INFINITE) return sign | 0x7e00;
    // Beside 0.5, floats are as far apart as subnormal halves are, so the sum does the rounding.
    if (rest < LEAST_NORMAL) return sign | (same_bits<uint32_t>(same_bits<float>(rest) + 0.5f) & 0x7ff);
    uint32_t result = rounded(rest - REBIAS, 13);
    return sign | (result < 0x7c00 ? result : 0x7c00);
  }
};

template <typename Format>
class Narrow {
 public:
  Narrow() = default;

  template <typename Number, typename = std::enable_if_t<std::is_arithmetic_v<Number>>>
  Narrow(Number value) : bits_(Format::narrow(same_bits<uint32_t>(static_cast<float>(value)))) {}

  template <typename Other>
  Narrow(Narrow<Other> value) : Narrow(static_cast<float>(value)) {}

  operator float() const { return same_bits<float>(Format::widen(bits_)); }

  Narrow &operator+=(float other) { return *this = *this + other; }
  Narrow &operator-=(float other) { return *this = *this - other; }
  Narrow &operator*=(float other) { return *this = *this * other; }
  Narrow &operator/=(float other) { return *this = *this / other; }

 private:
  uint16_t bits_;
};

}  // namespace detail

using half = detail::Narrow<detail::Ieee>;
using bfloat16 = detail::Narrow<detail::Brain>;

// The type to sum in: float for the 16-bit floats, and else T itself.
template <typename T>
using Wide = std::conditional_t<std::is_same_v<T, half> || std::is_same_v<T, bfloat16>, float, T>;

}  // namespace opforge
