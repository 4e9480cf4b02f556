#include <opforge/kernel.h>

#include <cmath>
#include <string>

using opforge::In, opforge::Out;

// y = exp(x) * w + bias, and the sum of each row of that. The residual is exp(x).
template <typename T>
void swell(In<T> x, In<T> w, In<T> bias, Out<T> y, Out<T> sums, Out<T> e) {
  const int64_t width = w.size();
  for (T &sum : sums) sum = T(0);
  for (int64_t i = 0; i < x.size(); ++i) {
    e[i] = T(std::exp(opforge::Wide<T>(x[i])));
    y[i] = T(e[i] * w[i % width] + (bias ? bias[i % width] : T(0)));
    sums[i / width] = T(sums[i / width] + y[i]);
  }
}

template <typename T>
void swell_gradient(In<T> w, In<T> e, In<T> dy, In<T> dsums, Out<T> dx, Out<T> dw, Out<T> dbias) {
  const int64_t width = w.size();
  for (T &x : dw) x = T(0);
  for (T &x : dbias) x = T(0);
  for (int64_t i = 0; i < e.size(); ++i) {
    const auto seed = dy[i] + dsums[i / width];
    dx[i] = T(seed * e[i] * w[i % width]);
    dw[i % width] = T(dw[i % width] + seed * e[i]);
    if (dbias) dbias[i % width] = T(dbias[i % width] + seed);
  }
}

template <typename T>
void swell_jvp(In<T> w, In<T> e, In<T> dx, In<T> dw, In<T> dbias, Out<T> dy, Out<T> dsums) {
  const int64_t width = w.size();
  for (T &sum : dsums) sum = T(0);
  for (int64_t i = 0; i < e.size(); ++i) {
    const int64_t j = i % width;
    dy[i] = T(e[i] * (dx[i] * w[j] + dw[j]) + (dbias ? dbias[j] : T(0)));
    dsums[i / width] = T(dsums[i / width] + dy[i]);
  }
}

// It spells out its attrs, with a float in hexadecimal so that no bit is lost.
void spell(In<float>, Out<uint8_t> text, int64_t i, double f, bool b, std::string_view s,
           In<int64_t> ints, In<double> floats, std::optional<int64_t> oi, std::optional<double> of,
           std::optional<bool> ob, std::optional<std::string_view> os,
           std::optional<In<int64_t>> oints, std::optional<In<double>> ofloats) {
  std::string all;
  const auto integer = [&](int64_t x) { all += std::to_string(x) + " "; };
  const auto real = [&](double x) {
    char digits[32];
    all.append(digits, std::snprintf(digits, sizeof digits, "%a ", x));
  };
  const auto string = [&](std::string_view x) { all += "'" + std::string(x) + "' "; };
  const auto list = [&](auto items, auto spell_item) {
    all += "[";
    for (auto x : items) spell_item(x);
    all += "] ";
  };
  integer(i), real(f), integer(b), string(s), list(ints, integer), list(floats, real);
  oi ? integer(*oi) : string("-"), of ? real(*of) : string("-"), ob ? integer(*ob) : string("-");
  string(os.value_or("-"));
  oints ? list(*oints, integer) : string("-"), ofloats ? list(*ofloats, real) : string("-");
  for (size_t k = 0; k < size_t(text.size()); ++k) text[k] = k < all.size() ? all[k] : ' ';
}

void root(In<float> x, Out<float> y) {
  for (int64_t i = 0; i < x.size(); ++i) {
    if (x[i] < 0) throw std::domain_error("no root of 100% of n\xc3\xa9gatifs");
    y[i] = std::sqrt(x[i]);
  }
}

void root_gradient(In<float>, In<float> y, In<float> dy, Out<float> dx) {
  for (int64_t i = 0; i < y.size(); ++i) dx[i] = dy[i] / (2 * y[i]);
}

void repeat(In<float> x, In<int64_t> count, Out<float> y) {
  for (int64_t i = 0; i < count[0]; ++i) y[i] = x[0];
}

void count(In<float>, Out<int32_t> calls) {
  static int32_t so_far = 0;
  calls[0] = ++so_far;
}
