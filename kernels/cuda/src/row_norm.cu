// LayerNorm and RMSNorm. A block takes a row at a time. Each thread keeps its
// first packs in registers, and reads any others again.
#include "block.cuh"
#include "prefetch.cuh"

constexpr int kThreads = 512;

struct RowNormArgs {
  const void *x, *other;  // other is the residual, or for the gradient what to add.
  const float *weight, *bias;
  float4* stats;
  void *out, *sum;  // out is y or dx.
  const void* dy;
  float* partials;  // (2, blocks, width): each block's share of dweight and dbias.
  i64 rows, width;
  float eps;
  int rms;
};

// Reads N of an optional parameter.
template <int N>
DEVICE Pack<float, N> parameter(const float* values, i64 column, float absent) {
  if (values) return load<N>(values + column);
  Pack<float, N> pack;
  EACH(i, N) pack.items[i] = absent;
  return pack;
}

template <class T, int N>
DEVICE Pack<T, N> add_packs(Pack<T, N> x, Pack<T, N> y) {
  float sum[N];
  EACH(i, N) sum[i] = x[i] + y[i];
  x.set(sum);
  return x;
}

template <class T, int N>
DEVICE void normalize_row(const RowNormArgs& a, i64 row) {
  constexpr int kHeld = 3;
  using P = Pack<T, N>;
  const int first = threadIdx.x * N, stride = blockDim.x * N;
  const T* x = static_cast<const T*>(a.x) + row * a.width;
  P held[kHeld];
  EACH(h, kHeld) if (first + h * stride < a.width) held[h] = load<N>(x + first + h * stride);
  if (a.other) {
    const T* residual = static_cast<const T*>(a.other) + row * a.width;
    T* sum = static_cast<T*>(a.sum) + row * a.width;
    P more[kHeld];
    EACH(h, kHeld) if (first + h * stride < a.width) more[h] = load<N>(residual + first + h * stride);
    EACH(h, kHeld) if (first + h * stride < a.width) *(P*)(sum + first + h * stride) = held[h] = add_packs(held[h], more[h]);
    for (i64 c = first + kHeld * stride; c < a.width; c += stride) *(P*)(sum + c) = add_packs(load<N>(x + c), load<N>(residual + c));
    x = sum;
  }
  auto sweep = [&](auto visit) {
    EACH(h, kHeld) if (first + h * stride < a.width) visit(first + h * stride, held[h]);
    for (i64 c = first + kHeld * stride; c < a.width; c += stride) visit(c, load<N>(x + c));
  };

  const float share = 1.f / a.width;
  float guess[1] = {}, about[2] = {};  // A first mean, then the moments about it.
  if (!a.rms) {
    // Millions of nearly equal terms would all round one way, so they are summed about the first.
    const float pivot = first < a.width ? held[0][0] : 0.f;
    int packs = 0;
    sweep([&](i64, P p) {
      EACH(i, N) guess[0] += p[i] - pivot;
      packs++;
    });
    guess[0] += pivot * N * packs;
    block_sum(guess);
    guess[0] *= share;
  }
  sweep([&](i64, P p) {
    float squares = 0;
    EACH(i, N) about[0] += p[i] - guess[0], squares += (p[i] - guess[0]) * (p[i] - guess[0]);
    about[1] += squares;
  });
  block_sum(about);
  const float miss = a.rms ? 0.f : about[0] * share, mean = guess[0] + miss, lost = miss - (mean - guess[0]);
  const float spread = about[1] * share - miss * miss, variance = spread < 0 ? 0.f : spread, scale = rsqrtf(variance + a.eps);
  if (threadIdx.x == 0) a.stats[row] = {mean, lost, scale, variance};

  sweep([&](i64 c, P p) {
    const auto weight = parameter<N>(a.weight, c, 1.f), bias = parameter<N>(a.bias, c, 0.f);
    float y[N];
    EACH(i, N) y[i] = (p[i] - mean - lost) * scale * weight[i] + bias[i];
    store(static_cast<T*>(a.out) + row * a.width + c, y);
  });
}

template <class T, int N>
DEVICE void row_norm(const RowNormArgs& a) {
  for (i64 row = blockIdx.x; row < a.rows; row += gridDim.x) normalize_row<T, N>(a, row);
}

// What the gradient reads at N columns of a row.
template <class T, int N>
struct Reading {
  Pack<T, N> x, dy, add;
  float4 stats;

  DEVICE void read(const RowNormArgs& a, i64 row, i64 column) {
    const i64 at = row * a.width + column;
    x = load<N>(static_cast<const T*>(a.x) + at);
    dy = load<N>(static_cast<const T*>(a.dy) + at);
    add = a.other ? load<N>(static_cast<const T*>(a.other) + at) : Pack<T, N>{};
    stats = a.stats[row];
  }

  static DEVICE void look_ahead(const RowNormArgs& a, i64 at) {
    prefetch(static_cast<const T*>(a.x) + at), prefetch(static_cast<const T*>(a.dy) + at);
    if (a.other) prefetch(static_cast<const T*>(a.other) + at);
  }

  DEVICE float normalized(int i) const { return (x[i] - stats.x - stats.y) * stats.z; }

  // Adds to the row's sums of g and of g·normalized, where g is dy·weight.
  DEVICE void sum(Pack<float, N> weight, float (&sums)[2]) const {
    EACH(i, N) sums[0] += dy[i] * weight[i], sums[1] += dy[i] * weight[i] * normalized(i);
  }

  DEVICE void finish(T* out, Pack<float, N> weight, const float (&means)[2], float (&d_weight)[N], float (&d_bias)[N]) const {
    float dx[N];
    EACH(i, N) {
      dx[i] = stats.z * (dy[i] * weight[i] - means[0] - normalized(i) * means[1]) + add[i];
      d_weight[i] += dy[i] * normalized(i), d_bias[i] += dy[i];
    }
    store(out, dx);
  }
};

template <class T, int N>
DEVICE void row_norm_backward(const RowNormArgs& a) {
  const int first = threadIdx.x * N, stride = blockDim.x * N;
  const bool holds = first < a.width;
  float* partials = a.partials + a.width * blockIdx.x;
  const i64 half = a.width * gridDim.x;
  const auto weight = parameter<N>(holds ? a.weight : nullptr, first, 1.f);
  float d_weight[N] = {}, d_bias[N] = {};
  Reading<T, N> next = {}, extra;
  if (holds) next.read(a, blockIdx.x, first);

  for (i64 row = blockIdx.x; row < a.rows; row += gridDim.x) {
    const Reading<T, N> held = next;
    if (holds && row + gridDim.x < a.rows) next.read(a, row + gridDim.x, first);
    if (const i64 later = row + 3 * (i64)gridDim.x; holds && later < a.rows) next.look_ahead(a, later * a.width + first);
    float means[2] = {};
    held.sum(weight, means);
    for (i64 c = first + stride; c < a.width; c += stride) extra.read(a, row, c), extra.sum(parameter<N>(a.weight, c, 1.f), means);
    block_sum(means);
    means[0] = a.rms ? 0.f : __fdividef(means[0], a.width), means[1] = __fdividef(means[1], a.width);

    T* dx = static_cast<T*>(a.out) + row * a.width;
    if (holds) held.finish(dx + first, weight, means, d_weight, d_bias);
    for (i64 c = first + stride; c < a.width; c += stride) {
      float sums[2][N] = {};
      if (row != blockIdx.x) EACH(k, 2) EACH(i, N) sums[k][i] = partials[k * half + c + i];
      extra.read(a, row, c);
      extra.finish(dx + c, parameter<N>(a.weight, c, 1.f), means, sums[0], sums[1]);
      EACH(k, 2) store(partials + k * half + c, sums[k]);
    }
  }
  if (holds) store(partials + first, d_weight), store(partials + half + first, d_bias);
}

PACKED_KERNELS(row_norm, RowNormArgs, kThreads, 2)
PACKED_KERNELS(row_norm_backward, RowNormArgs, kThreads)
