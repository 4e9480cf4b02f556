// Adds 2 (op == 0) or doubles. Each thread strides over the array, so any grid covers it.
template <typename T>
__global__ void my(const T* a, T* b, long long size, int op) {
    long long step = (long long)gridDim.x * blockDim.x;
    for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < size; i += step) {
        b[i] = op == 0 ? a[i] + 2 : a[i] * 2;
    }
}
