// Arrays whose strides and element types are known only at run time.
#ifndef KILN_STRIDED_CUH
#define KILN_STRIDED_CUH

#include "common.cuh"

constexpr int kMaxRank = 8;

DEVICE i64 global_thread() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
DEVICE i64 global_threads() { return (i64)gridDim.x * blockDim.x; }

// Divides i by n, and returns the remainder.
DEVICE i64 take_digit(i64& i, i64 n) {
  const i64 quotient = (i | n) >> 32 ? (u64)i / (u64)n : (u32)i / (u32)n;
  const i64 digit = i - quotient * n;
  i = quotient;
  return digit;
}

// The number of leading positions in [0, n) that satisfy holds.
template <class Holds>
DEVICE i64 partition_point(i64 n, Holds holds) {
  i64 lo = 0;
  while (lo < n) {
    const i64 middle = (lo + n) / 2;
    if (holds(middle)) lo = middle + 1;
    else n = middle;
  }
  return lo;
}

// Nested loops, innermost first, that visit Views arrays together.
template <int Views>
struct Nest {
  i64 count;
  int rank;
  int narrow;  // Whether there are at most four axes, and 32 bits hold the count and strides.
  struct {
    i64 size, strides[Views];
  } axes[kMaxRank];

  // Finds each array's offset at step i.
  DEVICE void locate(i64 i, i64 (&offsets)[Views]) const {
#pragma unroll
    for (int v = 0; v < Views; v++) offsets[v] = 0;
    if (narrow) {
      u32 rest = (u32)i;
#pragma unroll
      for (int axis = 0; axis < 4; axis++) {
        const bool outermost = axis == 3 || axis + 1 == rank;
        u32 digit = rest;
        if (!outermost) rest /= (u32)axes[axis].size, digit -= rest * (u32)axes[axis].size;
#pragma unroll
        for (int v = 0; v < Views; v++) offsets[v] += (u64)digit * (u32)axes[axis].strides[v];
        if (outermost) return;
      }
    }
#pragma unroll 1
    for (int axis = 0; axis < rank; axis++) {
      const i64 digit = axis + 1 < rank ? take_digit(i, axes[axis].size) : i;
#pragma unroll
      for (int v = 0; v < Views; v++) offsets[v] += digit * axes[axis].strides[v];
    }
  }
};

// An array of any type. Fetching is apart from converting, so that a thread can
// have several loads in flight.
struct Array {
  void* data;
  DType type;
  // Set where a wide access repeats one element.
  int repeats;

  template <class T>
  DEVICE T* as() const { return static_cast<T*>(data); }

  DEVICE u64 fetch(i64 at) const {
    if (type == Float32) return as<u32>()[at];
    if (type == BFloat16) return as<unsigned short>()[at];
    if (type == Int64) return as<u64>()[at];
    return as<unsigned char>()[at];
  }

  DEVICE void convert(u64 bits, float& x) const {
    x = type == Float32 ? __uint_as_float((u32)bits) : type == BFloat16 ? low_bf16((u32)bits) : (float)(i64)bits;
  }

  DEVICE void convert(u64 bits, i64& x) const {
    x = (i64)bits;
    if (type <= BFloat16) x = truncate(value<float>(bits));
  }

  template <class V>
  DEVICE V value(u64 bits) const {
    V x;
    convert(bits, x);
    return x;
  }

  DEVICE double exact(u64 bits) const { return type == Int64 ? (double)(i64)bits : (double)value<float>(bits); }

  template <class V>
  DEVICE void put(i64 at, V x) const {
    if (type == Float32) as<float>()[at] = (float)x;
    else if (type == BFloat16) as<bf16>()[at] = bf16((float)x);
    else if (type == Int64) as<i64>()[at] = truncate(x);
    else as<unsigned char>()[at] = x != 0;
  }

  static DEVICE i64 truncate(float x) { return x != x ? 0 : __float2ll_rz(x); }
  static DEVICE i64 truncate(i64 x) { return x; }
};

// The larger or smaller of two values, or NaN if either is.
template <class V>
DEVICE V maximum(V x, V y) { return x > y || x != x ? x : y; }
template <class V>
DEVICE V minimum(V x, V y) { return x < y || x != x ? x : y; }

// A number that sorts as x does, with NaN largest and both zeros equal.
DEVICE u32 sort_key(float x) {
  if (x != x) return 0xffffffffu;
  const u32 bits = x == 0 ? 0 : __float_as_uint(x);
  return bits >> 31 ? ~bits : bits | 0x80000000u;
}

#endif
