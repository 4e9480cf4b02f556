#include <opforge/kernel.h>

#include <iostream>

template <typename T>
void my(opforge::In<T> a, opforge::Out<T> b, std::string_view msg, int64_t op) {
  std::cout << msg << std::endl;
  for (int64_t i = 0; i < a.size(); ++i) b[i] = op == 0 ? a[i] + 2 : a[i] * 2;
}
