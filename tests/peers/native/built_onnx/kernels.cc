#include <opforge/kernel.h>

#include <algorithm>

using opforge::In, opforge::Out;

// Compiled with other flags, this file has a namesake for it and for `calls`.
template <typename T>
__attribute__((noinline)) T mark() {
  return MARK;
}

inline int &calls() {
  static int count = 0;
  return count;
}

void marked(In<float>, Out<float> y) { y[0] = mark<float>(), y[1] = ++calls(); }

template <typename T>
void affine(In<T> x, In<T> scale, In<T> shift, Out<T> y, Out<int64_t> count, Out<T> kept) {
  for (int64_t i = 0; i < x.size(); ++i) {
    const int64_t column = i % x.dim(-1);
    kept[i] = scale ? T(x[i] * scale[column]) : x[i];
    y[i] = shift ? T(kept[i] + shift[column]) : kept[i];
  }
  count[0] = x.size();
}

template <typename T>
void affine_grad(In<T> x, In<T> scale, In<T> kept, In<T> dy, In<int64_t>, Out<T> dx, Out<T> dscale,
                 Out<T> dshift) {
  std::fill(dscale.begin(), dscale.end(), 0);
  std::fill(dshift.begin(), dshift.end(), 0);
  for (int64_t i = 0; i < kept.size(); ++i) {
    const int64_t column = i % x.dim(-1);
    dx[i] = scale ? T(dy[i] * scale[column]) : dy[i];
    if (dscale) dscale[column] += dy[i] * x[i];
    if (dshift) dshift[column] += dy[i];
  }
}

template <typename T, typename U>
void repeat(In<T> x, Out<U> y, int64_t times) {
  for (int64_t i = 0; i < y.size(); ++i) y[i] = U(x[i / times]);
}

// Writes its attrs out, one after another.
void echo(In<float>, Out<double> y, int64_t i, double f, bool b, std::string_view s, In<int64_t> is,
          In<double> fs, std::optional<double> maybe) {
  if (s == "throw") throw std::runtime_error("as asked");
  std::fill(y.begin(), y.end(), 0);
  double *next = y.data();
  for (double number : {double(i), f, double(b), maybe.value_or(-1)}) *next++ = number;
  for (unsigned char byte : s) *next++ = byte;
  std::copy(fs.begin(), fs.end(), std::copy(is.begin(), is.end(), next));
}
