// Elementwise functions of strided arrays.
#include "map_ops.cuh"

constexpr int kThreads = 256;
constexpr int kSteps = 2;  // Of the nest, for each thread.

struct MapArgs {
  Array arrays[4];  // The result, then the operands.
  Nest<4> nest;
  MapOp op;
  int operands;
  float alpha, beta;
  i64 integer_alpha, integer_beta;
};

// An access is how one step of the nest moves its N elements.

// One element of any type, computed as V.
template <class V>
struct Single {
  static constexpr int N = 1;
  using Value = V;
  using Raw = u64;
  static DEVICE Raw fetch(const Array& array, i64 at) { return array.fetch(at); }
  static DEVICE void convert(const Array& array, Raw raw, V (&x)[N]) { array.convert(raw, x[0]); }
  static DEVICE void put(const Array& array, i64 at, const V (&x)[N]) { array.put(at, x[0]); }
};

// Eight bfloat16, none repeated.
struct EightHalves {
  static constexpr int N = 8;
  using Value = float;
  using Raw = Pack<bf16, N>;
  static DEVICE Raw fetch(const Array& array, i64 at) { return load<N>(array.as<bf16>() + at); }
  static DEVICE void convert(const Array&, Raw raw, float (&x)[N]) { EACH(i, N) x[i] = raw[i]; }
  static DEVICE void put(const Array& array, i64 at, const float (&x)[N]) { store(array.as<bf16>() + at, x); }
};

// Four of float32, bfloat16 or bool, or one of them four times.
struct FourMixed {
  static constexpr int N = 4;
  using Value = float;
  using Raw = uint4;

  static DEVICE Raw fetch(const Array& array, i64 at) {
    Raw raw = {};
    if (array.repeats) {
      raw.x = (u32)array.fetch(at);
    } else if (array.type == Float32) {
      raw = *reinterpret_cast<const uint4*>(array.as<float>() + at);
    } else if (array.type == BFloat16) {
      const uint2 pairs = *reinterpret_cast<const uint2*>(array.as<bf16>() + at);
      raw.x = pairs.x, raw.y = pairs.y;
    } else {
      raw.x = *reinterpret_cast<const u32*>(array.as<char>() + at);
    }
    return raw;
  }

  static DEVICE void convert(const Array& array, Raw raw, float (&x)[N]) {
    const u32 words[N] = {raw.x, raw.y, raw.z, raw.w};
    if (array.repeats) EACH(i, N) x[i] = array.value<float>(raw.x);
    else if (array.type == Float32) EACH(i, N) x[i] = __uint_as_float(words[i]);
    else if (array.type == BFloat16) EACH(i, N) x[i] = i % 2 ? high_bf16(words[i / 2]) : low_bf16(words[i / 2]);
    else EACH(i, N) x[i] = raw.x >> 8 * i & 1 ? 1.f : 0.f;
  }

  static DEVICE void put(const Array& array, i64 at, const float (&x)[N]) {
    if (array.type == Float32) return store(array.as<float>() + at, x);
    if (array.type == BFloat16) return store(array.as<bf16>() + at, x);
    u32 bytes = 0;
    EACH(i, N) bytes |= (u32)(x[i] != 0) << 8 * i;
    *reinterpret_cast<u32*>(array.as<char>() + at) = bytes;
  }
};

template <class Access, class V = typename Access::Value>
DEVICE void map(const MapArgs& a, V alpha, V beta) {
  constexpr int N = Access::N;
  const i64 first = (i64)blockIdx.x * (kSteps * kThreads) + threadIdx.x;
  i64 at[kSteps][4];
  typename Access::Raw raw[kSteps][3] = {};
  EACH(s, kSteps) a.nest.locate(first + s * kThreads, at[s]);
  EACH(s, kSteps) EACH(k, 3) {
    if (k < a.operands && first + s * kThreads < a.nest.count) raw[s][k] = Access::fetch(a.arrays[k + 1], at[s][k + 1]);
  }
#pragma unroll 1
  for (int s = 0; s < kSteps && first + s * kThreads < a.nest.count; s++) {
    V x[3][N] = {}, y[N];
    EACH(k, 3) if (k < a.operands) Access::convert(a.arrays[k + 1], raw[0][k], x[k]);
    with_op(a.op, alpha, beta, [&](auto f) { EACH(i, N) y[i] = f(x[0][i], x[1][i], x[2][i]); });
    Access::put(a.arrays[0], at[0][0], y);
    // Moving the next step into place keeps one copy of the ops, and all in registers.
    at[0][0] = at[1][0];
    EACH(k, 3) raw[0][k] = raw[1][k];
  }
}

KERNEL(map_float, MapArgs, kThreads) { map<Single<float>>(a, a.alpha, a.beta); }
KERNEL(map_integer, MapArgs, kThreads) { map<Single<i64>>(a, a.integer_alpha, a.integer_beta); }
KERNEL(map_eight, MapArgs, kThreads, 4) { map<EightHalves>(a, a.alpha, a.beta); }
KERNEL(map_four, MapArgs, kThreads, 4) { map<FourMixed>(a, a.alpha, a.beta); }
