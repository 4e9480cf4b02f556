// The part of TensorFlow's C API that the adapter calls. With this, building needs no TensorFlow.
#pragma once

#include <cstddef>
#include <cstdint>

struct TF_KernelBuilder;
struct TF_OpDefinitionBuilder;
struct TF_OpKernelConstruction;
struct TF_OpKernelContext;
struct TF_ShapeInferenceContext;
struct TF_Status;
struct TF_Tensor;

#pragma GCC visibility push(default)
extern "C" {

// Codes and dtypes are enums there, and ints here.
TF_Status *TF_NewStatus();
void TF_DeleteStatus(TF_Status *);
void TF_SetStatus(TF_Status *, int code, const char *message);
int TF_GetCode(const TF_Status *);
const char *TF_Message(const TF_Status *);

void TF_DeleteTensor(TF_Tensor *);
int TF_TensorType(const TF_Tensor *);
int TF_NumDims(const TF_Tensor *);
int64_t TF_Dim(const TF_Tensor *, int axis);
int64_t TF_TensorElementCount(const TF_Tensor *);
void *TF_TensorData(const TF_Tensor *);

TF_OpDefinitionBuilder *TF_NewOpDefinitionBuilder(const char *type);
void TF_OpDefinitionBuilderAddAttr(TF_OpDefinitionBuilder *, const char *spec);
void TF_OpDefinitionBuilderAddInput(TF_OpDefinitionBuilder *, const char *spec);
void TF_OpDefinitionBuilderAddOutput(TF_OpDefinitionBuilder *, const char *spec);
void TF_OpDefinitionBuilderSetIsStateful(TF_OpDefinitionBuilder *, bool);
void TF_OpDefinitionBuilderSetShapeInferenceFunction(
    TF_OpDefinitionBuilder *, void (*)(TF_ShapeInferenceContext *, TF_Status *));
void TF_ShapeInferenceContextSetUnknownShape(TF_ShapeInferenceContext *, TF_Status *);
void TF_RegisterOpDefinition(TF_OpDefinitionBuilder *, TF_Status *);

TF_KernelBuilder *TF_NewKernelBuilder(const char *type, const char *device,
                                      void *(*create)(TF_OpKernelConstruction *),
                                      void (*compute)(void *, TF_OpKernelContext *),
                                      void (*destroy)(void *));
void TF_KernelBuilder_Priority(TF_KernelBuilder *, int32_t);
void TF_RegisterKernelBuilder(const char *name, TF_KernelBuilder *, TF_Status *);

bool TF_OpKernelConstruction_HasAttr(TF_OpKernelConstruction *, const char *, TF_Status *);
void TF_OpKernelConstruction_GetAttrSize(TF_OpKernelConstruction *, const char *, int32_t *items,
                                         int32_t *bytes, TF_Status *);
void TF_OpKernelConstruction_GetAttrType(TF_OpKernelConstruction *, const char *, int *,
                                         TF_Status *);
void TF_OpKernelConstruction_GetAttrTypeList(TF_OpKernelConstruction *, const char *, int *,
                                             int items, TF_Status *);
void TF_OpKernelConstruction_GetAttrBool(TF_OpKernelConstruction *, const char *, unsigned char *,
                                         TF_Status *);
void TF_OpKernelConstruction_GetAttrInt64(TF_OpKernelConstruction *, const char *, int64_t *,
                                          TF_Status *);
void TF_OpKernelConstruction_GetAttrInt64List(TF_OpKernelConstruction *, const char *, int64_t *,
                                              int items, TF_Status *);
void TF_OpKernelConstruction_GetAttrString(TF_OpKernelConstruction *, const char *, char *,
                                           size_t bytes, TF_Status *);
void TF_OpKernelConstruction_GetAttrStringList(TF_OpKernelConstruction *, const char *,
                                               char **starts, size_t *lengths, int items,
                                               void *storage, size_t bytes, TF_Status *);
void TF_OpKernelConstruction_Failure(TF_OpKernelConstruction *, TF_Status *);

void TF_GetInput(TF_OpKernelContext *, int position, TF_Tensor **, TF_Status *);
int TF_ExpectedOutputDataType(TF_OpKernelContext *, int position);
TF_Tensor *TF_AllocateOutput(TF_OpKernelContext *, int position, int dtype, const int64_t *shape,
                             int rank, size_t bytes, TF_Status *);
void TF_OpKernelContext_Failure(TF_OpKernelContext *, TF_Status *);
}
#pragma GCC visibility pop
