// Matches shapes against patterns, as `binding/matching.py` does.
#pragma once

#include <algorithm>
#include <optional>

#include "messages.h"

namespace opforge {

class Match {
 public:
  Match(const Op &op, const std::vector<Value> &attrs) : op_(op) {
    for (size_t i = 0; i < op.names.size(); ++i) {
      const int attr = op.names[i].attr;
      const bool is_given = attr >= 0 && attrs[attr].is_set;
      names_[i] = {is_given ? attrs[attr].integers[0] : UNKNOWN, is_given, nullptr};
    }
  }

  void add(const Arg &arg, Sizes shape) {
    const int count = arg.pattern.size(), start = batch_start(arg), has_batch = start < count;
    const int extra = shape.count - count + has_batch;
    if (extra < 0 || (extra && !has_batch)) {
      refuse(op_, {"input ", arg.name, " has shape ", shape, ", but must be ", arg.pattern_text,
                   ", of rank ", count - has_batch, has_batch ? " or more" : ""});
    }
    added_[count_++] = {&arg, shape, {shape.first + start, has_batch ? extra : -1}};
    for (int i = 0; i < count; ++i) {
      const Dim &dim = arg.pattern[i];
      if (dim.form == Dim::name) bind(dim, size_at(arg, shape, i), arg);
      if (dim.form == Dim::number && differ(dim.value, size_at(arg, shape, i))) {
        refuse(op_, {"input ", arg.name, " has shape ", shape, ", but must be ", arg.pattern_text});
      }
    }
  }

  // After every input, since a later one may give the names in a calculation.
  void finish() {
    for (int i = 0; i < count_; ++i) check_calculated(added_[i]);
    for (int i = 0; i < count_; ++i) broadcast(added_[i].batch);
  }

  void fill(const Arg &arg, Tensor &tensor) const {
    tensor.rank = 0;
    const auto append = [&](int64_t size) {
      if (tensor.rank == MOST_AXES) refuse(op_, {"output ", arg.name, " has too many axes"});
      tensor.shape[tensor.rank++] = size;
    };
    for (const Dim &dim : arg.pattern) {
      if (dim.form == Dim::batch) {
        for (int i = batch_rank_; i-- > 0;) append(batch_[i]);
      } else if (const auto size = evaluate(dim); !size) {
        append(dim.form == Dim::name ? names_[dim.value].size : UNKNOWN);
      } else if (*size < 0) {
        refuse(op_, {"output ", arg.name, " would have a negative size: ", dim.text, values(dim)});
      } else {
        append(*size);
      }
    }
  }

  static bool differ(int64_t a, int64_t b) { return a != b && a >= 0 && b >= 0; }

 private:
  static constexpr int64_t UNKNOWN = -1;

  struct Bound {
    int64_t size;
    bool is_known;
    const Arg *source;  // null for an attr
  };

  struct Added {
    const Arg *arg;
    Sizes shape, batch;
  };

  static int batch_start(const Arg &arg) {
    const auto is_batch = [](const Dim &dim) { return dim.form == Dim::batch; };
    return std::find_if(arg.pattern.begin(), arg.pattern.end(), is_batch) - arg.pattern.begin();
  }

  static int64_t size_at(const Arg &arg, Sizes shape, int position) {
    const int from_end = arg.pattern.size() - position;
    return shape[position < batch_start(arg) ? position : shape.count - from_end];
  }

  void bind(const Dim &dim, int64_t size, const Arg &arg) {
    Bound &bound = names_[dim.value];
    if (!bound.is_known) {
      if (size >= 0 || bound.size == UNKNOWN) bound = {size, size >= 0, &arg};
    } else if (size >= 0 && size != bound.size) {
      refuse(op_, {dim.text, " is ", bound.size, bound.source ? " in " : " as an attr",
                   bound.source ? bound.source->name : "", " but ", size, " in ", arg.name});
    }
  }

  void check_calculated(const Added &added) const {
    const Arg &arg = *added.arg;
    for (size_t i = 0; i < arg.pattern.size(); ++i) {
      const Dim &dim = arg.pattern[i];
      if (dim.operands.empty()) continue;
      const int64_t size = size_at(arg, added.shape, i);
      if (const auto wanted = evaluate(dim); wanted && size >= 0 && size != *wanted) {
        refuse(op_, {"input ", arg.name, " has shape ", added.shape, ", but its size ", dim.text,
                     " must be ", *wanted, values(dim)});
      }
    }
  }

  void broadcast(Sizes batch) {
    for (int i = 0; i < batch.count; ++i) {
      if (i == batch_rank_) batch_[batch_rank_++] = 1;
      const int64_t size = batch[batch.count - 1 - i], before = batch_[i];
      if (size == 1 || size == before) continue;
      if (before != 1 && differ(before, size)) refuse_batches();
      const bool are_unknown = size < 0 && before < 0;
      batch_[i] = before == 1 ? size : are_unknown ? UNKNOWN : std::max(size, before);
    }
  }

  [[noreturn]] OPFORGE_COLD void refuse_batches() const {
    std::string parts;
    for (int i = 0, shown = 0; i < count_ && shown < 8; ++i) {
      const std::string shape = joined({added_[i].batch, " in "});
      if (added_[i].batch.count < 0 || parts.find(shape) != parts.npos) continue;
      append(parts, {shown++ ? " and " : "", shape, added_[i].arg->name});
    }
    refuse(op_, {"'...' is ", parts, ", which do not broadcast"});
  }

  std::optional<int64_t> evaluate(const Dim &dim) const {
    if (dim.form == Dim::number) return dim.value;
    if (dim.form == Dim::name && names_[dim.value].is_known) return names_[dim.value].size;
    if (dim.operands.empty()) return std::nullopt;
    const auto left = evaluate(dim.operands[0]), right = evaluate(dim.operands[1]);
    if (!left || !right) return std::nullopt;
    const __int128 result = calculate(dim, *left, *right);
    if (result != int64_t(result)) refuse(op_, {"the size ", dim.text, " is too large"});
    return int64_t(result);
  }

  __int128 calculate(const Dim &dim, __int128 a, __int128 b) const {
    switch (dim.form) {
      case Dim::add: return a + b;
      case Dim::subtract: return a - b;
      case Dim::multiply: return a * b;
      case Dim::least: return std::min(a, b);
      case Dim::greatest: return std::max(a, b);
      default: break;
    }
    if (b == 0) refuse(op_, {"the size ", dim.text, " divides by zero"});
    const __int128 floor = a / b - (a % b != 0 && (a < 0) != (b < 0));
    return dim.form == Dim::divide ? floor : a - floor * b;
  }

  OPFORGE_COLD std::string values(const Dim &dim) const {
    std::string text;
    append_values(dim, text);
    return text;
  }

  OPFORGE_COLD void append_values(const Dim &dim, std::string &text) const {
    for (const Dim &operand : dim.operands) append_values(operand, text);
    if (dim.form != Dim::name || text.find(joined({" ", dim.text, "="})) != text.npos) return;
    append(text, {text.empty() ? " with " : ", ", dim.text, "=", names_[dim.value].size});
  }

  const Op &op_;
  Bound names_[MOST_NAMES];
  Added added_[MOST_TENSORS];
  int64_t batch_[MOST_AXES];  // from the last axis to the first
  int count_ = 0, batch_rank_ = 0;
};

}  // namespace opforge
