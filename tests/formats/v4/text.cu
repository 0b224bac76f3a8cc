__global__ void recorded() {}
