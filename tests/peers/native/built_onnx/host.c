/* host ONNX_RUNTIME LIBRARY MODEL: prints the output y for a fixed input x. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef void *Handle;
typedef const char *Text;
static void **api;

static void check(Handle status) {
  if (!status) return;
  fprintf(stderr, "%s\n", ((Text (*)(Handle))api[2])(status));
  exit(1);
}

/* Calls the function in a slot of ONNX Runtime's table. */
#define CALL(slot, parameters, ...) check(((Handle (*)parameters)api[slot])(__VA_ARGS__))

int main(int count, char **words) {
  Handle runtime = count == 4 ? dlopen(words[1], RTLD_NOW) : NULL;
  if (!runtime) return 2;
  void **base = ((void **(*)(void))dlsym(runtime, "OrtGetApiBase"))();
  api = ((void **(*)(uint32_t))base[0])(16);

  float data[] = {1, 2, 3}, *result;
  int64_t shape[] = {1, 3};
  Text input = "x", output = "y";
  Handle env, options, session, memory, x, y = NULL;
  CALL(3, (int, Text, Handle *), 3, "host", &env);
  CALL(10, (Handle *), &options);
  CALL(228, (Handle, Text), options, words[2]);
  CALL(7, (Handle, Text, Handle, Handle *), env, words[3], options, &session);
  CALL(69, (int, int, Handle *), 0, 0, &memory);
  CALL(49, (Handle, void *, size_t, int64_t *, size_t, int, Handle *), memory, data, sizeof data,
       shape, 2, 1, &x);
  CALL(9, (Handle, Handle, Text *, Handle *, size_t, Text *, size_t, Handle *), session, NULL,
       &input, &x, 1, &output, 1, &y);
  CALL(51, (Handle, float **), y, &result);
  for (int i = 0; i < 6; ++i) printf("%g ", result[i]);
  return 0;
}
