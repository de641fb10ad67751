// Matrix products with a few rows, as when a model generates a token. Their time is that of reading B once, so B goes
// straight from global memory to registers. A is a plain matrix by rows, and A and B are aligned. blockIdx.z is the
// batch.
//
// Each kernel asks for its part of B before it waits for the kernel ahead of it. A prefetch changes no value, so that
// is safe even if that kernel writes B.
#include "bulk.cuh"
#include "prefetch.cuh"
#include "product.cuh"

constexpr int kTogether = 4;  // loads of B that a thread has in flight
constexpr int kMostWarps = 16, kColumns = 8;

// few_rows_across is for a B that is contiguous along k, as a Linear's weight is. A block takes 8 columns, and its
// warps take turns along k. Lane (g, t) reads column g. In bf16 mma does 8 or 16 rows for the price of one.
template <typename T, int Rows>
DEVICE void few_rows_across(const Product& p) {
  constexpr int N = kWide<T>, kSpan = kTogether * 4 * N;
  u32 batch = blockIdx.z, first = blockIdx.x * kColumns, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  u32 m = threadIdx.x / kColumns, n = first + threadIdx.x % kColumns;  // the result that this thread writes
  const T* a = (const T*)p.a.data + batch * p.a.batch;
  const T* b = (const T*)p.b.data + batch * p.b.batch + min(first + lane_g(), p.n - 1) * p.b.n;
  ROLLED for (u32 k = warp * kSpan + lane_t() * 4 * N, turn = 0; k < p.k.size && turn < 4; k += warps * kSpan, turn++)
    prefetch(b + k);
  if (threadIdx.x == 0 && p.c.bias) prefetch((const char*)p.c.bias + first * (p.c.bias_type == BFloat16 ? 2 : 4));
  follow_previous_kernel();

  // Loads have no conditions, so that all of a turn's are in flight together. One that would be past the last row or
  // the end of k repeats the last.
  constexpr int kLoadedRows = sizeof(T) == 2 ? Rows / 8 : Rows;
  const T* rows[kLoadedRows];
  UNROLL for (int r = 0; r < kLoadedRows; r++)
    rows[r] = a + min(sizeof(T) == 2 ? 8 * r + lane_g() : r, p.m.size - 1) * p.a.pixels.by[2];
  float sums[4] = {};
  ROLLED for (u32 from = warp * kSpan; from < p.k.size; from += warps * kSpan) {
    Pack<T, N> column[kTogether], x[kTogether][kLoadedRows];
    auto depth = [&](int i) { return from + (4 * i + lane_t()) * N; };
    UNROLL for (int i = 0; i < kTogether; i++) column[i] = load<N>(b + min(depth(i), p.k.size - N));
    UNROLL for (int i = 0; i < kTogether; i++)
      UNROLL for (int r = 0; r < kLoadedRows; r++) x[i][r] = load<N>(rows[r] + min(depth(i), p.k.size - N));
    __syncwarp();  // The compiler moves no load past this.
    UNROLL for (int i = 0; i < kTogether; i++) {
      if (depth(i) >= p.k.size) {
        column[i] = {};
        UNROLL for (auto& pack : x[i]) pack = {};
      }
      if constexpr (sizeof(T) == 2) {
        mma_packs(sums, x[i][0], x[i][kLoadedRows - 1], column[i]);
      } else {
        UNROLL for (int r = 0; r < Rows; r++)
          UNROLL for (int e = 0; e < N; e++) sums[r] += x[i][r][e] * column[i][e];
      }
    }
  }
  bool writes = m < p.m.size && n < p.n;
  float result = writes ? p.c.addend(batch, m * p.c.m.by[2], n) : 0;

  __shared__ float of_warp[kMostWarps][Rows][kColumns];
  UNROLL for (int e = 0; e < (sizeof(T) == 2 ? Rows / 4 : Rows); e++) {
    if constexpr (sizeof(T) == 2) {
      of_warp[warp][e / 2 * 8 + lane_g()][2 * lane_t() + e % 2] = sums[e];
    } else {
      float sum = row_sum(sums[e]);
      if (lane_t() == 0) of_warp[warp][e][lane_g()] = sum;
    }
  }
  __syncthreads();
  if (!writes) return;
  for (u32 w = 0; w < warps; w++) result += of_warp[w][m][n - first];
  p.c.put(batch, m * p.c.m.by[2], n, result);
}

EARLY_KERNEL(few_rows_across_1_f32, Product, 32 * kMostWarps, 2) { few_rows_across<float, 1>(a); }
EARLY_KERNEL(few_rows_across_4_f32, Product, 32 * kMostWarps, 1) { few_rows_across<float, 4>(a); }
EARLY_KERNEL(few_rows_across_8_bf16, Product, 32 * kMostWarps, 2) { few_rows_across<bf16, 8>(a); }
EARLY_KERNEL(few_rows_across_16_bf16, Product, 32 * kMostWarps, 1) { few_rows_across<bf16, 16>(a); }

constexpr int kDownThreads = 256, kDownRows = 4, kLanesAcross = 8;

// few_rows_down is for a B that is contiguous along n. A block takes 128 bytes of each of B's rows, in the
// blockIdx.y-th share of them.
template <typename T>
DEVICE void few_rows_down(const Product& p) {
  constexpr int N = kWide<T>, kSlots = kDownThreads / kLanesAcross, kSpan = kLanesAcross * N;
  u32 batch = blockIdx.z, first = blockIdx.x * kSpan, share = (p.k.size + p.splits - 1) / p.splits;
  u32 start = blockIdx.y * share + threadIdx.x / kLanesAcross, end = min(p.k.size, (blockIdx.y + 1) * share);
  const T* a = (const T*)p.a.data + batch * p.a.batch;
  const T* b = (const T*)p.b.data + batch * p.b.batch + min(first + threadIdx.x % kLanesAcross * N, p.n - N);
  UNROLL for (int i = 0; i < kTogether; i++)
    if (start + i * kSlots < end) prefetch(b + (start + i * kSlots) * p.b.k.by[2]);
  follow_previous_kernel();

  float sums[kDownRows][N] = {};
  ROLLED for (u32 from = start; from < end; from += kTogether * kSlots) {
    Pack<T, N> weights[kTogether] = {};
    T x[kDownRows][kTogether] = {};
    UNROLL for (int i = 0; i < kTogether; i++) {
      u32 k = from + i * kSlots;
      if (k < end) weights[i] = load<N>(b + k * p.b.k.by[2]);
      UNROLL for (int r = 0; r < kDownRows; r++)
        if (k < end && r < p.m.size) x[r][i] = a[r * p.a.pixels.by[2] + k];
    }
    UNROLL for (int r = 0; r < kDownRows; r++)
      if (r < p.m.size)
        UNROLL for (int i = 0; i < kTogether; i++)
          UNROLL for (int e = 0; e < N; e++) sums[r][e] += float(x[r][i]) * weights[i][e];
  }

  __shared__ __align__(16) float of_slot[kDownRows][kSlots][kSpan];
  UNROLL for (int r = 0; r < kDownRows; r++)
    if (r < p.m.size) store(&of_slot[r][0][0] + threadIdx.x * N, sums[r]);
  __syncthreads();
  u32 m = threadIdx.x / kSpan, n = threadIdx.x % kSpan;
  if (m >= p.m.size || first + n >= p.n) return;
  float sum = 0;
  UNROLL for (int slot = 0; slot < kSlots; slot++) sum += of_slot[m][slot][n];
  p.c.write(i64(batch) * p.splits + blockIdx.y, m * p.c.m.by[2], first + n, sum);
}

EARLY_KERNEL(few_rows_down_f32, Product, kDownThreads) { few_rows_down<float>(a); }
EARLY_KERNEL(few_rows_down_bf16, Product, kDownThreads) { few_rows_down<bf16>(a); }
