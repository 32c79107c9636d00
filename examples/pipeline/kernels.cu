// One thread for each pixel. Reads past an edge take the nearest pixel.

__device__ bool locate(int w, int h, int &x, int &y) {
  x = blockIdx.x * blockDim.x + threadIdx.x;
  y = blockIdx.y * blockDim.y + threadIdx.y;
  return x < w && y < h;
}

__device__ int nearest(int x, int y, int w, int h) {
  return min(max(y, 0), h - 1) * w + min(max(x, 0), w - 1);
}

// The mean of each 3x3 neighbourhood.
extern "C" __global__ void blur(const uchar4 *src, uchar4 *dst, int w, int h) {
  int x, y, r = 0, g = 0, b = 0;
  if (!locate(w, h, x, y)) return;
  for (int dy = -1; dy <= 1; dy++)
    for (int dx = -1; dx <= 1; dx++) {
      uchar4 p = src[nearest(x + dx, y + dy, w, h)];
      r += p.x, g += p.y, b += p.z;
    }
  dst[y * w + x] = make_uchar4(r / 9, g / 9, b / 9, 255);
}

extern "C" __global__ void gray(const uchar4 *src, unsigned char *dst, int w, int h) {
  int x, y;
  if (!locate(w, h, x, y)) return;
  uchar4 p = src[y * w + x];
  dst[y * w + x] = (77 * p.x + 150 * p.y + 29 * p.z) >> 8;
}

// The Sobel gradient's size.
extern "C" __global__ void edges(const unsigned char *src, unsigned char *dst, int w, int h) {
  int x, y, gx = 0, gy = 0;
  if (!locate(w, h, x, y)) return;
  for (int d = -1; d <= 1; d++) {
    int weight = 2 - d * d;
    gx += weight * (src[nearest(x + 1, y + d, w, h)] - src[nearest(x - 1, y + d, w, h)]);
    gy += weight * (src[nearest(x + d, y + 1, w, h)] - src[nearest(x + d, y - 1, w, h)]);
  }
  dst[y * w + x] = min(abs(gx) + abs(gy), 255);
}

// Darkens src where there are edges.
extern "C" __global__ void ink(const uchar4 *src, const unsigned char *edge, uchar4 *dst, int w, int h) {
  int x, y;
  if (!locate(w, h, x, y)) return;
  uchar4 p = src[y * w + x];
  int keep = 255 - edge[y * w + x];
  dst[y * w + x] = make_uchar4(p.x * keep / 255, p.y * keep / 255, p.z * keep / 255, 255);
}
