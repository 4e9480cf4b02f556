// Registers each op with ONNX Runtime, for the nodes that `formats/onnx/custom.py` writes.
#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstring>
#include <memory>
#include <optional>

#include "onnxruntime_api.h"
#include "op.h"

namespace opforge {
namespace {

using std::string, std::vector;

// By ONNX's code for each.
constexpr DType DTYPES[] = {
    DType::none,   DType::float32,   DType::uint8,      DType::int8,
    DType::uint16, DType::int16,     DType::int32,      DType::int64,
    DType::none,   DType::bool_,     DType::float16,    DType::float64,
    DType::uint32, DType::uint64,    DType::complex64,  DType::complex128,
    DType::bfloat16,
};
constexpr int STRING_CODE = 8;

DType dtype_of(int64_t code) { return size_t(code) < std::size(DTYPES) ? DTYPES[code] : DTYPES[0]; }
int code_of(DType dtype) { return std::find(DTYPES, std::end(DTYPES), dtype) - DTYPES; }

string name_of_code(int64_t code) {
  return code == STRING_CODE ? "string" : "ONNX's element type " + std::to_string(code);
}

bool runtime_has(DType dtype) {
  return dtype != DType::none && dtype != DType::complex64 && dtype != DType::complex128;
}

[[noreturn]] void refuse(const Op &op, const string &fault) {
  throw Refusal(op.name + (": " + fault));
}

// A node may stop before the residuals, and an absent result leaves no gap.
size_t required_outputs(const Op &op) {
  const auto may_lack = [](const Arg &arg) { return arg.is_optional || arg.is_residual; };
  return std::find_if(op.outputs.begin(), op.outputs.end(), may_lack) - op.outputs.begin();
}

template <typename Work>
ort::Status *status_of(Work work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const Refusal &error) {
    return ort::create_status(ort::INVALID_ARGUMENT, error.what());
  } catch (const std::exception &error) {
    return ort::create_status(ort::FAIL, error.what());
  }
}

// ---- Attrs. A kernel and shape inference each have their own way to a node's attributes.

// An attribute's elements, or nothing if the node lacks it.
using Bytes = std::optional<string>;

struct WrongType : std::exception {};

template <typename Element, typename Getter>
string array_from(Getter get, const ort::KernelInfo *node, const char *name) {
  size_t count = 0;
  get(node, name, nullptr, &count);
  vector<Element> elements(count + 1);
  get(node, name, elements.data(), &count);
  return string(reinterpret_cast<char *>(elements.data()), count * sizeof(Element));
}

template <typename Element, typename Getter>
string scalar_from(Getter get, const ort::KernelInfo *node, const char *name) {
  Element element;
  get(node, name, &element);
  return string(reinterpret_cast<char *>(&element), sizeof element);
}

string stored(const ort::KernelInfo *node, const char *name, ort::AttributeType type) {
  if (type == ort::INT) return scalar_from<int64_t>(ort::int_attribute, node, name);
  if (type == ort::FLOAT) return scalar_from<float>(ort::float_attribute, node, name);
  if (type == ort::INTS) return array_from<int64_t>(ort::ints_attribute, node, name);
  if (type == ort::FLOATS) return array_from<float>(ort::floats_attribute, node, name);
  return array_from<char>(ort::string_attribute, node, name);  // with a final zero
}

bool is_tensor(const ort::KernelInfo *node, const char *name) try {
  ort::Allocator *allocator;
  ort::TensorValue *value;
  ort::default_allocator(&allocator);
  ort::tensor_attribute(node, name, allocator, &value);
  ort::release_value(value);
  return true;
} catch (const ort::Error &) {
  return false;
}

// Each getter is tried, since that of a list takes any other type for an empty list.
Bytes attribute(const ort::KernelInfo *node, const char *name, ort::AttributeType wanted) {
  Bytes bytes;
  for (const auto type : {ort::INT, ort::FLOAT, ort::STRING, ort::INTS, ort::FLOATS}) {
    try {
      const string found = stored(node, name, type);
      if (type == wanted) bytes = found.substr(0, found.size() - (type == ort::STRING));
      else if (!found.empty()) throw WrongType{};
    } catch (const ort::Error &error) {
      // Only its text tells this error from that for another type.
      if (std::strstr(error.what(), "No attribute")) return std::nullopt;
    }
  }
  if (!bytes || is_tensor(node, name)) throw WrongType{};
  return bytes;
}

Bytes attribute(const ort::ShapeContext *node, const char *name, ort::AttributeType type) {
  ort::Attribute *found = nullptr;
  ort::release_status(ort::find_attribute(node, name, &found));
  if (!found) return std::nullopt;
  ort::AttributeType actual;
  ort::attribute_type(found, &actual);
  if (actual != type) throw WrongType{};
  size_t size = 0;
  vector<int64_t> buffer(1);
  ort::release_status(ort::read_attribute(found, type, buffer.data(), 0, &size));
  buffer.resize(size / sizeof(int64_t) + 1);
  if (auto *status = ort::read_attribute(found, type, buffer.data(), size, &size)) {
    throw ort::Error(status);
  }
  return string(reinterpret_cast<char *>(buffer.data()), size);
}

template <typename Element>
vector<Element> elements_of(const string &bytes) {
  vector<Element> elements(bytes.size() / sizeof(Element));
  std::copy(bytes.begin(), bytes.end(), reinterpret_cast<char *>(elements.data()));
  return elements;
}

vector<double> numbers_in(const string &text) {
  vector<double> numbers;
  for (size_t start = 0; start < text.size();) {
    const auto [end, error] =
        std::from_chars(&text[start], &text[text.size()], numbers.emplace_back());
    if (error != std::errc() || (*end && *end != ' ')) return {};
    start = end - text.data() + 1;
  }
  return numbers;
}

// What `exact` says, unless another tool has changed the floats since. Otherwise each is the
// shortest decimal that rounds to it, as when opforge loads the file.
vector<double> widened(const vector<float> &floats, const Bytes &exact) {
  const auto agree = [](float a, double b) { return a == float(b) || (a != a && b != b); };
  const vector<double> said = numbers_in(exact.value_or(""));
  if (std::equal(floats.begin(), floats.end(), said.begin(), said.end(), agree)) return said;
  string text;
  for (float number : floats) {
    char digits[32];
    const auto format = std::chars_format::scientific;
    text.append(digits, std::to_chars(digits, std::end(digits), number, format).ptr) += ' ';
  }
  return numbers_in(text);
}

template <typename Node>
Value value_of(const Op &op, const Attr &attr, const Node *node) {
  const auto read = [&](const string &name, ort::AttributeType type) {
    constexpr const char *NAMES[] = {"", "INT", "INTS", "FLOAT", "FLOATS", "STRING"};
    try {
      return attribute(node, name.c_str(), type);
    } catch (const WrongType &) {
      refuse(op, "attr " + name + " must be an attribute of type " + NAMES[type]);
    }
  };
  const bool is_text = attr.kind == Kind::string, is_real = attr.kind == Kind::float_;
  const int scalar = is_text ? ort::STRING : is_real ? ort::FLOAT : ort::INT;
  const Bytes bytes = read(attr.name, ort::AttributeType(scalar + attr.is_list));
  if (!bytes) return {};
  if (is_text) return {true, {}, {}, *bytes};
  if (is_real) {
    const Bytes exact = read(string("__") + attr.name, ort::STRING);
    return {true, {}, widened(elements_of<float>(*bytes), exact)};
  }
  Value value{true, elements_of<int64_t>(*bytes)};
  const string subject = string("attr ") + attr.name + " is ";
  if (attr.kind == Kind::type) {
    const int64_t code = value.integers[0];
    if (dtype_of(code) == DType::none) {
      refuse(op, subject + name_of_code(code) + ", which compiled code lacks");
    }
    value.integers[0] = int64_t(dtype_of(code));
  } else if (attr.kind == Kind::bool_ && uint64_t(value.integers[0]) > 1) {
    refuse(op, subject + std::to_string(value.integers[0]) + ", but must be a bool");
  }
  return value;
}

template <typename Node>
vector<Value> values_of(const Op &op, const Node *node) {
  if (attribute(node, "__opforge.label", ort::STRING)) {
    refuse(op, "the node asks for a kernel with a label, and the library has none");
  }
  vector<Value> values;
  for (const Attr &attr : op.attrs) values.push_back(value_of(op, attr, node));
  return values;
}

// ---- Running a node.

void set_input(Call &call, size_t position, int code, size_t rank, const int64_t *shape,
               const void *data) {
  if (dtype_of(code) == DType::none) call.refuse_dtype(position, name_of_code(code));
  call.set_input(position, dtype_of(code), rank, shape, data);
}

class Kernel {
 public:
  Kernel(const Op &op, const ort::KernelInfo *node) : attrs_(op, values_of(op, node)) {
    ort::count_inputs(node, &input_count_);
    ort::count_outputs(node, &output_count_);
  }

  void compute(ort::Context *context) const {
    const Op &op = attrs_.op;
    Call call(attrs_);
    for (size_t i = 0; i < std::min(input_count_, op.inputs.size()); ++i) {
      ort::TensorValue *value = nullptr;
      ort::get_input(context, i, &value);
      if (!value) continue;
      const Parts parts(value);
      set_input(call, i, parts.code, parts.rank, parts.shape, parts.data);
    }
    call.check();

    vector<std::unique_ptr<char[]>> unread;  // the results that the node leaves out
    for (size_t i = 0, slot = 0; i < op.outputs.size(); ++i) {
      Tensor &tensor = call.output(i);
      if (tensor.is_absent()) continue;
      ort::TensorValue *value = nullptr;
      if (slot < output_count_) ort::get_output(context, slot++, tensor.shape, tensor.rank, &value);
      if (!value) {
        tensor.data = unread.emplace_back(new char[tensor.bytes()]).get();
      } else if (const Parts parts(value); dtype_of(parts.code) == tensor.dtype) {
        tensor.data = parts.data;
      } else {
        refuse(op, string("output ") + op.outputs[i].name + " is " + name_of(tensor.dtype) +
                       ", but ONNX Runtime has inferred " + name_of(dtype_of(parts.code)));
      }
    }
    call.run();
  }

 private:
  struct Parts {
    explicit Parts(ort::TensorValue *value) {
      ort::get_layout(value, &code, &shape, &rank);
      ort::get_data(value, &data);
    }

    int code;
    size_t rank;
    const int64_t *shape;
    void *data;
  };

  Attrs attrs_;
  size_t input_count_, output_count_;
};

// ---- Telling the graph the outputs' shapes. A fault is left for the kernel to report.

class Inference {
 public:
  Inference(const Op &op, ort::ShapeContext *node)
      : op_(op), node_(node), attrs_(op, values_of(op, node)), call_(attrs_) {}

  void run() {
    size_t count;
    ort::count_input_infos(node_, &count);
    for (size_t i = 0; i < std::min(count, op_.inputs.size()); ++i) {
      if (!read_input(i)) return;
    }
    call_.check();
    // Nothing tells whether the node has the others, and ONNX Runtime does not check the index.
    for (size_t i = 0; i < required_outputs(op_); ++i) write_output(i, call_.output(i));
  }

 private:
  // False if its rank may be unknown, since that arrives as a rank of 0.
  bool read_input(size_t position) {
    ort::TensorInfo *info;
    int code;
    size_t rank;
    ort::get_input_info(node_, position, &info);
    ort::get_element_type(info, &code);
    ort::get_rank(info, &rank);
    const Arg &arg = op_.inputs[position];
    if (rank == 0 && !(arg.pattern_text && arg.pattern.empty())) return false;
    vector<int64_t> sizes(rank);
    vector<const char *> names(rank);
    ort::get_sizes(info, sizes.data(), rank);
    ort::get_symbols(info, names.data(), rank);
    for (size_t axis = 0; axis < rank; ++axis) {
      if (sizes[axis] < 0) sizes[axis] = names[axis] && *names[axis] ? symbol(names[axis]) : -1;
    }
    set_input(call_, position, code, rank, sizes.data(), nullptr);
    return true;
  }

  void write_output(size_t slot, Tensor &tensor) {
    // With no name, ONNX Runtime would take -1 for the size itself.
    static std::atomic<int64_t> unnamed;
    for (int axis = 0; axis < tensor.rank; ++axis) {
      int64_t &size = tensor.shape[axis];
      if (size == -1) size = symbol(op_.name + ("." + std::to_string(unnamed++)));
    }
    vector<const char *> names(tensor.rank, "");
    for (int axis = 0; axis < tensor.rank; ++axis) {
      int64_t &size = tensor.shape[axis];
      if (size < 0) names[axis] = symbols_[-2 - std::exchange(size, -1)].c_str();
    }
    ort::TensorInfo *info;
    ort::create_tensor_info(&info);
    const std::unique_ptr<ort::TensorInfo, void (*)(ort::TensorInfo *)> owner(
        info, ort::release_tensor_info);
    ort::set_element_type(info, code_of(tensor.dtype));
    ort::set_sizes(info, tensor.shape, tensor.rank);
    ort::set_symbols(info, names.data(), tensor.rank);
    ort::set_output_info(node_, slot, info);
  }

  int64_t symbol(const string &name) {
    const size_t index = std::find(symbols_.begin(), symbols_.end(), name) - symbols_.begin();
    if (index == symbols_.size()) symbols_.push_back(name);
    return -2 - int64_t(index);
  }

  const Op &op_;
  ort::ShapeContext *node_;
  Attrs attrs_;
  Call call_;
  vector<string> symbols_;
};

// ---- Registering.

// A dtype for each attr that is the type of an output, and none for the other attrs.
using Types = vector<DType>;

// ONNX Runtime learns the outputs' types by matching the inputs' against an op's variants. Any
// input that is not needed for that takes any type, so that the declaration's checks refuse it.
struct Variant : ort::CustomOp {
  Variant(const Op &op, Types types) : CustomOp(), op(op), types(std::move(types)) {
    name = [](Self self) { return of(self).op.name; };
    provider = [](Self) { return "CPUExecutionProvider"; };
    first_opset = last_opset = [](Self) { return 1; };
    input_count = [](Self self) { return of(self).op.inputs.size(); };
    output_count = [](Self self) { return of(self).op.outputs.size(); };
    input_type = [](Self self, size_t i) { return code_of(of(self).input_dtype(i)); };
    output_type = [](Self self, size_t i) { return code_of(of(self).output_dtype(i)); };
    input_memory = [](Self, size_t) { return 0; };
    input_presence = [](Self self, size_t i) {
      return of(self).op.inputs[i].is_optional ? ort::OPTIONAL : ort::REQUIRED;
    };
    output_presence = [](Self self, size_t i) {
      return i < required_outputs(of(self).op) ? ort::REQUIRED : ort::OPTIONAL;
    };
    create = [](Self self, ort::Table, const ort::KernelInfo *node, void **kernel) {
      *kernel = nullptr;
      return status_of([&] { *kernel = new Kernel(of(self).op, node); });
    };
    compute = [](void *kernel, ort::Context *context) {
      return status_of([&] { static_cast<Kernel *>(kernel)->compute(context); });
    };
    destroy = [](void *kernel) { delete static_cast<Kernel *>(kernel); };
    infer_shapes = [](Self self, ort::ShapeContext *node) -> ort::Status * {
      ort::release_status(status_of([&] { Inference(of(self).op, node).run(); }));
      return nullptr;
    };
  }

  DType input_dtype(size_t position) const {
    const int attr = op.inputs[position].type_attr;
    const auto decides = [=](const Arg &arg) { return arg.type_attr == attr && !arg.is_optional; };
    const bool is_decided = std::any_of(op.inputs.data(), &op.inputs[position], decides);
    return attr < 0 || is_decided ? DType::none : types[attr];
  }

  DType output_dtype(size_t position) const {
    const Arg &arg = op.outputs[position];
    return arg.type_attr < 0 ? arg.dtype : types[arg.type_attr];
  }

  using Self = const ort::CustomOp *;
  static const Variant &of(Self self) { return *static_cast<const Variant *>(self); }

  const Op &op;
  Types types;
};

// The default comes first, since ONNX Runtime takes the first variant that fits the inputs.
vector<DType> choices_for(const Op &op, int attr, bool is_generous) {
  const auto is_among = [](const Value &value, DType dtype) {
    return value.is_set && DType(value.integers[0]) == dtype;
  };
  vector<DType> choices;
  for (DType dtype : DTYPES) {
    // With no variant for float16, ONNX Runtime would cast it and run that for float32.
    bool is_wanted = is_generous || dtype == DType::float16;
    for (const Instance &instance : op.instances) {
      for (const auto &[i, value] : instance.when) is_wanted |= i == attr && is_among(value, dtype);
    }
    if (!is_wanted || !runtime_has(dtype)) continue;
    const bool is_default = is_among(op.attrs[attr].fallback, dtype);
    choices.insert(is_default ? choices.begin() : choices.end(), dtype);
  }
  return choices;
}

// While they are few, they include the dtypes that the op refuses, so that it can say why.
vector<Types> types_of(const Op &op) {
  vector<Types> found{Types(op.attrs.size())};
  for (const Arg &arg : op.outputs) {
    const int attr = arg.type_attr;
    if (attr < 0 && !runtime_has(arg.dtype)) return {};
    if (attr < 0 || found[0][attr] != DType::none) continue;
    const vector<DType> choices = choices_for(op, attr, found.size() < std::size(DTYPES));
    for (Types &types : std::exchange(found, {})) {
      for (DType dtype : choices) types[attr] = dtype, found.push_back(types);
    }
  }
  return found;
}

ort::Domain *create_domain() {
  static vector<Variant> variants;
  variants.clear();
  for (const Op &op : ops()) {
    for (Types &types : types_of(op)) variants.emplace_back(op, std::move(types));
  }
  ort::Domain *domain;
  ort::create_domain("opforge", &domain);
  for (const Variant &variant : variants) ort::add_op(domain, &variant);
  return domain;
}

}  // namespace

extern "C" __attribute__((visibility("default")))
ort::Status *RegisterCustomOps(ort::Options *options, const ort::ApiBase *base) {
  const ort::Table api = base->get_api(ort::API_VERSION), oldest = api ? api : base->get_api(1);
  static const ort::Table first = ort::table = oldest;
  return status_of([&] {
    if (!api) throw Failure("a library from opforge needs ONNX Runtime 1.24 or later");
    if (api != first) throw Failure("a library from opforge serves one copy of ONNX Runtime");
    static ort::Domain *const domain = create_domain();
    ort::add_domain(options, domain);
  });
}

}  // namespace opforge
