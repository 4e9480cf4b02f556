// The handler of XLA's custom call `opforge`, which serves every compiled kernel in this process.
// JAX knows all sizes, and the binder has checked them. So there is nothing left to check here.
#include <opforge/abi.h>
#include <xla/ffi/api/c_api.h>

#include <cstring>
#include <mutex>
#include <shared_mutex>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <vector>

#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace {

// The attr `plan` has the kernel's key, the number of its words, and then a record for each word.
// `native/xla.py` writes it.
enum Record : int64_t {
  ABSENT,
  OPERAND,  // the next one
  RESULT,   // the next one
  NUMBER,   // followed by its bits
  ARRAY,    // followed by its rank (0 or 1), its length, the count of its words, and those
};

// A program names its kernel by a key, so that it is the same program in every process.
// Neither is ever destroyed, since XLA's threads may outlast `main`.
auto &kernels = *new std::unordered_map<int64_t, opforge_entry *>;
auto &kernels_lock = *new std::shared_mutex;

opforge_entry *find_kernel(int64_t key) {
  std::shared_lock lock(kernels_lock);
  const auto found = kernels.find(key);
  return found == kernels.end() ? nullptr : found->second;
}

template <typename Value>
const Value *find_attr(const XLA_FFI_Attrs &attrs, std::string_view name) {
  for (int64_t i = 0; i < attrs.size; ++i) {
    const XLA_FFI_ByteSpan &found = *attrs.names[i];
    if (name == std::string_view(found.ptr, found.len)) return (const Value *)attrs.attrs[i];
  }
  throw std::invalid_argument("a custom call of opforge lacks an attr");
}

opforge_view view_of(const void *operand) {
  const auto &buffer = *static_cast<const XLA_FFI_Buffer *>(operand);
  return {buffer.data, int(buffer.rank), buffer.dims};
}

// Null, or else what went wrong.
const char *run(const XLA_FFI_CallFrame &frame) {
  auto *plan = static_cast<int64_t *>(find_attr<XLA_FFI_Array>(frame.attrs, "plan")->data);
  opforge_entry *const entry = find_kernel(*plan++);
  if (!entry) return "it is not loaded in this process. Compile the function again";

  const int64_t count = *plan++;
  std::vector<opforge_word> words(count);
  std::vector<opforge_view> views(count);
  void **operands = frame.args.args, **results = frame.rets.rets;
  for (int64_t i = 0; i < count; ++i) {
    words[i].view = &views[i];
    switch (*plan++) {
      case ABSENT: words[i].view = nullptr; break;
      case OPERAND: views[i] = view_of(*operands++); break;
      case RESULT: views[i] = view_of(*results++); break;
      case NUMBER: std::memcpy(&words[i], plan++, sizeof *plan); break;
      case ARRAY: views[i] = {plan + 3, int(plan[0]), plan + 1}, plan += 3 + plan[2]; break;
    }
  }
  return entry(words.data(), nullptr);
}

XLA_FFI_Error *failure(const XLA_FFI_CallFrame &frame, const char *message) {
  XLA_FFI_Error_Create_Args error = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, message,
                                     XLA_FFI_Error_Code_INTERNAL};
  return frame.api->XLA_FFI_Error_Create(&error);
}

// XLA asks for this when the handler is registered.
void describe(XLA_FFI_Metadata &metadata) {
  metadata.api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR,
                          XLA_FFI_API_MINOR};
  metadata.traits = 0;
}

}  // namespace

EXPORTED void opforge_add_kernel(int64_t key, opforge_entry *entry) {
  std::unique_lock lock(kernels_lock);
  kernels[key] = entry;
}

EXPORTED XLA_FFI_Error *opforge_handler(XLA_FFI_CallFrame *frame) try {
  XLA_FFI_Extension_Base *extension = frame->extension_start;
  if (extension && extension->type == XLA_FFI_Extension_Metadata) {
    describe(*reinterpret_cast<XLA_FFI_Metadata_Extension *>(extension)->metadata);
    return nullptr;
  }
  const char *message = run(*frame);
  if (!message) return nullptr;
  const auto &subject = *find_attr<XLA_FFI_ByteSpan>(frame->attrs, "subject");
  return failure(*frame, (std::string(subject.ptr, subject.len) + " raised: " + message).c_str());
} catch (const std::exception &error) {
  return failure(*frame, error.what());
}
