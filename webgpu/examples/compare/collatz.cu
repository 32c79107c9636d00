// steps[i] is how many Collatz steps take starts[i] to 1, or limit if that is fewer.
extern "C" __global__ void collatz(const unsigned *starts, unsigned *steps, unsigned limit, unsigned n) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  unsigned count = 0;
  for (unsigned x = starts[i]; x != 1 && count < limit; count++) {
    x = x % 2 == 0 ? x / 2 : 3 * x + 1;
  }
  steps[i] = count;
}
