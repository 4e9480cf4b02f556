// Registers the ops with PyTorch's dispatcher, through its stable C interface.
#include "torch.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <string_view>

#include "op.h"

using Word = uint64_t;  // of a boxed call's stack, which owns what its words point to
using Status = int32_t;

extern "C" {
Status aoti_torch_library_init_fragment(const char *, const char *, uint32_t, void **);
Status aoti_torch_library_init_impl(const char *, const char *, const char *, uint32_t, void **);
Status aoti_torch_library_def(void *, const char *);
Status aoti_torch_library_impl(void *, const char *, void (*)(Word *, uint64_t, uint64_t));
Status aoti_torch_get_dtype(void *, int32_t *);
Status aoti_torch_get_dim(void *, int64_t *);
Status aoti_torch_get_sizes(void *, int64_t **);
Status aoti_torch_get_strides(void *, int64_t **);
Status aoti_torch_get_data_ptr(void *, void **);
Status aoti_torch_is_contiguous(void *, bool *);
Status aoti_torch_empty_strided(int64_t, const int64_t *, const int64_t *, int32_t, int32_t,
                                int32_t, void **);
Status aoti_torch_clone(void *, void **);
Status aoti_torch_copy_(void *, void *, int32_t);
Status aoti_torch_delete_tensor_object(void *);

// These came with 2.10. Before that, PyTorch itself refuses a string or a list.
#pragma weak torch_string_length
#pragma weak torch_string_c_str
#pragma weak torch_delete_string
#pragma weak torch_list_size
#pragma weak torch_list_get_item
#pragma weak torch_delete_list
Status torch_string_length(void *, size_t *);
Status torch_string_c_str(void *, const char **);
Status torch_delete_string(void *);
Status torch_list_size(void *, size_t *);
Status torch_list_get_item(void *, size_t, Word *);
Status torch_delete_list(void *);
}

namespace opforge::torch {
namespace {

constexpr int32_t CPU = 0;
// PyTorch's number for each DType. Its saved files hold them, so they never change.
constexpr int32_t CODES[] = {-1, 6, 7, 5, 15, 9, 10, 11, 1, 2, 3, 4, 0, 27, 28, 29};

DType dtype_of(int32_t code) {
  const auto found = std::find(std::begin(CODES), std::end(CODES), code);
  return found == std::end(CODES) ? DType::none : DType(found - CODES);
}

struct Failed {};

void must(Status status) {
  if (status) throw Failed();
}

template <typename T>
T ask(Status (*getter)(void *, T *), void *handle) {
  T answer;
  must(getter(handle, &answer));
  return answer;
}

struct Release {
  void operator()(void *tensor) const { aoti_torch_delete_tensor_object(tensor); }
};
using Owned = std::unique_ptr<void, Release>;

// An optional value is null, or a pointer to its word.
bool unbox(Word &word) {
  const std::unique_ptr<Word> box(reinterpret_cast<Word *>(word));
  if (box) word = *box;
  return bool(box);
}

void append(Value &value, Kind kind, Word word) {
  if (kind == Kind::float_) {
    std::memcpy(&value.reals.emplace_back(), &word, sizeof word);
  } else if (kind == Kind::type) {
    value.integers.push_back(int64_t(dtype_of(int32_t(word))));
  } else {
    value.integers.push_back(kind == Kind::bool_ ? word & 1 : word);
  }
}

Value take_attr(const Attr &attr, Word word) {
  Value value{true};
  void *handle = reinterpret_cast<void *>(word);
  if (attr.kind == Kind::string) {
    value.text.assign(ask(torch_string_c_str, handle), ask(torch_string_length, handle));
    torch_delete_string(handle);
  } else if (attr.is_list) {
    for (size_t i = 0, size = ask(torch_list_size, handle); i < size; ++i) {
      must(torch_list_get_item(handle, i, &word));
      append(value, attr.kind, word);
    }
    torch_delete_list(handle);
  } else {
    append(value, attr.kind, word);
  }
  return value;
}

// With no strides, it is row-major.
Owned empty(const Tensor &like, const int64_t *strides = nullptr) {
  int64_t dense[MOST_AXES], step = 1;
  for (int axis = like.rank; axis-- > 0; step *= std::max<int64_t>(like.shape[axis], 1)) {
    dense[axis] = step;
  }
  void *tensor;
  const int32_t code = CODES[int(like.dtype)];
  must(aoti_torch_empty_strided(like.rank, like.shape, strides ? strides : dense, code, CPU, 0,
                                &tensor));
  return Owned(tensor);
}

Owned copied(Owned target, void *source) {
  must(aoti_torch_copy_(target.get(), source, false));
  return target;
}

// The input whose layout a result takes, or -1. It must agree with `bridges/torch/layouts.py`.
int model_of(const Op &op, Call &call, int position) {
  const Arg &arg = op.outputs[position];
  const Tensor &y = call.output(position);
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    const Tensor &x = call.input(i);
    const char *pattern = op.inputs[i].pattern_text;
    const bool is_namesake = pattern && arg.pattern_text && !std::strcmp(pattern, arg.pattern_text);
    if (x.is_absent() || !(is_namesake || arg.derivative_of >= 0)) continue;
    if (std::equal(x.shape, x.shape + x.rank, y.shape, y.shape + y.rank)) return i;
  }
  return -1;
}

bool register_all() {
  void *definitions, *kernels;
  if (aoti_torch_library_init_fragment(NAMESPACE, "opforge", 0, &definitions)) return false;
  if (aoti_torch_library_init_impl(NAMESPACE, "CPU", "opforge", 0, &kernels)) return false;
  for (size_t i = 0; i < ops().size(); ++i) {
    // If the name is taken, its schema may be another, whose stack this code would misread.
    if (aoti_torch_library_def(definitions, schemas()[i].text)) continue;
    const std::string_view text = schemas()[i].text;
    const std::string name(text.substr(0, text.find('(')));
    aoti_torch_library_impl(kernels, name.c_str(), schemas()[i].boxed);
  }
  return true;
}

const bool is_registered = register_all();

void run(int index, Word *stack) {
  const Op &op = ops()[index];
  const int count = op.inputs.size();
  Owned inputs[MOST_TENSORS], copies[MOST_TENSORS], outputs[MOST_TENSORS];
  Word *next = stack;
  for (int i = 0; i < count; ++i, ++next) {
    if (!op.inputs[i].is_optional || unbox(*next)) inputs[i].reset(reinterpret_cast<void *>(*next));
  }
  std::vector<Value> given(op.attrs.size());
  for (const Argument &argument : schemas()[index].arguments) {
    Word word = *next++;
    if (argument.is_optional && !unbox(word)) continue;
    if (argument.attr < 0) torch_delete_list(reinterpret_cast<void *>(word));
    else given[argument.attr] = take_attr(op.attrs[argument.attr], word);
  }

  const Attrs attrs(op, std::move(given));
  Call call(attrs);
  for (int i = 0; i < count; ++i) {
    if (void *x = inputs[i].get()) {
      const int32_t code = ask(aoti_torch_get_dtype, x);
      if (dtype_of(code) == DType::none) call.refuse_dtype(i, "of type " + std::to_string(code));
      call.set_input(i, dtype_of(code), ask(aoti_torch_get_dim, x), ask(aoti_torch_get_sizes, x),
                     ask(aoti_torch_get_data_ptr, x));
    }
  }
  call.check();

  for (int i = 0; i < count; ++i) {
    if (!inputs[i] || ask(aoti_torch_is_contiguous, inputs[i].get())) continue;
    copies[i] = copied(empty(call.input(i)), inputs[i].get());
    call.input(i).data = ask(aoti_torch_get_data_ptr, copies[i].get());
  }
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    if (call.output(i).is_absent()) continue;
    outputs[i] = empty(call.output(i));
    call.output(i).data = ask(aoti_torch_get_data_ptr, outputs[i].get());
  }
  call.run();

  for (size_t i = 0; i < op.outputs.size(); ++i) {
    if (const int model = outputs[i] ? model_of(op, call, i) : -1; model >= 0 && copies[model]) {
      const Owned dense(ask(aoti_torch_clone, inputs[model].get()));  // laid out as by `empty_like`
      const int64_t *strides = ask(aoti_torch_get_strides, dense.get());
      outputs[i] = copied(empty(call.output(i), strides), outputs[i].get());
    }
  }
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    stack[i] = reinterpret_cast<Word>(outputs[i].release());
    const bool is_boxed = op.outputs[i].is_optional && stack[i];
    if (is_boxed) stack[i] = reinterpret_cast<Word>(new Word(stack[i]));
  }
}

}  // namespace

// Exceptions pass through the dispatcher to the caller.
void call(int index, Word *stack) try {
  run(index, stack);
} catch (const Failed &) {
  throw Failure(ops()[index].name + std::string(": PyTorch could not allocate or read a tensor"));
}

}  // namespace opforge::torch
