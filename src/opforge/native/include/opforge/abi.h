/* How a compiled kernel is called, whatever its language and whoever calls it. */
#ifndef OPFORGE_ABI_H
#define OPFORGE_ABI_H

#include <stdint.h>

/* A dense, aligned, row-major tensor. An ndarray has these fields after its object header. */
typedef struct {
  void *data;
  int rank;
  const int64_t *shape;
} opforge_view;

/* A call has a word for each input, each output and residual, and each attr that is not a type.
 * An int or bool attr is an `integer`, and a float attr a `real`. All else is a `view`: a string as
 * its UTF-8 bytes, a list as a vector, an optional number as a scalar. What is absent is null. */
typedef union {
  const opforge_view *view;
  int64_t integer;
  double real;
} opforge_word;

/* Reserved for accelerators. On the CPU it is null. */
typedef struct {
  int32_t device_type; /* as in DLPack */
  int32_t device_id;
  void *stream;
} opforge_place;

/* The caller has checked the call and allocated the results. It gets null, or else a message,
 * which lasts until the thread's next call. */
typedef const char *opforge_entry(const opforge_word *words, const opforge_place *place);

#endif
