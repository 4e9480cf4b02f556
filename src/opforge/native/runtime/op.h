// An op's declaration as data, and the checks that a call of it must pass. With this, the adapter
// of a runtime only moves tensors and attrs. `descriptor.py` writes the data.
#pragma once

#include <opforge/abi.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace opforge {

constexpr int MOST_TENSORS = 32, MOST_ATTRS = 32, MOST_NAMES = 32, MOST_AXES = 64;

// The declaration refuses the call.
struct Refusal : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

// The kernel threw.
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

enum class DType {
  none,  // of a tensor that is absent, or of an attr that nothing decides
  float32, float64, float16, bfloat16, complex64, complex128, bool_,
  int8, int16, int32, int64, uint8, uint16, uint32, uint64,
};

const char *name_of(DType dtype);
int size_of(DType dtype);

enum class Kind { type, int_, float_, bool_, string };

// The value of an attr, in the field for its kind. A scalar is a list of one.
struct Value {
  bool is_set = false;
  std::vector<int64_t> integers = {};  // ints, bools and DTypes
  std::vector<double> reals = {};
  std::string text = {};
};

// Numbers must lie in the range. If there are choices, each element must be one of them.
struct Rule {
  const char *text;  // what follows "but must be"
  long double least, greatest;
  std::vector<Value> choices;
};

struct Attr {
  const char *name;
  Kind kind;
  bool is_list, may_be_unset;
  Value fallback;
  std::vector<Rule> rules, length_rules;
  const char *spec;  // as it is declared
};

// A dim of a pattern, or a part of one.
struct Dim {
  enum Form {
    number, name, any, batch, add, subtract, multiply, divide, remainder, least, greatest
  };
  Form form;
  int64_t value;  // the number, or the position in `Op::names`
  const char *text;
  std::vector<Dim> operands;
};

struct Name {
  const char *text;
  int attr;  // the one that gives this size, or -1
};

struct Arg {
  const char *name;
  DType dtype;
  int type_attr;  // or -1, if the dtype is fixed
  bool is_optional;
  const char *pattern_text;  // null if there is no pattern
  std::vector<Dim> pattern;

  // The rest is for a gradient op or a jvp op, whose inputs begin with its parent's.
  bool is_result;      // an input that must be what its pattern gives, and that binds no name
  bool is_outline;     // it has a further last axis, and no data
  int derivative_of;   // the input whose shape it has, or -1

  bool is_residual;
};

// A kernel, for the calls whose attrs have these values. The first that fits is chosen.
struct Instance {
  std::vector<std::pair<int, Value>> when;
  const char *kernel;
  opforge_entry *entry;
};

struct Op {
  const char *name;
  bool is_stateful;
  std::vector<Attr> attrs;
  std::vector<Name> names;
  std::vector<Arg> inputs, outputs;  // the residuals follow the outputs
  std::vector<Instance> instances;
};

// Those of this library.
const std::vector<Op> &ops();

// The checked attrs of a node, which threads may share.
class Attrs {
 public:
  // `given` follows `op.attrs`. What is unset takes its default, or as a type may be inferred.
  Attrs(const Op &op, std::vector<Value> given);
  Attrs(const Attrs &) = delete;

  const Op &op;

 private:
  friend class Call;
  std::vector<Value> values_;
  opforge_word words_[MOST_ATTRS];
  opforge_view views_[MOST_ATTRS];
  int64_t lengths_[MOST_ATTRS];
  int word_count_ = 0;
};

// A negative size is unknown. Those below -1 stand for symbols, which pass on to the outputs.
struct Tensor {
  DType dtype;
  int rank;
  void *data;
  int64_t shape[MOST_AXES];

  bool is_absent() const { return dtype == DType::none; }
  int64_t bytes() const;
};

// Set the inputs, `check`, give each output that is not absent its data, and `run`. To infer
// shapes, stop after `check`. It allocates nothing unless it throws, and each message names the op.
class Call {
 public:
  explicit Call(const Attrs &attrs);

  // An input that is not set is absent. The data must be dense, aligned and row-major.
  void set_input(int position, DType dtype, int64_t rank, const int64_t *shape, const void *data);
  [[noreturn]] void refuse_dtype(int position, const std::string &name) const;
  void check();
  Tensor &input(int position) { return tensors_[position]; }
  Tensor &output(int position) { return tensors_[op_.inputs.size() + position]; }
  void run();

 private:
  void infer_types();
  void infer_shapes();
  const Instance &choose() const;

  const Attrs &attrs_;
  const Op &op_;
  DType types_[MOST_ATTRS];
  const Instance *instance_ = nullptr;
  Tensor tensors_[MOST_TENSORS];
};

}  // namespace opforge
