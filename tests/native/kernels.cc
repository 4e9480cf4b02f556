#include <opforge/kernel.h>

#include <atomic>
#include <chrono>
#include <cmath>
#include <string>

using opforge::In, opforge::Out;

template <typename T, typename U>
void convert(In<T> x, Out<U> y) {
  for (int64_t i = 0; i < x.size(); ++i) y[i] = U(x[i]);
}

template <typename T>
void twice(In<T> x, Out<T> y) {
  for (int64_t i = 0; i < x.size(); ++i) y[i] = x[i] + x[i];
}

void echo(Out<double> seen, int64_t i, double f, bool b, std::string_view s, In<int64_t> is,
          const In<double> &fs, std::optional<int64_t> oi, std::optional<double> of,
          std::optional<bool> ob, std::optional<std::string_view> os,
          std::optional<In<int64_t>> ois) {
  const double values[] = {
      double(i), f, double(b), double(s.size()), double(is.size() ? is[is.size() - 1] : -1), fs[0],
      double(oi.value_or(-1)), of.value_or(-1), ob ? double(*ob) : -1,
      os ? double(os->size()) : -1, ois ? double(ois->size()) : -1};
  for (int k = 0; k < 11; ++k) seen[k] = values[k];
}

// y = exp(x) * k + bias, and the sum of that. The residual is exp(x).
namespace my {
template <typename T>
void grow(In<T> x, In<int32_t> k, In<T> bias, Out<T> y, Out<T> total, Out<T> e) {
  total[0] = 0;
  for (int64_t i = 0; i < x.dim(-1); ++i) {
    e[i] = std::exp(x[i]);
    total[0] += y[i] = e[i] * k[0] + (bias ? bias[i] : 0);
  }
}
}  // namespace my

template <typename T>
void grow_gradient(In<int32_t> k, In<T> e, In<T> dy, In<T> dtotal, Out<T> dx, Out<T> dbias) {
  for (int64_t i = 0; i < e.size(); ++i) {
    dx[i] = (dy[i] + dtotal[0]) * e[i] * k[0];
    if (dbias) dbias[i] = dy[i] + dtotal[0];
  }
}

template <typename T>
void grow_jvp(In<int32_t> k, In<T> e, In<T> dx, In<int32_t>, In<T> dbias, Out<T> dy,
              Out<T> dtotal) {
  dtotal[0] = 0;
  for (int64_t i = 0; i < e.size(); ++i) {
    dtotal[0] += dy[i] = dx[i] * e[i] * k[0] + (dbias ? dbias[i] : 0);
  }
}

void misbehave(In<float> x, Out<float> y, std::string_view how) {
  if (how == "throw") throw std::domain_error("no such \xc3\xa9l\xc3\xa8ve: 100%s");
  if (how == "throw an int") throw 7;
  if (how == "ask for an axis") x.dim(9);
  for (int64_t i = how == "skip"; i < x.size(); ++i) y[i] = x[i] * (how == "differ" ? 3 : 2);
  if (how == "overrun") y[y.size()] = 1;
  if (how == "underrun") y[-1] = 1;
  if (how == "write to x" && x.size()) const_cast<float *>(x.data())[0] += 1;
}

template <typename T>
void limits(Out<T> y) {
  using L = std::numeric_limits<T>;
  constexpr T values[] = {L::lowest(),  L::max(),      L::min(),      L::denorm_min(),
                          L::epsilon(), L::infinity(), L::quiet_NaN()};
  for (int i = 0; i < 7; ++i) y[i] = values[i];
}

void times(In<double> a, In<double> b, Out<double> y) {
  for (int64_t i = 0; i < y.size(); ++i) y[i] = a[a.index_for(y, i)] * b[b.index_for(y, i)];
}

void times_gradient(In<double> a, In<double> b, In<double> dy, Out<double> da, Out<double> db) {
  for (double &element : da) element = 0;
  for (double &element : db) element = 0;
  for (int64_t i = 0; i < dy.size(); ++i) {
    const int64_t j = a.index_for(dy, i), k = b.index_for(dy, i);
    da[j] += dy[i] * b[k], db[k] += dy[i] * a[j];
  }
}

void accumulate(Out<float> total, In<float> x) {
  for (int64_t i = 0; i < x.size(); ++i) total[i] += x[i];
}

// True once another thread is in here too.
void meet(Out<bool> met) {
  static std::atomic<int> inside = 0;
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  for (++inside; inside < 2 && std::chrono::steady_clock::now() < end;) {}
  met[0] = inside >= 2;
}
