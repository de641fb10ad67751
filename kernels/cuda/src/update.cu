// Optimizer steps and norms over many tensors at once. A block takes one chunk
// of one tensor, which it finds in a table.
#include "block.cuh"
#include "strided.cuh"

constexpr int kThreads = 256, kChunk = 4096;

// In the order of kernels.Rule.
enum Rule : int { AdamW, SGD, Lerp, Rescale };

struct Slot {
  void *param, *grad;
  float *m, *v;
  i64* step;
  bf16* shadow;
  i64 length;
  int first_block;
  unsigned char param_type, grad_type;
  unsigned short aligned;  // Whether four elements can move at once.
};

struct Table {
  const Slot* slots;
  i64 count;

  // The slot of this block. A warp narrows the search 32 ways at a time.
  DEVICE Slot find() const {
    int first = 0;
    for (int span = (int)count; span > 1;) {
      span = (span + 31) / 32;
      const int probe = first + threadIdx.x % 32 * span;
      first += span * (__popc(__ballot_sync(kAllLanes, probe < count && slots[probe].first_block <= blockIdx.x)) - 1);
    }
    return slots[first];
  }
};

template <int N>
DEVICE void read(const void* data, int type, i64 at, float (&x)[N]) {
  if (type == Float32) {
    const auto pack = load<N>(static_cast<const float*>(data) + at);
    EACH(i, N) x[i] = pack[i];
  } else {
    const auto pack = load<N>(static_cast<const bf16*>(data) + at);
    EACH(i, N) x[i] = pack[i];
  }
}

template <int N>
struct Width {
  static constexpr int value = N;
};

// Calls visit(offset, Width<N>) over this thread's share of the block's chunk.
template <class Visit>
DEVICE void sweep(const Slot& slot, Visit visit) {
  const i64 from = (i64)(blockIdx.x - slot.first_block) * kChunk, to = min(from + kChunk, slot.length);
  const i64 packed_end = slot.aligned ? to & ~3ll : from;
  for (i64 at = from + 4 * threadIdx.x; at < packed_end; at += 4 * kThreads) visit(at, Width<4>());
  for (i64 at = packed_end + threadIdx.x; at < to; at += kThreads) visit(at, Width<1>());
}

struct UpdateArgs {
  Table table;
  const u32* gate;
  u32* counter;
  const float* factor;
  float rate, beta1, beta2, eps, weight_decay;
  float rest1, rest2, log_beta1, log_beta2;  // 1 - beta and log(beta), from float64.
  float kept;                                // 1 - rate·weight_decay.
  Rule rule;
  int nesterov;
};

// AdamW's corrections for the bias of its moments.
struct Corrections {
  float rate, root;
};

template <int N>
DEVICE void adamw(const UpdateArgs& a, const Slot& slot, Corrections by, i64 at, float (&p)[N]) {
  float g[N], m[N], v[N];
  read(slot.m, Float32, at, m), read(slot.v, Float32, at, v), read(slot.grad, slot.grad_type, at, g);
  EACH(i, N) {
    m[i] += a.rest1 * (g[i] - m[i]);
    v[i] = a.beta2 * v[i] + a.rest2 * g[i] * g[i];
    p[i] = p[i] * a.kept - by.rate * m[i] / (sqrtf(v[i]) * by.root + a.eps);
  }
  store(slot.m + at, m), store(slot.v + at, v);
}

template <int N>
DEVICE void sgd(const UpdateArgs& a, const Slot& slot, i64 at, float (&p)[N]) {
  float g[N], m[N];
  read(slot.grad, slot.grad_type, at, g);
  if (a.weight_decay != 0) EACH(i, N) g[i] += a.weight_decay * p[i];
  if (slot.m) {
    read(slot.m, Float32, at, m);
    EACH(i, N) m[i] = a.beta1 * m[i] + g[i], g[i] = a.nesterov ? g[i] + a.beta1 * m[i] : m[i];
    store(slot.m + at, m);
  }
  EACH(i, N) p[i] -= a.rate * g[i];
}

template <int N>
DEVICE void lerp_towards(const UpdateArgs& a, const Slot& slot, i64 at, float (&p)[N]) {
  float g[N];
  read(slot.grad, slot.grad_type, at, g);
  EACH(i, N) p[i] = a.rate == 1.f ? g[i] : p[i] + a.rate * (g[i] - p[i]);
}

// Reads the slot's step count. The last block to have done so advances them all.
DEVICE Corrections take_step(const UpdateArgs& a, const Slot& slot) {
  const float step = (float)(*slot.step + 1);
  const Corrections by = {a.rate / -expm1f(step * a.log_beta1), rsqrtf(-expm1f(step * a.log_beta2))};
  if (arrives_last(a.counter, gridDim.x)) {
    for (int i = threadIdx.x; i < a.table.count; i += kThreads) ++*a.table.slots[i].step;
  }
  return by;
}

KERNEL(update, UpdateArgs, kThreads, 5) {
  if (*a.gate) return;
  const Slot slot = a.table.find();
  const Corrections by = a.rule == AdamW ? take_step(a, slot) : Corrections{};
  sweep(slot, [&](i64 at, auto width) {
    constexpr int N = decltype(width)::value;
    float p[N];
    read(slot.param, slot.param_type, at, p);
    if (a.rule == AdamW) adamw(a, slot, by, at, p);
    else if (a.rule == SGD) sgd(a, slot, at, p);
    else if (a.rule == Lerp) lerp_towards(a, slot, at, p);
    else EACH(i, N) p[i] *= *a.factor;
    if (slot.param_type == Float32) store(static_cast<float*>(slot.param) + at, p);
    else store(static_cast<bf16*>(slot.param) + at, p);
    if (slot.shadow) store(slot.shadow + at, p);
  });
}

struct SquaresArgs {
  Table table;
  double* of_chunk;
  float* of_slot;
  double scale;
};

// Most GPUs are slow in float64, so the squares are summed in float32 at three scales, of which
// one neither overflows nor underflows.
KERNEL(square_chunks, SquaresArgs, kThreads) {
  const Slot slot = a.table.find();
  float sum[3] = {};
  sweep(slot, [&](i64 at, auto width) {
    constexpr int N = decltype(width)::value;
    float x[N];
    read(slot.param, slot.param_type, at, x);
    EACH(i, N) {
      const float shrunk = x[i] * 0x1p-80f, grown = x[i] * 0x1p80f;
      sum[0] += x[i] * x[i], sum[1] += shrunk * shrunk, sum[2] += grown * grown;
    }
  });
  block_sum(sum);
  if (threadIdx.x == 0) a.of_chunk[blockIdx.x] = isinf(sum[0]) ? sum[1] * 0x1p160 : sum[0] < 0x1p-80f ? sum[2] * 0x1p-160 : sum[0];
}

KERNEL(sum_chunks, SquaresArgs, kThreads) {
  const Slot& slot = a.table.slots[blockIdx.x];
  double sum = 0;
  for (i64 chunk = threadIdx.x; chunk * kChunk < slot.length; chunk += kThreads) sum += a.of_chunk[slot.first_block + chunk];
  __shared__ double of_thread[kThreads];
  of_thread[threadIdx.x] = sum;
  for (int half = kThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) of_thread[threadIdx.x] += of_thread[threadIdx.x + half];
  }
  if (threadIdx.x == 0) a.of_slot[blockIdx.x] = (float)(a.scale * sqrt(of_thread[0]));
}
