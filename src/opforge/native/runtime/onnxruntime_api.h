// The little of ONNX Runtime's C API that the adapter needs. Its tables only ever grow at the end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>

namespace opforge::ort {

struct Allocator;
struct Attribute;
struct Context;
struct Domain;
struct KernelInfo;
struct Options;
struct ShapeContext;
struct Status;
struct TensorInfo;
struct TensorValue;

constexpr uint32_t API_VERSION = 24;  // of ONNX Runtime 1.24

enum ErrorCode : int { FAIL = 1, INVALID_ARGUMENT };
enum AttributeType : int { INT = 1, INTS, FLOAT, FLOATS, STRING };
enum Presence : int { REQUIRED, OPTIONAL };

using Table = void *const *;

struct ApiBase {
  Table (*get_api)(uint32_t version);  // null if the runtime is older
};

inline Table table;

// The function in one slot of the table.
template <int slot, typename Result, typename... Parameters>
Result function(Parameters... arguments) {
  return reinterpret_cast<Result (*)(Parameters...)>(table[slot])(arguments...);
}

constexpr auto create_status = function<0, Status *, ErrorCode, const char *>;
constexpr auto message_of = function<2, const char *, const Status *>;
constexpr auto release_status = function<93, void, Status *>;
constexpr auto release_value = function<96, void, TensorValue *>;
constexpr auto release_tensor_info = function<99, void, TensorInfo *>;

struct Error : std::runtime_error {
  explicit Error(Status *status) : runtime_error(message_of(status)) { release_status(status); }
};

// One that returns a status, which this throws.
template <int slot, typename... Parameters>
void checked(Parameters... arguments) {
  if (Status *status = function<slot, Status *>(arguments...)) throw Error(status);
}

struct CustomOp {
  uint32_t version = 17;  // which says that the fields end here
  void *create_without_status = nullptr;
  const char *(*name)(const CustomOp *);
  const char *(*provider)(const CustomOp *);
  int (*input_type)(const CustomOp *, size_t);
  size_t (*input_count)(const CustomOp *);
  int (*output_type)(const CustomOp *, size_t);
  size_t (*output_count)(const CustomOp *);
  void *compute_without_status = nullptr;
  void (*destroy)(void *kernel);
  Presence (*input_presence)(const CustomOp *, size_t);
  Presence (*output_presence)(const CustomOp *, size_t);
  int (*input_memory)(const CustomOp *, size_t);
  void *for_variadic_args[4] = {};
  Status *(*create)(const CustomOp *, Table, const KernelInfo *, void **kernel);
  Status *(*compute)(void *kernel, Context *);
  Status *(*infer_shapes)(const CustomOp *, ShapeContext *);
  int (*first_opset)(const CustomOp *);
  int (*last_opset)(const CustomOp *);
};

constexpr auto create_domain = checked<26, const char *, Domain **>;
constexpr auto add_op = checked<27, Domain *, const CustomOp *>;
constexpr auto add_domain = checked<28, Options *, Domain *>;

// While a kernel is made. Given no buffer, a getter says how large one must be.
using Name = const char *;
constexpr auto float_attribute = checked<85, const KernelInfo *, Name, float *>;
constexpr auto int_attribute = checked<86, const KernelInfo *, Name, int64_t *>;
constexpr auto string_attribute = checked<87, const KernelInfo *, Name, char *, size_t *>;
constexpr auto floats_attribute = checked<162, const KernelInfo *, Name, float *, size_t *>;
constexpr auto ints_attribute = checked<163, const KernelInfo *, Name, int64_t *, size_t *>;
constexpr auto tensor_attribute =
    checked<236, const KernelInfo *, Name, Allocator *, TensorValue **>;
constexpr auto default_allocator = checked<78, Allocator **>;
constexpr auto count_inputs = checked<230, const KernelInfo *, size_t *>;
constexpr auto count_outputs = checked<231, const KernelInfo *, size_t *>;

// While it runs. What a node leaves out is null.
constexpr auto get_input = checked<90, const Context *, size_t, TensorValue **>;
constexpr auto get_output = checked<91, Context *, size_t, const int64_t *, size_t, TensorValue **>;
constexpr auto get_data = checked<51, TensorValue *, void **>;
constexpr auto get_layout = checked<414, const TensorValue *, int *, const int64_t **, size_t *>;

// While shapes are inferred.
constexpr auto count_input_infos = checked<267, const ShapeContext *, size_t *>;
constexpr auto get_input_info = checked<268, const ShapeContext *, size_t, TensorInfo **>;
constexpr auto set_output_info = checked<270, const ShapeContext *, size_t, const TensorInfo *>;
constexpr auto find_attribute = function<269, Status *, const ShapeContext *, Name, Attribute **>;
constexpr auto attribute_type = checked<363, const Attribute *, AttributeType *>;
constexpr auto read_attribute =
    function<272, Status *, const Attribute *, AttributeType, void *, size_t, size_t *>;
constexpr auto create_tensor_info = checked<57, TensorInfo **>;
constexpr auto set_element_type = checked<58, TensorInfo *, int>;
constexpr auto set_sizes = checked<59, TensorInfo *, const int64_t *, size_t>;
constexpr auto set_symbols = checked<271, TensorInfo *, const char **, size_t>;
constexpr auto get_element_type = checked<60, const TensorInfo *, int *>;
constexpr auto get_rank = checked<61, const TensorInfo *, size_t *>;
constexpr auto get_sizes = checked<62, const TensorInfo *, int64_t *, size_t>;
constexpr auto get_symbols = checked<63, const TensorInfo *, const char **, size_t>;

}  // namespace opforge::ort
