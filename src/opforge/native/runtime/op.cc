// The binder's checks, in its order and with its messages.
#include "op.h"

#include <algorithm>

#include "messages.h"
#include "patterns.h"

namespace opforge {
namespace {

constexpr std::pair<const char *, int> DTYPES[] = {
    {"None", 0},      {"float32", 4},     {"float64", 8}, {"float16", 2}, {"bfloat16", 2},
    {"complex64", 8}, {"complex128", 16}, {"bool", 1},    {"int8", 1},    {"int16", 2},
    {"int32", 4},     {"int64", 8},       {"uint8", 1},   {"uint16", 2},  {"uint32", 4},
    {"uint64", 8},
};

int64_t length_of(const Attr &attr, const Value &value) {
  if (attr.kind == Kind::string) return 1;
  return attr.kind == Kind::float_ ? value.reals.size() : value.integers.size();
}

bool admits(const Rule &rule, long double number) {
  const auto is_it = [=](const Value &choice) {
    return number == (choice.reals.empty() ? (long double)choice.integers[0] : choice.reals[0]);
  };
  if (!rule.choices.empty()) return std::any_of(rule.choices.begin(), rule.choices.end(), is_it);
  return rule.least <= number && number <= rule.greatest;
}

bool admits(const Rule &rule, const Attr &attr, const Value &value, int64_t index) {
  if (attr.kind == Kind::float_) return admits(rule, value.reals[index]);
  if (attr.kind != Kind::string) return admits(rule, value.integers[index]);
  const auto is_it = [&](const Value &choice) { return choice.text == value.text; };
  return std::any_of(rule.choices.begin(), rule.choices.end(), is_it);
}

OPFORGE_COLD std::string shown(const Attr &attr, const Value &value, int64_t index) {
  if (!value.is_set) return "None";
  switch (attr.kind) {
    case Kind::type: return name_of(DType(value.integers[index]));
    case Kind::bool_: return value.integers[index] ? "True" : "False";
    case Kind::int_: return joined({value.integers[index]});
    case Kind::float_: return joined({value.reals[index]});
    default: return quoted(value.text);
  }
}

void check_attr(const Op &op, const Attr &attr, const Value &value) {
  const int64_t length = length_of(attr, value);
  if (!attr.is_list && length != 1) refuse(op, {"attr ", attr.name, " has another type"});
  for (const Rule &rule : attr.length_rules) {
    if (admits(rule, length)) continue;
    refuse(op, {"attr ", attr.name, " has ", length, length == 1 ? " element" : " elements",
                ", but its length must be ", rule.text});
  }
  for (int64_t i = 0; i < length; ++i) {
    for (const Rule &rule : attr.rules) {
      if (admits(rule, attr, value, i)) continue;
      refuse(op, {"attr ", attr.name, attr.is_list ? joined({"[", i, "]"}) : "", " is ",
                  shown(attr, value, i), ", but must be ", rule.text});
    }
  }
}

// `missing` has a bit for each attr.
[[noreturn]] OPFORGE_COLD void refuse_missing(const Op &op, uint64_t missing) {
  std::string specs;
  for (size_t i = 0; i < op.attrs.size(); ++i) {
    if (missing >> i & 1) append(specs, {specs.empty() ? "'" : ", '", op.attrs[i].spec, "'"});
  }
  refuse(op, {"no value was given for attr ", specs});
}

Sizes sizes_of(const Op &op, const Arg &arg, const Tensor &tensor) {
  if (arg.is_outline && (tensor.rank == 0 || tensor.shape[tensor.rank - 1] > 0)) {
    refuse(op, {"input ", arg.name, " has data, which the op no longer saves"});
  }
  return {tensor.shape, tensor.rank - arg.is_outline};
}

void require_shape(const Op &op, const Arg &arg, Sizes shape, Sizes wanted) {
  const auto may_equal = [](int64_t a, int64_t b) { return !Match::differ(a, b); };
  if (!std::equal(shape.first, shape.first + shape.count, wanted.first,
                  wanted.first + wanted.count, may_equal)) {
    refuse(op, {"input ", arg.name, " has shape ", shape, ", but must be ", wanted});
  }
}

}  // namespace

const char *name_of(DType dtype) { return DTYPES[int(dtype)].first; }
int size_of(DType dtype) { return DTYPES[int(dtype)].second; }

// Negative if a size is unknown, or if the tensor is too large to exist.
int64_t Tensor::bytes() const {
  int64_t total = size_of(dtype);
  bool is_empty = false;
  for (int axis = 0; axis < rank; ++axis) {
    is_empty |= shape[axis] == 0;
    const int64_t size = std::max<int64_t>(shape[axis], 1);
    if (shape[axis] < 0 || __builtin_mul_overflow(total, size, &total)) return -1;
  }
  return is_empty ? 0 : total;
}

Attrs::Attrs(const Op &op, std::vector<Value> given) : op(op), values_(std::move(given)) {
  values_.resize(op.attrs.size());
  uint64_t missing = 0;
  for (size_t i = 0; i < values_.size(); ++i) {
    const Attr &attr = op.attrs[i];
    Value &value = values_[i];
    if (value.is_set) check_attr(op, attr, value);
    if (attr.kind == Kind::type) continue;
    if (!value.is_set) value = attr.fallback;
    if (!value.is_set && !attr.may_be_unset) {
      missing |= uint64_t(1) << i;
      continue;
    }

    const bool is_text = attr.kind == Kind::string, is_real = attr.kind == Kind::float_;
    opforge_word &word = words_[word_count_++];
    if (!(attr.is_list || is_text || attr.may_be_unset)) {
      is_real ? void(word.real = value.reals[0]) : void(word.integer = value.integers[0]);
      continue;
    }
    lengths_[i] = is_text ? value.text.size() : length_of(attr, value);
    void *numbers = is_real ? (void *)value.reals.data() : value.integers.data();
    views_[i] = {is_text ? value.text.data() : numbers, attr.is_list || is_text, &lengths_[i]};
    word.view = value.is_set ? &views_[i] : nullptr;
  }
  if (missing) refuse_missing(op, missing);
}

Call::Call(const Attrs &attrs) : attrs_(attrs), op_(attrs.op) {
  for (size_t i = 0; i < op_.inputs.size(); ++i) tensors_[i].dtype = DType::none;
}

void Call::set_input(int position, DType dtype, int64_t rank, const int64_t *shape,
                     const void *data) {
  if (rank > MOST_AXES) refuse(op_, {"input ", op_.inputs[position].name, " has too many axes"});
  Tensor &tensor = input(position);
  tensor.dtype = dtype, tensor.rank = rank, tensor.data = const_cast<void *>(data);
  std::copy_n(shape, rank, tensor.shape);
}

void Call::refuse_dtype(int position, const std::string &name) const {
  refuse(op_, {"input ", op_.inputs[position].name, " is ", name, ", which compiled code lacks"});
}

void Call::check() {
  infer_types();
  infer_shapes();
  instance_ = &choose();
}

void Call::infer_types() {
  const char *sources[MOST_ATTRS];
  for (size_t i = 0; i < op_.attrs.size(); ++i) {
    const Value &given = attrs_.values_[i];
    const bool is_type = op_.attrs[i].kind == Kind::type;
    types_[i] = is_type && given.is_set ? DType(given.integers[0]) : DType::none;
    sources[i] = nullptr;
  }
  const auto source = [&](int attr) {
    return sources[attr] ? joined({"it comes from input ", sources[attr]}) : "it was given";
  };
  for (size_t i = 0; i < op_.inputs.size(); ++i) {
    const Arg &arg = op_.inputs[i];
    if (input(i).is_absent()) {
      if (!arg.is_optional) refuse(op_, {"no value was given for input ", arg.name});
    } else if (arg.type_attr >= 0 && types_[arg.type_attr] == DType::none) {
      const Attr &attr = op_.attrs[arg.type_attr];
      types_[arg.type_attr] = input(i).dtype, sources[arg.type_attr] = arg.name;
      for (const Rule &rule : attr.rules) {
        if (admits(rule, int(input(i).dtype))) continue;
        refuse(op_, {"attr ", attr.name, " is ", input(i).dtype, ", but must be ", rule.text, " (",
                     source(arg.type_attr), ")"});
      }
    }
  }
  uint64_t missing = 0;
  for (size_t i = 0; i < op_.attrs.size(); ++i) {
    const Attr &attr = op_.attrs[i];
    if (attr.kind != Kind::type || types_[i] != DType::none) continue;
    if (attr.fallback.is_set) types_[i] = DType(attr.fallback.integers[0]);
    else if (!attr.may_be_unset) missing |= uint64_t(1) << i;
  }
  const auto dtype_of = [&](const Arg &arg) {
    return arg.type_attr < 0 ? arg.dtype : types_[arg.type_attr];
  };
  for (size_t i = 0; i < op_.outputs.size(); ++i) {
    const Arg &arg = op_.outputs[i];
    const bool is_absent = arg.derivative_of >= 0 && input(arg.derivative_of).is_absent();
    output(i).dtype = is_absent ? DType::none : dtype_of(arg);
    if (!is_absent && output(i).is_absent()) missing |= uint64_t(1) << arg.type_attr;
  }
  if (missing) refuse_missing(op_, missing);
  for (size_t i = 0; i < op_.inputs.size(); ++i) {
    const Arg &arg = op_.inputs[i];
    if (input(i).is_absent() || input(i).dtype == dtype_of(arg)) continue;
    std::string reason;
    if (const int attr = arg.type_attr; attr >= 0) {
      append(reason, {", like attr ", op_.attrs[attr].name, " (", source(attr), ")"});
    }
    refuse(op_, {"input ", arg.name, " is ", input(i).dtype, ", but must be ", dtype_of(arg),
                 reason, ". Arrays are never cast silently"});
  }
}

void Call::infer_shapes() {
  const auto sizes = [&](int i) { return sizes_of(op_, op_.inputs[i], input(i)); };
  Match match(op_, attrs_.values_);
  for (size_t i = 0; i < op_.inputs.size(); ++i) {
    const Arg &arg = op_.inputs[i];
    if (arg.pattern_text && !arg.is_result && !input(i).is_absent()) match.add(arg, sizes(i));
  }
  match.finish();
  for (size_t i = 0; i < op_.inputs.size(); ++i) {
    const Arg &arg = op_.inputs[i];
    if (const int value = arg.derivative_of; value >= 0) {
      if (input(i).is_absent() != input(value).is_absent()) {
        refuse(op_, {"input ", arg.name, " must be absent exactly if ", op_.inputs[value].name,
                     " is"});
      }
      if (!input(i).is_absent()) require_shape(op_, arg, sizes(i), sizes(value));
    } else if (arg.is_result && arg.pattern_text) {
      Tensor wanted;
      match.fill(arg, wanted);
      require_shape(op_, arg, sizes(i), {wanted.shape, wanted.rank});
    }
  }
  for (size_t i = 0; i < op_.outputs.size(); ++i) {
    const Arg &arg = op_.outputs[i];
    Tensor &tensor = output(i);
    if (tensor.is_absent()) continue;
    if (arg.derivative_of < 0) {
      match.fill(arg, tensor);
    } else {
      const Sizes shape = sizes(arg.derivative_of);
      std::copy_n(shape.first, tensor.rank = shape.count, tensor.shape);
    }
    const bool is_known = std::all_of(tensor.shape, tensor.shape + tensor.rank,
                                      [](int64_t size) { return size >= 0; });
    if (is_known && tensor.bytes() < 0) refuse(op_, {"output ", arg.name, " would be too large"});
  }
}

const Instance &Call::choose() const {
  const auto holds = [&](const std::pair<int, Value> &condition) {
    const auto &[attr, wanted] = condition;
    if (op_.attrs[attr].kind == Kind::type) {
      return types_[attr] == (wanted.is_set ? DType(wanted.integers[0]) : DType::none);
    }
    const Value &value = attrs_.values_[attr];
    return value.is_set == wanted.is_set && value.integers == wanted.integers &&
           value.text == wanted.text;
  };
  for (const Instance &instance : op_.instances) {
    if (std::all_of(instance.when.begin(), instance.when.end(), holds)) return instance;
  }
  std::string facts;
  for (const auto &[i, _] : op_.instances.at(0).when) {
    const Attr &attr = op_.attrs[i];
    const Value &value = attrs_.values_[i];
    append(facts, {facts.empty() ? " with " : ", ", attr.name, "=",
                   attr.kind == Kind::type ? name_of(types_[i]) : shown(attr, value, 0)});
  }
  throw Refusal(joined({op_.name, " has no compiled kernel for device cpu", facts}));
}

void Call::run() {
  opforge_view views[MOST_TENSORS];
  opforge_word words[MOST_TENSORS + MOST_ATTRS];
  const int count = op_.inputs.size() + op_.outputs.size();
  for (int i = 0; i < count; ++i) {
    const Tensor &tensor = tensors_[i];
    if (tensor.is_absent()) {
      words[i].view = nullptr;
    } else {
      views[i] = {tensor.data, tensor.rank, tensor.shape};
      words[i].view = &views[i];
    }
  }
  std::copy_n(attrs_.words_, attrs_.word_count_, words + count);
  if (const char *message = instance_->entry(words, nullptr)) {
    throw Failure(joined({op_.name, ": ", instance_->kernel, " raised: ", message}));
  }
}

}  // namespace opforge
