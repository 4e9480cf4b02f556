#include <opforge/kernel.h>

#include <algorithm>
#include <cmath>

using opforge::In, opforge::Out, opforge::Wide;

template <typename T>
Wide<T> scale_of(const T *row, int64_t width, double eps) {
  Wide<T> squares = 0;
#pragma omp simd reduction(+ : squares)
  for (int64_t i = 0; i < width; ++i) squares += row[i] * row[i];
  return 1 / std::sqrt(squares / width + Wide<T>(eps));
}

template <typename T>
void rms_norm(In<T> x, In<T> w, Out<T> y, double eps) {
  const int64_t width = w.size();
  for (int64_t start = 0; start < x.size(); start += width) {
    const auto scale = scale_of(&x[start], width, eps);
    for (int64_t i = 0; i < width; ++i) y[start + i] = x[start + i] * scale * w[i];
  }
}

// It takes the saved values, the output's gradient, and an Out for each input's.
template <typename T>
void rms_norm_grad(In<T> x, In<T> w, In<T> dy, Out<T> dx, Out<T> dw, double eps) {
  const int64_t width = w.size();
  std::fill(dw.begin(), dw.end(), 0);
  for (int64_t start = 0; start < x.size(); start += width) {
    const auto scale = scale_of(&x[start], width, eps);
    Wide<T> overlap = 0;
    for (int64_t i = 0; i < width; ++i) overlap += dy[start + i] * w[i] * x[start + i] * scale;
    for (int64_t i = 0; i < width; ++i) {
      const auto unit = x[start + i] * scale;
      dx[start + i] = scale * (dy[start + i] * w[i] - unit * overlap / width);
      dw[i] += dy[start + i] * unit;
    }
  }
}
