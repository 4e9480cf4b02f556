// What a kernel in C++ includes: views of its tensors, and the types of their elements.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <type_traits>

#include "abi.h"
#include "narrow_floats.h"

namespace opforge {

// A dense, row-major tensor that somebody else owns.
template <typename Element>
class View {
 public:
  explicit View(const opforge_view *view) : view_(view), size_(view ? 1 : 0) {
    if (!view) return;
    data_ = static_cast<Element *>(view->data);
    for (int axis = 0; axis < view->rank; ++axis) size_ *= view->shape[axis];
  }

  Element *data() const { return data_; }
  int64_t size() const { return size_; }
  int rank() const { return view_ ? view_->rank : 0; }

  // A negative axis counts from the end.
  int64_t dim(int64_t axis) const {
    if (axis < -rank() || axis >= rank()) throw std::out_of_range("dim(): there is no such axis");
    return view_->shape[axis < 0 ? axis + rank() : axis];
  }

  // The index is flat, and is not checked.
  Element &operator[](int64_t index) const { return data_[index]; }
  Element *begin() const { return data_; }
  Element *end() const { return data_ + size_; }

  // The flat index of the element that broadcasting pairs with `wider[index]`. The axes of the
  // two line up from the right.
  template <typename Other>
  int64_t index_for(const View<Other> &wider, int64_t index) const {
    if (size_ == wider.size()) return index;
    int64_t result = 0, step = 1;
    for (int axis = -1; axis >= -rank(); index /= wider.dim(axis), step *= dim(axis), --axis) {
      if (dim(axis) != 1) result += index % dim(axis) * step;
    }
    return result;
  }

  // False for an optional input that is absent. As a template, it never makes a number of a view.
  template <typename Bool, typename = std::enable_if_t<std::is_same_v<Bool, bool>>>
  operator Bool() const {
    return view_ != nullptr;
  }

 private:
  const opforge_view *view_;
  Element *data_ = nullptr;
  int64_t size_;
};

template <typename T>
struct In : View<const T> {
  using View<const T>::View;
};

// It arrives uninitialised, unless it is a Ref input.
template <typename T>
struct Out : View<T> {
  using View<T>::View;
};

}  // namespace opforge
