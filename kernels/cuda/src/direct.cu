// The parts of a Product that tiles do not suit.
#include "product.cuh"

constexpr int kThreads = 256;

// direct_product serves many narrow products, as in a convolution with tiny groups. A thread sums four rows of one column,
// and its neighbours take the next columns and batches.
template <typename T, Depth D>
DEVICE void direct_product(const Product& p) {
  constexpr int kRows = 4;
  i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x, columns = p.batches * p.n;
  i64 part = thread / columns, batch = thread % columns / p.n, top = part / p.splits * kRows;
  u32 n = thread % columns % p.n, split = part % p.splits;
  if (top >= p.m.size) return;

  const T* a = (const T*)p.a.data + batch * p.a.batch;
  const T* b = (const T*)p.b.data + batch * p.b.batch + n * p.b.n;
  Place rows[kRows];
  UNROLL for (int i = 0; i < kRows; i++)
    rows[i] = D == Across ? p.a.pixel(p.m.digits(top + i)) : p.a.tap(p.m.digits(top + i));
  float sums[kRows] = {};
  UNROLL_BY(3) for (u32 k = split; k < p.k.size; k += p.splits) {
    Digits digits = p.k.digits(k);
    Place depth = D == Across ? p.a.tap(digits) : p.a.pixel(digits);
    float weight = float(b[p.b.k.offset(digits)]);
    T values[kRows];
    UNROLL for (int i = 0; i < kRows; i++) values[i] = p.a.read(a + depth.offset, depth, rows[i]);
    UNROLL for (int i = 0; i < kRows; i++) sums[i] += weight * float(values[i]);
  }
  UNROLL for (int i = 0; i < kRows; i++)
    if (Digits m = p.m.digits(top + i); m.inside) p.c.write(batch * p.splits + split, p.c.m.offset(m), n, sums[i]);
}

KERNEL(direct_across_bf16, Product, kThreads) { direct_product<bf16, Across>(a); }
KERNEL(direct_down_bf16, Product, kThreads) { direct_product<bf16, Down>(a); }
KERNEL(direct_across_f32, Product, kThreads) { direct_product<float, Across>(a); }
KERNEL(direct_down_f32, Product, kThreads) { direct_product<float, Down>(a); }

// Shares are what the splits of a product wrote: (batches, splits, m, width), where width is n rounded up to 8.
struct Shares {
  const float* data;
  Output c;
  Axis m;
  u32 n, width, batches, splits;
  u32 depth;    // threads that share a sum; a power of two
  int aligned;  // c may be written 4 elements at a time
  int unused;
};

template <typename Out>
DEVICE void write_four(const Output& c, u32 batch, i64 row, u32 column, float (&sums)[4]) {
  i64 i = batch * c.batch + row + column;
  Pack<Out, 4> addend = c.add ? load<4>((const Out*)c.add + i) : Pack<Out, 4>{};
  UNROLL for (int e = 0; e < 4; e++) sums[e] += c.bias_at(batch, column + e) + addend[e];
  activate(c.activation, sums);
  store((Out*)c.data + i, sums);
}

// sum_shares adds them up, in the same order on every run. A thread takes four columns of every depth-th split.
KERNEL(sum_shares, Shares, kThreads) {
  __shared__ Pack<float, 4> partial[kThreads];
  u32 across = kThreads / a.depth, size = a.m.size * a.width;
  u32 i = (blockIdx.x * across + threadIdx.x % across) * 4, batch = i / size;
  i %= size;
  // Neighbours go down the rows if c does.
  u32 m = a.c.n == 1 ? i / a.width : i / 8 % a.m.size, n = a.c.n == 1 ? i % a.width : i / 8 / a.m.size * 8 + i % 8;
  float sums[4] = {};
  auto add = [&](Pack<float, 4> share) {
    UNROLL for (int e = 0; e < 4; e++) sums[e] += share[e];
  };
  const float* shares = a.data + i64(batch) * a.splits * size + m * a.width + n;
  if (batch < a.batches)
    UNROLL_BY(4) for (u32 split = threadIdx.x / across; split < a.splits; split += a.depth)
      add(load<4>(shares + i64(split) * size));
  if (a.depth > 1) {
    partial[threadIdx.x].set(sums);
    __syncthreads();
  }
  if (threadIdx.x >= across || batch >= a.batches) return;
  for (u32 other = threadIdx.x + across; other < kThreads; other += across) add(partial[other]);

  i64 row = a.c.m.offset(a.m.digits(m));
  if (!a.aligned) {
    UNROLL for (int e = 0; e < 4; e++)
      if (n + e < a.n) a.c.write(batch, row, n + e, sums[e]);
  } else if (a.c.type == BFloat16) {
    write_four<bf16>(a.c, batch, row, n, sums);
  } else {
    write_four<float>(a.c, batch, row, n, sums);
  }
}
