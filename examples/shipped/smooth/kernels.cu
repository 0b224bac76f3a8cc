// The mean of each element and its two neighbours.
template <class T>
__global__ void smooth(const T* in, T* out, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) {
        out[i] = (in[max(i - 1, 0)] + in[i] + in[min(i + 1, count - 1)]) / 3;
    }
}
