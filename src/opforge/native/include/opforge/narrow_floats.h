// The 16-bit floats. They only store: arithmetic is in float, and is rounded when it is stored.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>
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
  static constexpr int DIGITS = 8, MAX_EXPONENT = 128;

  static uint32_t widen(uint32_t bits) { return bits << 16; }
  static uint32_t narrow(uint32_t bits) {
    return (bits & ~SIGN) > INFINITE ? (bits >> 16) | 0x40 : rounded(bits, 16);
  }
};

struct Ieee {
  static constexpr int DIGITS = 11, MAX_EXPONENT = 16;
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
    if (rest < LEAST_NORMAL) {
      return sign | (same_bits<uint32_t>(same_bits<float>(rest) + 0.5f) & 0x7ff);
    }
    uint32_t result = rounded(rest - REBIAS, 13);
    return sign | (result < 0x7c00 ? result : 0x7c00);
  }
};

template <typename Format>
class Narrow {
 public:
  Narrow() = default;

  static constexpr Narrow from_bits(uint16_t bits) { return Narrow(bits, nullptr); }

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
  constexpr Narrow(uint16_t bits, std::nullptr_t) : bits_(bits) {}

  uint16_t bits_;
};

}  // namespace detail

using half = detail::Narrow<detail::Ieee>;
using bfloat16 = detail::Narrow<detail::Brain>;

// The type to sum in: float for the 16-bit floats, and else T itself.
template <typename T>
using Wide = std::conditional_t<std::is_same_v<T, half> || std::is_same_v<T, bfloat16>, float, T>;

}  // namespace opforge

// Without this, every limit would compile, and be zero.
template <typename Format>
struct std::numeric_limits<opforge::detail::Narrow<Format>> : std::numeric_limits<float> {
  using T = opforge::detail::Narrow<Format>;

  static constexpr bool is_iec559 = false;
  static constexpr int digits = Format::DIGITS, max_exponent = Format::MAX_EXPONENT;
  static constexpr int min_exponent = 3 - max_exponent;
  static constexpr int digits10 = (digits - 1) * 3 / 10, max_digits10 = digits * 3 / 10 + 2;
  static constexpr int max_exponent10 = max_exponent * 3 / 10;
  static constexpr int min_exponent10 = (min_exponent - 1) * 3 / 10;

  static constexpr T denorm_min() { return T::from_bits(1); }
  static constexpr T min() { return power_of_two(min_exponent - 1); }
  static constexpr T epsilon() { return power_of_two(1 - digits); }
  static constexpr T round_error() { return power_of_two(-1); }
  static constexpr T max() { return T::from_bits(INFINITE - 1); }
  static constexpr T lowest() { return T::from_bits(0x8000 | (INFINITE - 1)); }
  static constexpr T infinity() { return T::from_bits(INFINITE); }
  static constexpr T signaling_NaN() { return T::from_bits(INFINITE + 1); }
  static constexpr T quiet_NaN() { return T::from_bits(0x7fff); }

 private:
  static constexpr uint16_t INFINITE = (2 * max_exponent - 1) << (digits - 1);

  static constexpr T power_of_two(int exponent) {
    return T::from_bits((exponent + max_exponent - 1) << (digits - 1));
  }
};
