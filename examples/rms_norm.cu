constexpr int THREADS = 128;  // a power of two, and the size of every block

// y = x / sqrt(mean(x * x) + eps) * w. A block takes a row at a time.
template <typename T>
__global__ void rms_norm(const T* x, const T* w, T* y, long long rows, long long d, T eps) {
    __shared__ T sums[THREADS];
    const int lane = threadIdx.x;
    for (long long row = blockIdx.x; row < rows; row += gridDim.x) {
        const T* in = x + row * d;
        T sum = 0;
        for (long long i = lane; i < d; i += THREADS) sum += in[i] * in[i];
        sums[lane] = sum;
        __syncthreads();
        for (int half = THREADS / 2; half > 0; half /= 2) {
            if (lane < half) sums[lane] += sums[lane + half];
            __syncthreads();
        }
        const T scale = 1 / sqrt(sums[0] / T(d) + eps);
        for (long long i = lane; i < d; i += THREADS) y[row * d + i] = in[i] * scale * w[i];
        __syncthreads();  // every thread has read sums[0] before the next row overwrites it
    }
}
