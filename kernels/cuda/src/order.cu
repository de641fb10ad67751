// Sorting, running sums and searches along rows.
#include "strided.cuh"

// TopK sorts keys, which hold a value above its complemented position, or are 0
// as padding. A row is cut into runs, a power of two of them. Each is sorted, and
// they merge in pairs, every run keeping no more than k.
struct TopKArgs {
  float* values;
  i64* indices;
  const float* src;
  const u64* from;
  u64* to;
  i64 rows, width;
  i64 runs;                    // In a row of `to`.
  i64 from_length, to_length;  // Of a run.
};

// A block sorts a run with a bitonic network.
KERNEL(top_k_sort, TopKArgs, 1024) {
  u64* keys = dynamic_shared<u64>();
  const int length = (int)a.from_length;
  i64 row = blockIdx.x;
  const i64 start = take_digit(row, a.runs) * length;
  for (int i = threadIdx.x; i < length; i += blockDim.x) {
    keys[i] = start + i < a.width ? (u64)sort_key(a.src[row * a.width + start + i]) << 32 | ~(u32)(start + i) : 0;
  }
  for (int size = 2; size <= length; size *= 2) {
    for (int gap = size / 2; gap > 0; gap /= 2) {
      __syncthreads();
      const int i = 2 * threadIdx.x - (threadIdx.x & (gap - 1));
      const u64 x = keys[i], y = keys[i + gap];
      if ((x < y) == !(i & size)) keys[i] = y, keys[i + gap] = x;
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < a.to_length; i += blockDim.x) a.to[blockIdx.x * a.to_length + i] = keys[i];
}

// A thread moves one key to its rank among its run and the neighbouring one.
KERNEL(top_k_merge, TopKArgs, 256) {
  i64 run = global_thread();
  const i64 position = take_digit(run, a.from_length);
  if (run >= 2 * a.rows * a.runs) return;
  const u64 key = a.from[global_thread()];
  const u64* other = a.from + (run ^ 1) * a.from_length;
  const i64 rank = position + partition_point(a.from_length, [&](i64 i) { return run % 2 ? other[i] >= key : other[i] > key; });
  if (rank < a.to_length) a.to[run / 2 * a.to_length + rank] = key;
}

KERNEL(top_k_read, TopKArgs, 256) {
  const i64 i = global_thread();
  if (i >= a.rows * a.from_length) return;
  const i64 position = ~(u32)a.from[i];
  a.indices[i] = position;
  a.values[i] = a.src[i / a.from_length * a.width + position];
}

struct CumSumArgs {
  float* dst;
  const float* src;
  i64 rows, width;
};

// Each thread sums a stretch of the row. A stretch starts from the very sum that
// ended the one before, which a tree of sums would not promise.
KERNEL(cum_sum, CumSumArgs, 1024) {
  __shared__ double starts[1024];
  const i64 stretch = (a.width + blockDim.x - 1) / blockDim.x;
  for (i64 r = blockIdx.x; r < a.rows; r += gridDim.x) {
    const i64 from = r * a.width + threadIdx.x * stretch, to = min(from + stretch, (r + 1) * a.width);
    double sum = 0;
    for (i64 i = from; i < to; i++) sum += a.src[i];
    starts[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x == 0) {
      double before = 0;
      for (int t = 0; t < blockDim.x; t++) {
        const double own = starts[t];
        starts[t] = before;
        before += own;
      }
    }
    __syncthreads();
    const double start = starts[threadIdx.x];
    sum = 0;
    for (i64 i = from; i < to; i++) a.dst[i] = (float)(start + (sum += a.src[i]));
  }
}

struct SearchArgs {
  i64* dst;
  const float *sorted, *values;
  i64 count, width, values_width;
};

KERNEL(search, SearchArgs, 256) {
  const i64 i = global_thread();
  if (i >= a.count) return;
  const float* row = a.sorted + i / a.values_width * a.width;
  const float value = a.values[i];
  a.dst[i] = partition_point(a.width, [&](i64 j) { return row[j] <= value; });
}
