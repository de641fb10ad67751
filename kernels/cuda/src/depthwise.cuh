// What the kernels of depthwise convolutions share: their arguments, and the way to walk down an image.
#ifndef KILN_DEPTHWISE_CUH
#define KILN_DEPTHWISE_CUH

#include "prefetch.cuh"
#include "product.cuh"

struct Depthwise {
  const void* source;
  const void* other;  // the filters, or for their gradient dy
  void* target;       // for the filters' gradient, float32 (gridDim.y, channels, Taps, Taps)
  const void* add;
  const float* bias;
  i64 share_stride;
  int channels, height, width, out_height, out_width;
  int top, left, out_top, out_left;  // where step 0 reads and writes
  Axis strips;                       // (image, band, strip); depthwise_mma.cu counts its bands apart
  int steps, band_steps;             // down the image, and down a band of it
  int lanes;                         // threads across a block's channels
  Activation activation;
};

// A Line is a thread's channels in a row of pixels. Bit x of `inside` says that pixel x exists.
template <typename T, int N>
struct Line {
  const T* first;
  int pixel_bytes;
  u32 inside;

  // One instruction finds a pixel. Left to itself, the compiler spends three, or registers that the filters need.
  DEVICE T* at(int x) const {
    T* pixel;
    asm volatile("mad.wide.s32 %0, %1, %2, %3;" : "=l"(pixel) : "r"(x), "r"(pixel_bytes), "l"(first));
    __builtin_assume(__isGlobal(pixel));
    return pixel;
  }
  DEVICE bool has(int x) const { return inside >> x & 1; }
  DEVICE Pack<T, N> read(int x) const {
    const T* pixel = at(x);
    return has(x) ? load<N>(pixel) : Pack<T, N>{};
  }
  DEVICE void write(int x, const float (&values)[N]) const {
    T* pixel = at(x);
    if (has(x)) store(pixel, values);
  }
  DEVICE void fetch_ahead(int x) const {
    if (has(x)) prefetch(at(x));
  }
};

// Lines are the rows of one strip of an image.
template <typename T, int N>
struct Lines {
  Line<T, N> top;
  int pitch, height;

  Lines() = default;
  DEVICE Lines(const void* data, i64 image, int height, int width, int channels, int left, int channel)
      : top{(const T*)data + ((image * height * width) + left) * channels + channel, channels * int(sizeof(T)),
            ~(~0u << min(width - left, 31)) & ~0u << min(max(-left, 0), 31)},
        pitch(width * top.pixel_bytes),
        height(height) {
    if (left >= width) top.inside = 0;
  }

  DEVICE Line<T, N> row(int y, bool wanted = true) const {
    return {(const T*)((const char*)top.first + i64(y) * pitch), top.pixel_bytes, wanted && u32(y) < height ? top.inside : 0};
  }
};

#endif
