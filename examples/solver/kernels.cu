// One thread for each cell of a w by h plate. Beyond its edges, u is 0.

__device__ bool locate(int w, int h, int &x, int &y) {
  x = blockIdx.x * blockDim.x + threadIdx.x;
  y = blockIdx.y * blockDim.y + threadIdx.y;
  return x < w && y < h;
}

__device__ double neighbours(const double *u, int x, int y, int w, int h) {
  int i = y * w + x;
  return (x > 0 ? u[i - 1] : 0) + (x < w - 1 ? u[i + 1] : 0) + (y > 0 ? u[i - w] : 0) + (y < h - 1 ? u[i + w] : 0);
}

// Moves older, the iterate before u, by weight towards a Jacobi step from u.
extern "C" __global__ void sweep(const double *heat, const double *u, double *older, double weight, int w, int h) {
  int x, y;
  if (!locate(w, h, x, y)) return;
  int i = y * w + x;
  older[i] += weight * ((heat[i] + neighbours(u, x, y, w, h)) / 4 - older[i]);
}

// Adds the squares of the residual to sum.
extern "C" __global__ void residual(const double *heat, const double *u, double *sum, int w, int h) {
  int x, y;
  if (!locate(w, h, x, y)) return;
  int i = y * w + x;
  double r = heat[i] + neighbours(u, x, y, w, h) - 4 * u[i];
  atomicAdd(sum, r * r);
}
