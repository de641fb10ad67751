// A Product is C[m, n] = Σ A[m, k]·B[k, n] for each of a batch, where m and k may each count through three nested
// loops and A may be windows onto an image. That covers a matrix product, a convolution and both of its gradients.
// product.go builds these structs.
#ifndef KILN_PRODUCT_CUH
#define KILN_PRODUCT_CUH

#include "activation.cuh"
#include "radix.cuh"
#include "tile.cuh"

// Digits are the counters of an axis's loops, outermost first: (image, row, column) of a pixel, or (row, column,
// channel) of a filter's tap.
struct Digits {
  u32 d[3];
  bool inside;
};

struct Axis {
  u32 size;
  Radix middle, inner;

  DEVICE Digits digits(u32 i) const {
    u32 upper = inner.quotient(i), top = middle.quotient(upper);
    return {{top, upper - top * middle.value, i - upper * inner.value}, i < size};
  }
};

// Steps are an array's strides along an axis's loops.
struct Steps {
  i64 by[3];

  DEVICE i64 offset(Digits i) const { return i.d[0] * by[0] + i.d[1] * by[1] + i.d[2] * by[2]; }
};

// A Place is what one axis adds to an element's offset and to its position in the image.
struct Place {
  i64 offset;
  int y, x;

  static constexpr int kOutside = -(1 << 30);  // a y that no other can bring back into the image
};

// Windows is A. A plain matrix is an image of one pixel. Taps are the axis along which A is contiguous.
struct Windows {
  const void* data;
  i64 batch;
  Steps pixels, taps;
  u32 height, width;
  int top, left, pixel_dy, pixel_dx, tap_dy, tap_dx;

  DEVICE Place pixel(Digits i) const {
    return {pixels.offset(i), i.inside ? top + int(i.d[1]) * pixel_dy : Place::kOutside, left + int(i.d[2]) * pixel_dx};
  }
  DEVICE Place tap(Digits i) const {
    return {taps.offset(i), i.inside ? int(i.d[0]) * tap_dy : Place::kOutside, int(i.d[1]) * tap_dx};
  }
  DEVICE bool holds(Place a, Place b) const { return (u32(a.y + b.y) < height) & (u32(a.x + b.x) < width); }
  // read takes as from the address that a's offset leads to.
  template <typename T>
  DEVICE T read(const T* from, Place a, Place b) const {
    return holds(a, b) ? from[b.offset] : T{};
  }
};

// Weights is B.
struct Weights {
  const void* data;
  i64 batch;
  Steps k;
  i64 n;
};

// Output is C, with what is added to it. add is like C, and bias has a value for each n of each batch.
struct Output {
  void* data;
  const void *add, *bias;
  i64 batch;
  Steps m;
  i64 n, bias_batch;
  DType type, bias_type;
  Activation activation;
  int unused;

  static DEVICE float read(const void* p, DType type, i64 i) {
    return type == BFloat16 ? float(((const bf16*)p)[i]) : ((const float*)p)[i];
  }
  DEVICE float bias_at(i64 b, u32 column) const { return bias ? read(bias, bias_type, b * bias_batch + column) : 0; }

  // These take as row the offset of m. write is put, after adding the addend.
  DEVICE float addend(i64 b, i64 row, u32 column) const {
    return bias_at(b, column) + (add ? read(add, type, b * batch + row + column * n) : 0);
  }
  DEVICE void put(i64 b, i64 row, u32 column, float sum) const {
    i64 i = b * batch + row + column * n;
    float value[1] = {sum};
    activate(activation, value);
    if (type == BFloat16)
      ((bf16*)data)[i] = bf16(value[0]);
    else
      ((float*)data)[i] = value[0];
  }
  DEVICE void write(i64 b, i64 row, u32 column, float sum) const { put(b, row, column, sum + addend(b, row, column)); }
};

struct Product {
  Windows a;
  Weights b;
  Output c;
  i64 batches;
  Axis m, k;
  u32 n;
  // Each of splits sums a share of k, and split s of batch b writes batch b·splits + s of c.
  u32 splits;
  // Whether rows may be read 16 bytes at a time, and written 8 elements at a time.
  int a_aligned, b_aligned, c_aligned, unused;
};

#endif
