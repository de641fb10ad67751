// Reductions of strided arrays. Each is one launch, and folds in a fixed order.
//
// A block's threads are `outputs` by `lanes`: the lanes share out the steps that
// fold into one output. Where that leaves the GPU idle, gridDim.y blocks share
// them out further, and the last to finish folds the others' results.
#include "block.cuh"
#include "strided.cuh"

constexpr int kThreads = 512;

// In the order of kernels.ReduceOp.
enum ReduceOp : int { Sum, SumSquares, Prod, Maximum, Minimum };

struct ReduceArgs {
  Array dst, src;
  Nest<2> kept, folded;  // Over src, then dst.
  void* partials;
  u32* counters;
  double parameter;  // The scale of a result, or the centre of a summary.
  i64 dst_step;      // Between the results of a wide output.
  ReduceOp op;
  int outputs, lanes;
  int folds_inner;  // Whether neighbours in memory fold together.
};

// A reducer fetches a step, lifts it to a State, merges those, and puts the result.

// Sums 16 bytes at a time.
template <class T>
struct WideSum {
  static constexpr int N = kWide<T>;
  using Raw = Pack<T, N>;
  struct alignas(16) State { float sums[N]; };
  const ReduceArgs& a;

  DEVICE State identity() const { return {}; }
  DEVICE Raw fetch(i64 at) const { return load<N>(a.src.as<T>() + at); }
  DEVICE State lift(Raw raw, i64) const {
    State s;
    EACH(i, N) s.sums[i] = raw[i] * (a.op == SumSquares ? raw[i] : 1.f);
    return s;
  }
  DEVICE State merge(State x, State y) const {
    EACH(i, N) x.sums[i] += y.sums[i];
    return x;
  }
  DEVICE void put(i64 at, State s) const {
    if (a.folds_inner) EACH(i, N - 1) s.sums[0] += s.sums[i + 1];
    EACH(i, N) if (i == 0 || !a.folds_inner) a.dst.put(at + i * a.dst_step, s.sums[i] * (float)a.parameter);
  }
};

struct ElementReducer {
  using Raw = u64;
  const ReduceArgs& a;
  DEVICE Raw fetch(i64 at) const { return a.src.fetch(at); }
};

// Any op, computed as V.
template <class V>
struct Fold : ElementReducer {
  using State = V;
  DEVICE V identity() const {
    return a.op <= SumSquares ? V(0) : a.op == Prod ? V(1) : extreme(a.op == Maximum ? -infinity() : infinity(), V());
  }
  DEVICE V lift(Raw raw, i64) const {
    const V x = a.src.value<V>(raw);
    return a.op == SumSquares ? x * x : x;
  }
  DEVICE V merge(V x, V y) const {
    return a.op <= SumSquares ? x + y : a.op == Prod ? x * y : a.op == Maximum ? maximum(x, y) : minimum(x, y);
  }
  DEVICE void put(i64 at, float x) const { a.dst.put(at, x * (float)a.parameter); }
  DEVICE void put(i64 at, i64 x) const { a.dst.put(at, x); }

  static DEVICE float extreme(float x, float) { return x; }
  static DEVICE i64 extreme(float x, i64) { return Array::truncate(x); }
};

// The first position of the extreme.
struct Position : ElementReducer {
  struct State { u64 key, position; };
  DEVICE State identity() const { return {0, ~0ull}; }
  DEVICE State lift(Raw raw, i64 step) const {
    if (a.src.type > BFloat16) return {raw ^ (a.op == Maximum ? 1ull << 63 : ~0ull >> 1), (u64)step};
    const float x = a.src.value<float>(raw);
    return {sort_key(a.op == Maximum ? x : -x), (u64)step};
  }
  DEVICE State merge(State x, State y) const {
    return x.key > y.key || (x.key == y.key && x.position < y.position) ? x : y;
  }
  DEVICE void put(i64 at, State s) const { a.dst.as<u64>()[at] = s.position; }
};

// The range and the moments about a centre of the finite values.
struct Summary : ElementReducer {
  struct State {
    double least, most, sum, squares;
    i64 nans, infs;
  };
  DEVICE State identity() const { return {infinity(), -infinity(), 0, 0, 0, 0}; }
  DEVICE State lift(Raw raw, i64) const {
    const double x = a.src.exact(raw), d = x - a.parameter;
    if (fabs(x) < infinity()) return {x, x, d, d * d, 0, 0};
    return {infinity(), -infinity(), 0, 0, x != x, x == x};
  }
  DEVICE State merge(State x, State y) const {
    return {fmin(x.least, y.least), fmax(x.most, y.most), x.sum + y.sum, x.squares + y.squares, x.nans + y.nans, x.infs + y.infs};
  }
  DEVICE void put(i64, State s) const { *a.dst.as<State>() = s; }
};

// Merges the states of an output's lanes, `spacing` threads apart, into lane 0's.
template <class R, class State>
DEVICE State merge_lanes(const R& r, State state, int lane, int spacing) {
  __shared__ State states[kThreads];
  for (int left = r.a.lanes; left > 1;) {
    const int ways = min(left, 8);
    left /= ways;
    __syncthreads();
    states[threadIdx.x] = state;
    __syncthreads();
    if (lane < left) {
      EACH(way, 7) if (way + 1 < ways) state = r.merge(state, states[threadIdx.x + (way + 1) * left * spacing]);
    }
  }
  return state;
}

// Folds the steps first, first + stride and so on of the output whose data is at base.
template <class R>
DEVICE typename R::State fold_steps(const R& r, i64 base, i64 first, i64 stride) {
  constexpr int kInFlight = 4;
  const Nest<2>& nest = r.a.folded;
  auto state = r.identity();
  i64 step = first;
  if (nest.rank == 1) {
    for (; step + (kInFlight - 1) * stride < nest.count; step += kInFlight * stride) {
      typename R::Raw raw[kInFlight];
      EACH(u, kInFlight) raw[u] = r.fetch(base + (step + u * stride) * nest.axes[0].strides[0]);
      EACH(u, kInFlight) state = r.merge(state, r.lift(raw[u], step + u * stride));
    }
  }
  for (; step < nest.count; step += stride) {
    i64 at[2];
    nest.locate(step, at);
    state = r.merge(state, r.lift(r.fetch(base + at[0]), step));
  }
  return state;
}

template <class R>
DEVICE void reduce(const R& r) {
  using State = typename R::State;
  const ReduceArgs& a = r.a;
  const int lane = a.folds_inner ? threadIdx.x % a.lanes : threadIdx.x / a.outputs;
  const int spacing = a.folds_inner ? 1 : a.outputs;
  const i64 output = (i64)blockIdx.x * a.outputs + (a.folds_inner ? threadIdx.x / a.lanes : threadIdx.x % a.outputs);
  const bool real = output < a.kept.count;
  i64 at[2];
  a.kept.locate(output, at);

  State state = r.identity();
  if (real) state = fold_steps(r, at[0], (i64)blockIdx.y * a.lanes + lane, (i64)gridDim.y * a.lanes);
  state = merge_lanes(r, state, lane, spacing);
  if (gridDim.y > 1) {
    State* partials = static_cast<State*>(a.partials) + output;
    if (real && lane == 0) partials[blockIdx.y * a.kept.count] = state;
    if (!arrives_last(a.counters + blockIdx.x, gridDim.y)) return;
    state = r.identity();
#pragma unroll 4
    for (int y = real ? lane : gridDim.y; y < gridDim.y; y += a.lanes) state = r.merge(state, partials[y * a.kept.count]);
    state = merge_lanes(r, state, lane, spacing);
  }
  if (real && lane == 0) r.put(at[1], state);
}

KERNEL(reduce_wide_f32, ReduceArgs, kThreads, 2) { reduce(WideSum<float>{a}); }
KERNEL(reduce_wide_bf16, ReduceArgs, kThreads, 2) { reduce(WideSum<bf16>{a}); }
KERNEL(reduce_float, ReduceArgs, kThreads, 2) { reduce(Fold<float>{{a}}); }
KERNEL(reduce_integer, ReduceArgs, kThreads, 2) { reduce(Fold<i64>{{a}}); }
KERNEL(reduce_position, ReduceArgs, kThreads, 2) { reduce(Position{{a}}); }
KERNEL(reduce_summary, ReduceArgs, kThreads) { reduce(Summary{{a}}); }

constexpr int kSharedBins = 4096;

struct HistogramArgs {
  Array src;
  Nest<1> nest;
  u64* counts;
  double lo, hi;
  i64 bins;
};

KERNEL(histogram, HistogramArgs, kThreads) {
  __shared__ u32 counts[kSharedBins];
  const int shared_bins = a.bins <= kSharedBins ? (int)a.bins : 0;
  for (int bin = threadIdx.x; bin < shared_bins; bin += blockDim.x) counts[bin] = 0;
  __syncthreads();
  for (i64 i = global_thread(); i < a.nest.count; i += global_threads()) {
    i64 at[1];
    a.nest.locate(i, at);
    const double x = a.src.exact(a.src.fetch(at[0]));
    if (!(x >= a.lo && x <= a.hi && fabs(x) < infinity())) continue;
    const i64 bin = min((i64)((x - a.lo) * a.bins / (a.hi - a.lo)), a.bins - 1);
    if (shared_bins) atomicAdd(counts + bin, 1u);
    else atomicAdd(a.counts + bin, 1ull);
  }
  __syncthreads();
  for (int bin = threadIdx.x; bin < shared_bins; bin += blockDim.x) atomicAdd(a.counts + bin, (u64)counts[bin]);
}
