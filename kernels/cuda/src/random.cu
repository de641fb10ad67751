// The draws of kernels.Random.
#include "block.cuh"
#include "strided.cuh"

// In the order of kernels.Distribution.
enum Distribution : int { Uniform, Normal, Integers, Bernoulli };

struct RandomArgs {
  Array dst;
  i64 count;
  u64 seed, counter;
  i64 least;  // Of Integers, as is span.
  u64 span;
  float lo, hi, width;
  Distribution kind;
};

// Philox4x32-10, from "Parallel random numbers: as easy as 1, 2, 3" (Salmon et al., 2011).
DEVICE uint4 philox(u64 seed, u64 counter) {
  constexpr u32 kM0 = 0xD2511F53, kM1 = 0xCD9E8D57;
  uint4 c = {(u32)counter, (u32)(counter >> 32), 0, 0};
  u32 k0 = (u32)seed, k1 = (u32)(seed >> 32);
  EACH(round, 10) {
    c = {__umulhi(kM1, c.z) ^ c.y ^ k0, kM1 * c.z, __umulhi(kM0, c.x) ^ c.w ^ k1, kM0 * c.x};
    k0 += 0x9E3779B9, k1 += 0xBB67AE85;
  }
  return c;
}

KERNEL(draw, RandomArgs, 256) {
  const i64 first = 4 * global_thread();
  const uint4 block = philox(a.seed, a.counter + global_thread());
  const u32 words[4] = {block.x, block.y, block.z, block.w};
  float x[4];
  EACH(i, 4) x[i] = (words[i] >> 8) * 0x1p-24f;
  if (a.kind == Normal) EACH(pair, 2) {
    const float radius = sqrtf(-2.f * logf(1.f - x[2 * pair]));
    float sine, cosine;
    sincospif(2.f * x[2 * pair + 1], &sine, &cosine);
    x[2 * pair] = radius * cosine, x[2 * pair + 1] = radius * sine;
  }
  EACH(i, 4) {
    if (first + i >= a.count) return;
    if (a.kind == Integers) a.dst.put(first + i, a.least + (i64)(words[i] * a.span >> 32));
    else if (a.kind == Bernoulli) a.dst.put(first + i, x[i] < a.lo ? a.hi : 0.f);
    // The product is rounded, as it is on the CPU.
    else a.dst.put(first + i, a.lo + __fmul_rn(a.kind == Normal ? a.hi : a.width, x[i]));
  }
}
