// Softmax and cross-entropy. A block takes a row at a time.
#include "block.cuh"
#include "fault.cuh"
#include "stash.cuh"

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

// Calls sweep(visit) once, by "Online normalizer calculation for softmax" (Milakov and Gimelshein, 2018).
// Columns from width on are left out.
template <int N, class Sweep>
DEVICE Normalizer normalizer(i64 width, Sweep sweep) {
  float peak = -0x1.fffffep127f, sum = 0;  // A finite start keeps -Inf from making NaN.
  sweep([&](auto column, auto pack) {
    const auto left = (decltype(column))width - column;
    float x[N], next = peak, added = 0;
    EACH(i, N) x[i] = pack[i];
    if (left < N) EACH(i, N) if (i >= left) x[i] = -infinity();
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

template <int N, class T>
DEVICE Normalizer normalizer(const T* row, i64 width) {
  return normalizer<N>(width, [&](auto visit) { sweep<N>(row, width, visit); });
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

// Row r of a cross-entropy.
template <class T, int N>
struct Logits {
  const CrossEntropyArgs& a;
  i64 r, target;
  const T* row;

  DEVICE Logits(const CrossEntropyArgs& a, i64 r)
      : a(a), r(r), target(a.targets[r]), row(static_cast<const T*>(a.logits) + r * a.width) {}

  // Writes the loss, and returns the log-sum-exp to every thread.
  DEVICE float write_loss(Normalizer n) const {
    const float log_sum = logf(n.sum);
    if (threadIdx.x == 0) {
      a.log_sum_exp[r] = n.peak + log_sum;
      a.loss[r] = a.counts(target) ? n.peak - (float)row[target] + log_sum : 0.f;
    }
    return n.peak + log_sum;
  }

  // Returns a visitor that writes the gradient of each pack.
  DEVICE auto gradient_writer(float log_sum_exp) const {
    const i64 classes = target != a.ignore && (u64)target < (u64)a.classes ? a.classes : 0;
    const float scale = a.d_loss[r * a.d_loss_stride];
    T* const out = static_cast<T*>(a.d_logits) + r * a.width;
    return [=, target = target](auto column, Pack<T, N> x) {
      using Column = decltype(column);
      const Column to_target = (Column)(classes > 0 ? target : -1) - column, left = (Column)classes - column;
      float d[N];
      EACH(i, N) d[i] = fast_exp(x[i] - log_sum_exp);
      if (to_target >= 0 && to_target < N) EACH(i, N) if (i == (int)to_target) d[i] -= 1.f;
      EACH(i, N) d[i] *= scale;
      if (left < N) EACH(i, N) if (i >= left) d[i] = 0;
      x.set(d);
      // The compiler would split a plain store into words.
      if constexpr (N > 1) __stwb(reinterpret_cast<uint4*>(out + column), reinterpret_cast<uint4&>(x));
      else out[column] = x.items[0];
    };
  }
};

template <class T, int N>
DEVICE void cross_entropy(const CrossEntropyArgs& a) {
  for (i64 r = blockIdx.x; r < a.rows; r += gridDim.x) {
    const Logits<T, N> logits(a, r);
    logits.write_loss(normalizer<N>(logits.row, a.classes));
  }
}

template <class T, int N>
DEVICE void cross_entropy_backward(const CrossEntropyArgs& a) {
  for (i64 r = blockIdx.x; r < a.rows; r += gridDim.x) {
    const Logits<T, N> logits(a, r);
    sweep<N>(logits.row, a.width, logits.gradient_writer(a.log_sum_exp[r]));
  }
}

// The loss and its gradient. The second sweep finds the row in the cache.
template <class T, int N>
DEVICE void cross_entropy_both(const CrossEntropyArgs& a) {
  for (i64 r = blockIdx.x; r < a.rows; r += gridDim.x) {
    const Logits<T, N> logits(a, r);
    sweep<N>(logits.row, a.width, logits.gradient_writer(logits.write_loss(normalizer<N>(logits.row, a.classes))));
  }
}

// The same, for a row that fits in shared memory. As each pack's gradient is written, the
// next row's pack is fetched into its place, so that reading and writing overlap.
template <class T>
DEVICE void cross_entropy_stashed(const CrossEntropyArgs& a) {
  constexpr int N = kWide<T>;
  const Stash<T> stash(dynamic_shared<char>());
  const int width = (int)a.width, stride = blockDim.x * N;
  auto each_pack = [&](auto visit) {
    UNROLL_BY(2) for (int i = 0, column = threadIdx.x * N; column < width; i++, column += stride) visit(i, column);
  };
  const T* next = static_cast<const T*>(a.logits) + blockIdx.x * a.width;
  each_pack([&](int i, int column) { stash.fetch(i, next + column); });
  for (i64 r = blockIdx.x; r < a.rows; r += gridDim.x) {
    const Logits<T, N> logits(a, r);
    commit_copies();
    stash.template await<0>();
    const auto write = logits.gradient_writer(logits.write_loss(normalizer<N>(a.classes, [&](auto visit) {
      each_pack([&](int i, int column) { visit(column, stash.read(i)); });
    })));
    next += gridDim.x * a.width;
    each_pack([&](int i, int column) {
      write(column, stash.read(i));
      if (r + gridDim.x < a.rows) stash.fetch(i, next + column);
    });
  }
}

PACKED_KERNELS(softmax, SoftmaxArgs, kThreads)
PACKED_KERNELS(softmax_backward, SoftmaxArgs, kThreads)
PACKED_KERNELS(cross_entropy, CrossEntropyArgs, kThreads)
PACKED_KERNELS(cross_entropy_backward, CrossEntropyArgs, kThreads)
PACKED_KERNELS(cross_entropy_both, CrossEntropyArgs, kThreads)
FLOAT_KERNELS(cross_entropy_stashed, CrossEntropyArgs, kThreads)
