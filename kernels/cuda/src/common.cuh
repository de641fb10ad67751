// What every kernel uses: the way to declare one, element types, and wide accesses.
#ifndef KILN_COMMON_CUH
#define KILN_COMMON_CUH

#include "ptx.cuh"

using i64 = long long;
using u64 = unsigned long long;
using u32 = unsigned;

#define DEVICE __device__ __forceinline__

// KERNEL(name, Args, launch bounds) { body } defines a kernel whose one
// parameter is `const Args& a`. Every kernel must be declared this way, because
// it may be scheduled before the kernel ahead of it has ended.
#define KERNEL(name, Args, ...)                                                                    \
  static DEVICE void name##_body(const Args& a);                                                   \
  extern "C" __global__ void __launch_bounds__(__VA_ARGS__) name(const __grid_constant__ Args a) { \
    follow_previous_kernel();                                                                      \
    name##_body(a);                                                                                \
  }                                                                                                \
  static DEVICE void name##_body(const Args& a)

// EARLY_KERNEL is a KERNEL that calls follow_previous_kernel itself, after what touches no global memory.
#define EARLY_KERNEL(name, Args, ...) \
  extern "C" __global__ void __launch_bounds__(__VA_ARGS__) name(const __grid_constant__ Args a)

// Defines name_f32 and name_bf16 from the function template name<T>(const Args&).
#define FLOAT_KERNELS(name, Args, ...)                      \
  KERNEL(name##_f32, Args, __VA_ARGS__) { name<float>(a); } \
  KERNEL(name##_bf16, Args, __VA_ARGS__) { name<bf16>(a); }

// The values of kernels.DType.
enum DType : int { Float32, BFloat16, Int64, Bool };

constexpr u32 kAllLanes = 0xffffffffu;
constexpr float kLog2E = 1.4426950408889634f;

DEVICE float infinity() { return __uint_as_float(0x7f800000u); }

// A bfloat16, which converts to and from float by a cast.
struct bf16 {
  unsigned short bits;
  bf16() = default;
  DEVICE explicit bf16(float x) : bits((unsigned short)pack_bf16(x, 0.f)) {}
  DEVICE explicit operator float() const { return __uint_as_float((u32)bits << 16); }
};

DEVICE float low_bf16(u32 pair) { return __uint_as_float(pair << 16); }
DEVICE float high_bf16(u32 pair) { return __uint_as_float(pair & 0xffff0000u); }

// N neighbouring elements that move together, and read and write as floats. They
// must be aligned to their size, or to 16 bytes if that is less.
template <class T, int N, bool Paired = sizeof(T) == 2 && N % 2 == 0>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T items[N];
  DEVICE float operator[](int i) const { return (float)items[i]; }
  DEVICE void set(const float (&values)[N]) {
#pragma unroll
    for (int i = 0; i < N; i++) items[i] = (T)values[i];
  }
};

template <class T, int N>
struct alignas(2 * N < 16 ? 2 * N : 16) Pack<T, N, true> {
  u32 pairs[N / 2];
  DEVICE float operator[](int i) const { return i % 2 ? high_bf16(pairs[i / 2]) : low_bf16(pairs[i / 2]); }
  DEVICE void set(const float (&values)[N]) {
#pragma unroll
    for (int i = 0; i < N / 2; i++) pairs[i] = pack_bf16(values[2 * i], values[2 * i + 1]);
  }
};

// The elements of T in 16 bytes.
template <class T>
constexpr int kWide = 16 / sizeof(T);

template <int N, class T>
DEVICE Pack<T, N> load(const T* p) {
  return *reinterpret_cast<const Pack<T, N>*>(p);
}

template <int N, class T>
DEVICE void store(T* p, const float (&values)[N]) {
  Pack<T, N> pack;
  pack.set(values);
  *reinterpret_cast<Pack<T, N>*>(p) = pack;
}

// Folds a value over a warp. Every lane gets the same result.
template <class T, class Fold>
DEVICE T warp_fold(T value, Fold fold) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) value = fold(value, __shfl_xor_sync(kAllLanes, value, distance));
  return value;
}

template <class T>
DEVICE T warp_sum(T value) {
  return warp_fold(value, [](T x, T y) { return x + y; });
}

#endif
