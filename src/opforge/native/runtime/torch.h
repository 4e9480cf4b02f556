// What the adapter for PyTorch knows of an op beyond its descriptor: `bridges/torch/native.py`
// writes it, from the schema that the bridge gives the op.
#pragma once

#include <cstdint>
#include <vector>

namespace opforge::torch {

// An argument of the schema after the tensors.
struct Argument {
  int attr;  // its position in `Op::attrs`, or -1 for a list that no kernel reads
  bool is_optional;
};

struct Schema {
  const char *text;
  std::vector<Argument> arguments;
  void (*boxed)(uint64_t *stack, uint64_t, uint64_t);  // PyTorch gives it no way to tell ops apart
};

extern const char *const NAMESPACE;

// They follow `ops()`.
const std::vector<Schema> &schemas();

void call(int op, uint64_t *stack);

}  // namespace opforge::torch
