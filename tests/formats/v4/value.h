#define VALUE 123
extern __device__ int twice(int);
