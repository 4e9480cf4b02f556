// Makes each op of this library an op of TensorFlow, when `tf.load_op_library` loads it.
// docs/native.md gives the form of a node, which `bridges/tensorflow/native.py` writes.
#include <link.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <memory>

#include "op.h"
#include "tensorflow_api.h"

namespace opforge {
namespace {

using std::string;

// ---- Types and statuses

struct Type {
  int code;
  const char *in_arg, *in_attr;
};

// In the order of DType.
constexpr Type TYPES[] = {
    {0, "", ""},
    {1, "float", "DT_FLOAT"},         {2, "double", "DT_DOUBLE"},
    {19, "half", "DT_HALF"},          {14, "bfloat16", "DT_BFLOAT16"},
    {8, "complex64", "DT_COMPLEX64"}, {18, "complex128", "DT_COMPLEX128"},
    {10, "bool", "DT_BOOL"},
    {6, "int8", "DT_INT8"},           {5, "int16", "DT_INT16"},
    {3, "int32", "DT_INT32"},         {9, "int64", "DT_INT64"},
    {4, "uint8", "DT_UINT8"},         {17, "uint16", "DT_UINT16"},
    {22, "uint32", "DT_UINT32"},      {23, "uint64", "DT_UINT64"},
};

[[noreturn]] void refuse(const Op &op, const string &problem) {
  throw Refusal(op.name + (": " + problem));
}

DType dtype_of(const Op &op, int code) {
  for (const Type &type : TYPES) {
    if (code && type.code == code) return DType(&type - TYPES);
  }
  refuse(op, "compiled code lacks TensorFlow's dtype number " + std::to_string(code));
}

class Status {
 public:
  operator TF_Status *() const { return status_.get(); }

  void check() const {
    if (TF_GetCode(*this)) throw std::runtime_error(TF_Message(*this));
  }

  // One of TensorFlow's own, such as a lack of memory, keeps its code.
  TF_Status *with(const std::exception &error) const {
    constexpr int INVALID_ARGUMENT = 3;
    if (!TF_GetCode(*this)) TF_SetStatus(*this, INVALID_ARGUMENT, error.what());
    return *this;
  }

 private:
  std::unique_ptr<TF_Status, void (*)(TF_Status *)> status_{TF_NewStatus(), TF_DeleteStatus};
};

// ---- Attrs as text, since TensorFlow's floats have 32 bits and its attrs are never None

template <typename Number>
string text_of(const std::vector<Number> &numbers) {
  string text;
  for (const Number number : numbers) {
    char digits[32];
    text += text.empty() ? "" : ",";
    text.append(digits, std::to_chars(digits, digits + sizeof digits, number).ptr);
  }
  return text;
}

template <typename Number>
bool parse(const string &text, std::vector<Number> &numbers) {
  for (const char *at = text.data(), *end = at + text.size(); at != end;) {
    if (!numbers.empty() && *at++ != ',') return false;
    const auto [next, error] = std::from_chars(at, end, numbers.emplace_back());
    if (error != std::errc()) return false;
    at = next;
  }
  return true;
}

Value parsed(const Op &op, const Attr &attr, const string &text) {
  if (attr.kind == Kind::string) return {true, {}, {}, text};
  Value value{true};
  bool fits = attr.kind == Kind::float_ ? parse(text, value.reals) : parse(text, value.integers);
  if (attr.kind == Kind::bool_) fits = text == "0" || text == "1";
  if (!fits) refuse(op, "attr " + string(attr.name) + " is not the text of a value of its type");
  return value;
}

string in_quotes(const string &text) {
  string result;
  for (const unsigned char letter : text) {
    char escape[5];
    result.append(escape, std::snprintf(escape, sizeof escape, "\\%03o", letter));
  }
  return "'" + result + "'";
}

// ---- An op, as TensorFlow knows it

constexpr char MARK[] = "opforge_declaration", BUILD[] = "_opforge_build";

// The attr whose length tells whether the arg is there, or nothing if it always is.
string list_attr(const Op &op, const Arg &arg) {
  if (arg.derivative_of >= 0) return list_attr(op, op.inputs[arg.derivative_of]);
  if (arg.is_optional) return "opforge_type_of_" + string(arg.name);
  const bool may_be_unset = arg.type_attr >= 0 && op.attrs[arg.type_attr].may_be_unset;
  return may_be_unset ? op.attrs[arg.type_attr].name : "";
}

string spec_of(const Op &op, const Arg &arg) {
  const int attr = arg.type_attr;
  const char *type = attr < 0 ? TYPES[int(arg.dtype)].in_arg : op.attrs[attr].name;
  const string list = list_attr(op, arg);
  return arg.name + (": " + (list.empty() ? type : list));
}

// What is allowed is left to `Attrs`, whose messages are the declaration's.
string spec_of(const Attr &attr) {
  const Value &fallback = attr.fallback;
  const auto spec = [&](const char *type, const string &value) {
    const bool has_default = fallback.is_set || attr.may_be_unset;
    return attr.name + (": " + (type + (has_default ? " = " + value : "")));
  };
  const int64_t first = fallback.integers.empty() ? 0 : fallback.integers[0];
  if (attr.kind == Kind::type) {
    const string dtype = TYPES[first].in_attr;
    return attr.may_be_unset ? spec("list(type) >= 0", "[" + dtype + "]") : spec("type", dtype);
  }
  if (attr.may_be_unset) return spec("list(string) >= 0", "[]");
  switch (attr.kind) {
    case Kind::string: return spec("string", in_quotes(fallback.text));
    case Kind::float_: return spec("string", in_quotes(text_of(fallback.reals)));
    case Kind::bool_: return spec("bool", first ? "true" : "false");
    default: break;
  }
  const string numbers = text_of(fallback.integers);
  return attr.is_list ? spec("list(int) >= 0", "[" + numbers + "]") : spec("int", numbers);
}

// The bridge puts a hash of the build after an op's name. `Op#1f` is registered as `Op_1f`.
// `Op@1f` is registered as `Op`, and then refuses the nodes that were traced with another build.
struct Definition {
  explicit Definition(const Op &described) : op(described) {
    const string whole = op.name;
    const size_t end = std::min(whole.find_first_of("#@"), whole.size());
    type = name = whole.substr(0, end);
    op.name = name.c_str();
    if (whole[end] == '#') type += "_" + whole.substr(end + 1);
    if (whole[end] == '@') build = whole.substr(end + 1);
    for (const Attr &attr : op.attrs) attrs.push_back(spec_of(attr));
    for (const Arg &arg : op.inputs) {
      inputs.push_back(spec_of(op, arg));
      if (!arg.is_optional || arg.derivative_of >= 0) continue;
      attrs.push_back(list_attr(op, arg) + ": list(type) >= 0");
    }
    for (const Arg &arg : op.outputs) outputs.push_back(spec_of(op, arg));
    mark = type + " " + std::to_string(checksum());
  }

  bool has_effects() const { return op.is_stateful || op.outputs.empty(); }

  uint64_t checksum() const {
    uint64_t sum = has_effects();
    for (const auto *specs : {&attrs, &inputs, &outputs}) {
      for (const string &spec : *specs) {
        for (const unsigned char letter : spec + ";") sum = (sum ^ letter) * 0x100000001b3;
      }
      ++sum;
    }
    return sum;
  }

  Op op;
  string name, type, build;
  std::vector<string> attrs, inputs, outputs;
  string mark;  // tells a node's kernel which op it serves, and that TensorFlow has these specs
};

// It is never destroyed, since TensorFlow's threads may outlast `main`.
auto &definitions = *new std::vector<const Definition *>;

// ---- A node

class AttrReader {
 public:
  AttrReader(TF_OpKernelConstruction *node, const Status &status) : node_(node), status_(status) {}

  // TensorFlow keeps the first definition of a name, whichever library's kernel it chooses.
  const Op &op() const {
    if (!has(MARK)) throw Refusal("an op that opforge built has the name of one of TensorFlow's");
    const string mark = text(MARK);
    for (const Definition *definition : definitions) {
      if (definition->mark != mark) continue;
      if (!definition->build.empty() && has(BUILD) && text(BUILD) != definition->build) {
        refuse(definition->op, "since this graph was traced inside of.deployable(), another op "
                               "or kernel has taken the name. Trace it again");
      }
      return definition->op;
    }
    throw Refusal(mark.substr(0, mark.find(' ')) + ": the library that was loaded last declares "
                  "this op otherwise than the graph or an earlier library does");
  }

  bool has_item(const Op &op, const string &list) const {
    const int32_t items = size(list.c_str()).items;
    if (items > 1) refuse(op, "attr " + list + " has more than one item");
    return items == 1;
  }

  Value value(const Op &op, const Attr &attr) const {
    if (attr.may_be_unset && !has_item(op, attr.name)) return {};
    if (attr.kind == Kind::type) return {true, {int64_t(dtype_of(op, type(attr)))}};
    if (attr.may_be_unset) return parsed(op, attr, only_text(attr.name));
    const bool is_text = attr.kind == Kind::float_ || attr.kind == Kind::string;
    return is_text ? parsed(op, attr, text(attr.name)) : Value{true, integers(attr)};
  }

 private:
  struct Size {
    int32_t items, bytes;
  };

  bool has(const char *name) const { return TF_OpKernelConstruction_HasAttr(node_, name, status_); }

  template <typename Getter, typename... Places>
  void get(Getter getter, const char *name, Places... places) const {
    getter(node_, name, places..., status_);
    status_.check();
  }

  Size size(const char *name) const {
    Size size;
    get(TF_OpKernelConstruction_GetAttrSize, name, &size.items, &size.bytes);
    return {std::max(size.items, 0), std::max(size.bytes, 0)};
  }

  int type(const Attr &attr) const {
    int code = 0;
    if (attr.may_be_unset) get(TF_OpKernelConstruction_GetAttrTypeList, attr.name, &code, 1);
    else get(TF_OpKernelConstruction_GetAttrType, attr.name, &code);
    return code;
  }

  std::vector<int64_t> integers(const Attr &attr) const {
    if (attr.kind == Kind::bool_) {
      unsigned char flag = 0;
      get(TF_OpKernelConstruction_GetAttrBool, attr.name, &flag);
      return {flag != 0};
    }
    std::vector<int64_t> numbers(attr.is_list ? size(attr.name).items : 1);
    int64_t *first = numbers.data();
    if (!attr.is_list) get(TF_OpKernelConstruction_GetAttrInt64, attr.name, first);
    else get(TF_OpKernelConstruction_GetAttrInt64List, attr.name, first, numbers.size());
    return numbers;
  }

  string text(const char *name) const {
    string text(size(name).bytes, 0);
    get(TF_OpKernelConstruction_GetAttrString, name, text.data(), text.size());
    return text;
  }

  string only_text(const char *name) const {
    string text(size(name).bytes, 0);
    char *start;
    size_t length;
    get(TF_OpKernelConstruction_GetAttrStringList, name, &start, &length, 1, text.data(),
        text.size());
    return text;
  }

  TF_OpKernelConstruction *node_;
  const Status &status_;
};

class Node {
 public:
  Node(const Op &op, const AttrReader &reader) : op_(op), attrs_(op, values(op, reader)) {
    for (const auto *args : {&op.inputs, &op.outputs}) {
      for (const Arg &arg : *args) {
        const string list = list_attr(op, arg);
        is_there_.push_back(list.empty() || reader.has_item(op, list));
      }
    }
  }

  void run(TF_OpKernelContext *context, const Status &status) const {
    Call call(attrs_);
    Held held[MOST_TENSORS];
    const int count = op_.inputs.size();
    for (int i = 0, position = 0; i < count; ++i) {
      if (!is_there_[i]) continue;
      TF_GetInput(context, position++, &held[i].tensor, status);
      status.check();
      set_input(call, i, held[i]);
    }
    call.check();
    for (int i = 0, position = 0; i < int(op_.outputs.size()); ++i) {
      Tensor &output = call.output(i);
      const int code = is_there_[count + i] ? TF_ExpectedOutputDataType(context, position) : 0;
      if (code != TYPES[int(output.dtype)].code) {
        refuse(op_, "the node has a wrong type for output " + string(op_.outputs[i].name));
      }
      if (output.is_absent()) continue;
      held[count + i].tensor = TF_AllocateOutput(context, position++, code, output.shape,
                                                 output.rank, output.bytes(), status);
      status.check();
      output.data = held[count + i].data();
    }
    call.run();
  }

 private:
  struct Held {
    TF_Tensor *tensor = nullptr;

    ~Held() {
      if (tensor) TF_DeleteTensor(tensor);
    }

    // An empty tensor has no buffer to ask.
    void *data() const { return TF_TensorElementCount(tensor) ? TF_TensorData(tensor) : nullptr; }
  };

  static std::vector<Value> values(const Op &op, const AttrReader &reader) {
    std::vector<Value> values;
    for (const Attr &attr : op.attrs) values.push_back(reader.value(op, attr));
    return values;
  }

  void set_input(Call &call, int position, const Held &input) const {
    const DType dtype = dtype_of(op_, TF_TensorType(input.tensor));
    const int rank = TF_NumDims(input.tensor);  // `call` refuses too many
    int64_t shape[MOST_AXES];
    for (int i = 0; i < std::min(rank, MOST_AXES); ++i) shape[i] = TF_Dim(input.tensor, i);
    call.set_input(position, dtype, rank, shape, input.data());
  }

  const Op &op_;
  const Attrs attrs_;
  std::vector<bool> is_there_;  // for each input and output
};

// ---- What TensorFlow calls

void *create(TF_OpKernelConstruction *node) {
  const Status status;
  try {
    const AttrReader reader(node, status);
    return new Node(reader.op(), reader);
  } catch (const std::exception &error) {
    TF_OpKernelConstruction_Failure(node, status.with(error));
    return nullptr;
  }
}

void compute(void *node, TF_OpKernelContext *context) {
  const Status status;
  try {
    static_cast<const Node *>(node)->run(context, status);
  } catch (const std::exception &error) {
    TF_OpKernelContext_Failure(context, status.with(error));
  }
}

void destroy(void *node) { delete static_cast<Node *>(node); }

// Two kernels of one op with equal priorities would both be unusable. So a library yields to those
// that are loaded after it, and always to TensorFlow's own kernels, whose priority is 0.
int32_t priority() {
  unsigned long long loads = 0;
  const auto count = [](dl_phdr_info *info, size_t, void *loads) {
    *static_cast<unsigned long long *>(loads) = info->dlpi_adds;
    return 1;
  };
  dl_iterate_phdr(count, &loads);
  return -(1 << 30) + int32_t(loads);
}

// A fault in the definition is an error of the function that loads the library.
void add(const Definition &definition) {
  const char *type = definition.type.c_str();
  const string mark = MARK + (": string = " + in_quotes(definition.mark));
  TF_OpDefinitionBuilder *op = TF_NewOpDefinitionBuilder(type);
  for (const string &spec : definition.inputs) TF_OpDefinitionBuilderAddInput(op, spec.c_str());
  for (const string &spec : definition.outputs) TF_OpDefinitionBuilderAddOutput(op, spec.c_str());
  for (const string &spec : definition.attrs) TF_OpDefinitionBuilderAddAttr(op, spec.c_str());
  TF_OpDefinitionBuilderAddAttr(op, mark.c_str());
  TF_OpDefinitionBuilderSetIsStateful(op, definition.has_effects());
  // The C API lets a shape function read no int attr, so the graph's author states the shapes.
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
  TF_RegisterOpDefinition(op, Status());

  TF_KernelBuilder *kernel = TF_NewKernelBuilder(type, "CPU", create, compute, destroy);
  TF_KernelBuilder_Priority(kernel, priority());
  TF_RegisterKernelBuilder(type, kernel, Status());
}

const bool is_loaded = [] {
  for (const Op &op : ops()) definitions.push_back(new Definition(op));
  for (const Definition *definition : definitions) add(*definition);
  return true;
}();

}  // namespace
}  // namespace opforge
