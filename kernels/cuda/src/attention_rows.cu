// The kernels of attention that take one query at a time, and so have no use for tensor cores.
#include "block.cuh"
#include "bulk.cuh"
#include "heads.cuh"
#include "prefetch.cuh"
#include "tile.cuh"

constexpr int kThreads = 256, kWarps = kThreads / 32;

struct Decode : Attention {
  float* partials;  // (queries, splits, 2 + Dv): each split's peak, total and weighted sum of values
  u32* counters;    // one for each query
  int lanes;        // threads that share a key, 16 bytes each; a power of two
  int share;        // keys for each split
};

// decode attends to a cache of keys, as when a model generates a token. Block (x, y) takes query x and the y-th share
// of its keys, and the block of a query that finishes last joins the shares.
template <typename T>
DEVICE void decode(const Decode& p) {
  constexpr int N = kWide<T>, kTogether = 4;
  u32 query = blockIdx.x % p.q.rows, head = blockIdx.x / p.q.rows % p.heads, batch = blockIdx.x / p.q.rows / p.heads;
  int column = threadIdx.x % p.lanes * N, slot = threadIdx.x / p.lanes, slots = kThreads / p.lanes;
  int first = blockIdx.y * p.share, end = min(min(first + p.share, p.k.rows), int(query) + p.logits.offset + 1);
  bool in_key = column < p.k.columns, in_value = column < p.v.columns;
  const T *keys = p.k.at<T>(batch, head / p.group, 0, column), *values = p.v.at<T>(batch, head / p.group, 0, column);
  UNROLL for (int i = 0; i < kTogether; i++)
    if (int key = first + i * slots + slot; key < end && in_key && in_value)
      prefetch(keys + key * p.k.row), prefetch(values + key * p.v.row);
  follow_previous_kernel();

  Pack<T, N> q = in_key ? load<N>(p.q.at<T>(batch, head, query, column)) : Pack<T, N>{};
  float peak = kLowest, total = 0, sums[N] = {};
  ROLLED for (; first < end; first += kTogether * slots) {
    Pack<T, N> k[kTogether] = {}, v[kTogether] = {};
    float dots[kTogether] = {}, logits[kTogether], before = peak;
    UNROLL for (int i = 0; i < kTogether; i++) {
      int key = first + i * slots + slot;
      if (key < end && in_key) k[i] = load<N>(keys + key * p.k.row);
      if (key < end && in_value) v[i] = load<N>(values + key * p.v.row);
      logits[i] = key < end ? p.logits.mask_at(batch, head, query, key) : -infinity();
    }
    UNROLL for (int i = 0; i < kTogether; i++)
      UNROLL for (int e = 0; e < N; e++) dots[i] += q[e] * k[i][e];
    ROLLED for (int distance = 1; distance < p.lanes; distance *= 2)
      UNROLL for (float& dot : dots) dot += __shfl_xor_sync(kAllLanes, dot, distance);
    UNROLL for (int i = 0; i < kTogether; i++) peak = fmaxf(peak, logits[i] += dots[i] * p.logits.scale);
    float shrink = exp_difference(before, peak);
    total *= shrink;
    UNROLL for (float& sum : sums) sum *= shrink;
    UNROLL for (int i = 0; i < kTogether; i++) {
      float weight = exp_difference(logits[i], peak);
      total += weight;
      UNROLL for (int e = 0; e < N; e++) sums[e] += weight * v[i][e];
    }
  }

  // Each warp joins its slots, and leaves what a split does.
  __shared__ float of_warp[kWarps][2 + 32 * N];
  float* mine = of_warp[threadIdx.x / 32];
  float top = warp_fold(peak, [](float x, float y) { return fmaxf(x, y); }), shrink = exp_difference(peak, top);
  total *= shrink;
  UNROLL for (float& sum : sums) sum *= shrink;
  ROLLED for (int distance = p.lanes; distance < 32; distance *= 2) {
    total += __shfl_xor_sync(kAllLanes, total, distance);
    UNROLL for (float& sum : sums) sum += __shfl_xor_sync(kAllLanes, sum, distance);
  }
  if (threadIdx.x % 32 == 0) mine[0] = top, mine[1] = total;
  if (threadIdx.x % 32 < p.lanes)
    UNROLL for (int e = 0; e < N; e++) mine[2 + column + e] = sums[e];
  __syncthreads();

  // From here a thread has one column.
  column = min(int(threadIdx.x), p.v.columns - 1);
  float sum;
  auto join = [&](const volatile float* parts, int count, int stride) {
    peak = kLowest, total = sum = 0;
    ROLLED for (int from = 0; from < count; from += kWarps) {
      float peaks[kWarps], totals[kWarps], sums[kWarps], before = peak;
      UNROLL for (int i = 0; i < kWarps; i++) {
        auto part = parts + min(from + i, count - 1) * stride;
        peaks[i] = part[0], totals[i] = part[1], sums[i] = part[2 + column];
      }
      UNROLL for (float x : peaks) peak = fmaxf(peak, x);
      total *= exp_difference(before, peak), sum *= exp_difference(before, peak);
      UNROLL for (int i = 0; i < kWarps; i++)
        if (float weight = exp_difference(peaks[i], peak); from + i < count)
          total += weight * totals[i], sum += weight * sums[i];
    }
  };
  join(of_warp[0], kWarps, 2 + 32 * N);
  if (gridDim.y > 1) {
    int stride = 2 + p.v.columns;
    float* parts = p.partials + i64(blockIdx.x) * gridDim.y * stride;
    if (threadIdx.x == 0) parts[blockIdx.y * stride] = peak, parts[blockIdx.y * stride + 1] = total;
    if (threadIdx.x == column) parts[blockIdx.y * stride + 2 + column] = sum;
    if (!arrives_last(p.counters + blockIdx.x, gridDim.y)) return;
    join(parts, gridDim.y, stride);
  }
  if (threadIdx.x == 0) p.log_sum_exp[blockIdx.x] = peak + logf(total);
  if (threadIdx.x == column) *p.out.at<T>(batch, head, query, column) = T(sum * reciprocal(total));
}

EARLY_KERNEL(decode_f32, Decode, kThreads) { decode<float>(a); }
EARLY_KERNEL(decode_bf16, Decode, kThreads) { decode<bf16>(a); }

// ScoreRows are the scores of some queries of one head, for some of the batch: (batches, queries, stride).
struct ScoreRows {
  const float *scores, *dweights;  // Q·Kᵀ, and for the gradients dOut·Vᵀ
  void *weights, *dscores;
  Logits logits;       // from the first of these queries on
  float* log_sum_exp;  // likewise
  i64 log_sum_exp_batch;
  int rows, queries, keys, stride;  // rows is batches·queries; stride is a multiple of 4
};

// weigh_scores turns each row of scores into weights, with a warp. Backward, it also writes the gradient of the scores.
template <typename T, bool Backward>
DEVICE void weigh_scores(const ScoreRows& p) {
  int row = blockIdx.x * kWarps + threadIdx.x / 32, batch = row / p.queries, query = row % p.queries;
  if (row >= p.rows) return;
  int seen = min(p.keys, query + p.logits.offset + 1);
  i64 start = i64(row) * p.stride;
  // visit calls f with four logits at a time, and with the gradients of their weights.
  auto visit = [&](auto f) {
    UNROLL_BY(4) for (int key = threadIdx.x % 32 * 4; key < p.keys; key += 32 * 4) {
      auto scores = load<4>(p.scores + start + key), above = Backward ? load<4>(p.dweights + start + key) : scores;
      float logits[4], dweights[4];
      UNROLL for (int e = 0; e < 4; e++) {
        bool inside = key + e < seen;
        logits[e] = inside ? scores[e] * p.logits.scale + p.logits.mask_at(batch, 0, query, key + e) : -infinity();
        dweights[e] = inside ? above[e] : 0;
      }
      f(key, logits, dweights);
    }
  };
  float peak = kLowest, total = 0, delta = 0;
  visit([&](int, float(&logits)[4], float(&dweights)[4]) {
    float before = peak;
    UNROLL for (float x : logits) peak = fmaxf(peak, x);
    total *= exp_difference(before, peak), delta *= exp_difference(before, peak);
    UNROLL for (int e = 0; e < 4; e++) {
      float weight = exp_difference(logits[e], peak);
      total += weight, delta += weight * dweights[e];
    }
  });
  float top = warp_fold(peak, [](float x, float y) { return fmaxf(x, y); }), shrink = exp_difference(peak, top);
  total = warp_sum(total * shrink);
  float gain = reciprocal(total);
  if (Backward)
    delta = warp_sum(delta * shrink) * gain;
  else if (threadIdx.x % 32 == 0)
    p.log_sum_exp[batch * p.log_sum_exp_batch + query] = top + logf(total);
  visit([&](int key, float(&logits)[4], float(&dweights)[4]) {
    float weights[4], dscores[4];
    UNROLL for (int e = 0; e < 4; e++) {
      weights[e] = exp_difference(logits[e], top) * gain;
      dscores[e] = weights[e] * (dweights[e] - delta) * p.logits.scale;
    }
    store((T*)p.weights + start + key, weights);
    if (Backward) store((T*)p.dscores + start + key, dscores);
  });
}

KERNEL(weigh_scores_f32, ScoreRows, kThreads) { weigh_scores<float, false>(a); }
KERNEL(weigh_scores_bf16, ScoreRows, kThreads) { weigh_scores<bf16, false>(a); }
KERNEL(score_gradients_f32, ScoreRows, kThreads) { weigh_scores<float, true>(a); }
KERNEL(score_gradients_bf16, ScoreRows, kThreads) { weigh_scores<bf16, true>(a); }
