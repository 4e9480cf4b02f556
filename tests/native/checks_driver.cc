// Stands in for a runtime's adapter. A call arrives as words, and its outcome leaves as text.
#include <cstring>

#include "messages.h"

using namespace opforge;

namespace {

struct Reader {
  const int64_t *word;

  int64_t next() { return *word++; }

  template <typename Sequence>
  Sequence sequence() {
    Sequence items(next(), 0);
    for (auto &item : items) std::memcpy(&item, word++, sizeof item);
    return items;
  }
};

void call(Reader reader, std::string &outcome) {
  const Op &op = ops().at(reader.next());
  std::vector<Value> values;
  for (size_t i = 0; i < op.attrs.size(); ++i) {
    values.push_back({reader.next() != 0, reader.sequence<std::vector<int64_t>>(),
                      reader.sequence<std::vector<double>>(), reader.sequence<std::string>()});
  }
  const Attrs attrs(op, values);
  Call call(attrs);
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    const DType dtype = DType(reader.next());
    const auto shape = reader.sequence<std::vector<int64_t>>();
    if (dtype != DType::none) call.set_input(i, dtype, shape.size(), shape.data(), nullptr);
  }
  call.check();
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    Tensor &tensor = call.output(i);
    tensor.data = nullptr;
    append(outcome, {tensor.dtype, Sizes{tensor.shape, tensor.rank}, " "});
  }
  call.run();
}

}  // namespace

extern "C" __attribute__((visibility("default"))) const char *outcome_of(const int64_t *words) {
  static std::string outcome;
  try {
    call({words}, outcome = "");
  } catch (const std::exception &error) {
    outcome += error.what();
  }
  return outcome.c_str();
}
