// Ways for a block's threads, and a grid's blocks, to combine their work.
#ifndef KILN_BLOCK_CUH
#define KILN_BLOCK_CUH

#include "common.cuh"

// Defines name_f32 and name_bf16, which move 16 bytes at a time, and name_f32_1
// and name_bf16_1, which move one element, from the template name<T, N>.
#define PACKED_KERNELS(...) PACKED_KERNELS_OF(KERNEL, __VA_ARGS__)
#define PACKED_KERNELS_OF(KIND, name, Args, ...)               \
  KIND(name##_f32, Args, __VA_ARGS__) { name<float, 4>(a); }   \
  KIND(name##_bf16, Args, __VA_ARGS__) { name<bf16, 8>(a); }   \
  KIND(name##_f32_1, Args, __VA_ARGS__) { name<float, 1>(a); } \
  KIND(name##_bf16_1, Args, __VA_ARGS__) { name<bf16, 1>(a); }

// Unrolls a loop of i from 0 to n.
#define EACH(i, n) _Pragma("unroll") for (int i = 0; i < (n); i++)

// Folds K values over a block of whole warps. Every thread gets the same results.
template <int K, class Fold>
DEVICE void block_fold(float (&values)[K], float identity, Fold fold) {
  EACH(k, K) values[k] = warp_fold(values[k], fold);
  if (blockDim.x == 32) return;
  __shared__ float of_warp[K][32];
  const int lane = threadIdx.x % 32;
  __syncthreads();
  if (lane == 0) EACH(k, K) of_warp[k][threadIdx.x / 32] = values[k];
  __syncthreads();
  EACH(k, K) values[k] = warp_fold(lane < blockDim.x / 32 ? of_warp[k][lane] : identity, fold);
}

template <int K>
DEVICE void block_sum(float (&values)[K]) {
  block_fold(values, 0.f, [](float x, float y) { return x + y; });
}

// One thread counts its block in, after a barrier, and learns whether it is the
// last of `blocks`. After another barrier, that block sees what the others wrote
// before they counted. The counter ends at zero again.
DEVICE bool count_in(u32* counter, u32 blocks) {
  __threadfence();
  const bool last = atomicInc(counter, blocks - 1) == blocks - 1;
  if (last) __threadfence();
  return last;
}

DEVICE bool arrives_last(u32* counter, u32 blocks) {
  __syncthreads();
  return __syncthreads_or(threadIdx.x == 0 && count_in(counter, blocks));
}

DEVICE float fast_exp(float x) { return fast_exp2(x * kLog2E); }

DEVICE float sigmoid(float x) { return __fdividef(1.f, 1.f + fast_exp(-x)); }

#endif
