// Softmax and cross-entropy. A block takes a row at a time.
#include "block.cuh"
#include "fault.cuh"

constexpr int kThreads = 1024;

// Calls visit(column, pack) for this thread's share of a row, with several loads in flight.
template <int N, class T, class Visit>
DEVICE void sweep(const T* row, i64 width, Visit visit) {
  constexpr int kInFlight = 4;
  const int stride = blockDim.x * N;
  for (i64 column = threadIdx.x * N; column < width; column += kInFlight * stride) {
    Pack<T, N> packs[kInFlight];
    EACH(u, kInFlight) if (column + u * stride < width) packs[u] = load<N>(row + column + u * stride);
    EACH(u, kInFlight) if (column + u * stride < width) visit(column + u * stride, packs[u]);
  }
}

// A row's maximum, and the sum of exp(x - peak).
struct Normalizer {
  float peak, sum;
};

// Reads the row once, by "Online normalizer calculation for softmax" (Milakov and Gimelshein, 2018).
template <int N, class T>
DEVICE Normalizer normalizer(const T* row, i64 width) {
  float peak = -0x1.fffffep127f, sum = 0;  // A finite start keeps -Inf from making NaN.
  sweep<N>(row, width, [&](i64 column, Pack<T, N> pack) {
    float x[N], next = peak, added = 0;
    EACH(i, N) x[i] = pack[i];
    if (column + N > width) EACH(i, N) if (column + i >= width) x[i] = -infinity();
    EACH(i, N) next = fmaxf(next, x[i]);
    EACH(i, N) added += fast_exp(x[i] - next);
    sum = sum * fast_exp(peak - next) + added;
    peak = next;
  });
  float highest[1] = {peak};
  block_fold(highest, -infinity(), [](float x, float y) { return fmaxf(x, y); });
  float total[1] = {sum * fast_exp(peak - highest[0])};
  block_sum(total);
  return {highest[0], total[0]};
}

struct SoftmaxArgs {
  void* dst;
  const void *src, *dy;  // For the gradient, src is the softmax.
  i64 rows, width, log;
};

template <class T, int N>
DEVICE void softmax(const SoftmaxArgs& a) {
  for (i64 r = blockIdx.x; r < a.rows; r += gridDim.x) {
    const T* row = static_cast<const T*>(a.src) + r * a.width;
    const Normalizer n = normalizer<N>(row, a.width);
    const float inverse = 1.f / n.sum, log_sum = logf(n.sum);
    sweep<N>(row, a.width, [&](i64 column, Pack<T, N> x) {
      float y[N];
      EACH(i, N) y[i] = a.log ? x[i] - n.peak - log_sum : fast_exp(x[i] - n.peak) * inverse;
      store(static_cast<T*>(a.dst) + r * a.width + column, y);
    });
  }
}

template <class T, int N>
DEVICE void softmax_backward(const SoftmaxArgs& a) {
  for (i64 r = blockIdx.x; r < a.rows; r += gridDim.x) {
    const T *ys = static_cast<const T*>(a.src) + r * a.width, *dys = static_cast<const T*>(a.dy) + r * a.width;
    float total[1] = {};
    sweep<N>(dys, a.width, [&](i64 column, Pack<T, N> dy) {
      const auto y = load<N>(ys + column);
      EACH(i, N) total[0] += a.log ? dy[i] : dy[i] * y[i];
    });
    block_sum(total);
    sweep<N>(dys, a.width, [&](i64 column, Pack<T, N> dy) {
      const auto y = load<N>(ys + column);
      float dx[N];
      EACH(i, N) dx[i] = a.log ? dy[i] - fast_exp(y[i]) * total[0] : y[i] * (dy[i] - total[0]);
      store(static_cast<T*>(a.dst) + r * a.width + column, dx);
    });
  }
}

struct CrossEntropyArgs {
  float *loss, *log_sum_exp;
  const float* d_loss;
  const void* logits;
  void* d_logits;
  const i64* targets;
  i64 rows, width, classes, ignore, d_loss_stride;
  Fault fault;

  DEVICE bool counts(i64 target) const { return target != ignore && fault.admits(target, classes); }
};

// Writes a row's loss, and returns its log-sum-exp to every thread.
template <class T, int N>
DEVICE float row_loss(const CrossEntropyArgs& a, i64 r) {
  const T* row = static_cast<const T*>(a.logits) + r * a.width;
  const i64 target = a.targets[r];
  const Normalizer n = normalizer<N>(row, a.classes);
  const float log_sum = logf(n.sum);
  if (threadIdx.x == 0) {
    a.log_sum_exp[r] = n.peak + log_sum;
    a.loss[r] = a.counts(target) ? n.peak - (float)row[target] + log_sum : 0.f;
  }
  return n.peak + log_sum;
}

template <class T, int N>
DEVICE void row_gradient(const CrossEntropyArgs& a, i64 r, float log_sum_exp) {
  const i64 target = a.targets[r];
  const i64 classes = target != a.ignore && (u64)target < (u64)a.classes ? a.classes : 0;
  const float scale = a.d_loss[r * a.d_loss_stride];
  sweep<N>(static_cast<const T*>(a.logits) + r * a.width, a.width, [&](i64 column, Pack<T, N> x) {
    float d[N];
    EACH(i, N) d[i] = fast_exp(x[i] - log_sum_exp);
    if ((u64)(target - column) < N) EACH(i, N) if (column + i == target) d[i] -= 1.f;
    EACH(i, N) d[i] *= scale;
    if (column + N > classes) EACH(i, N) if (column + i >= classes) d[i] = 0;
    store(static_cast<T*>(a.d_logits) + r * a.width + column, d);
  });
}

template <class T, int N>
DEVICE void cross_entropy(const CrossEntropyArgs& a) {
  for (i64 r = blockIdx.x; r < a.rows; r += gridDim.x) row_loss<T, N>(a, r);
}

template <class T, int N>
DEVICE void cross_entropy_backward(const CrossEntropyArgs& a) {
  for (i64 r = blockIdx.x; r < a.rows; r += gridDim.x) row_gradient<T, N>(a, r, a.log_sum_exp[r]);
}

template <class T, int N>
DEVICE void cross_entropy_both(const CrossEntropyArgs& a) {
  for (i64 r = blockIdx.x; r < a.rows; r += gridDim.x) row_gradient<T, N>(a, r, row_loss<T, N>(a, r));
}

PACKED_KERNELS(softmax, SoftmaxArgs, kThreads)
PACKED_KERNELS(softmax_backward, SoftmaxArgs, kThreads)
PACKED_KERNELS(cross_entropy, CrossEntropyArgs, kThreads)
PACKED_KERNELS(cross_entropy_backward, CrossEntropyArgs, kThreads)
PACKED_KERNELS(cross_entropy_both, CrossEntropyArgs, kThreads)
