// The parts of a Product that tiles do not suit.
#include "product.cuh"

constexpr int kThreads = 256;

// direct_product serves many narrow products, as in a depthwise convolution. A thread sums four rows of one column,
// and its neighbours take the next columns and batches. Without B it sums A.
template <typename T, Depth D> DEVICE void direct_product(const Product &p) {
    constexpr int kRows = 4;
    i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x, columns = p.batches * p.n;
    i64 part = thread / columns, batch = thread % columns / p.n, top = part / p.splits * kRows;
    u32 n = thread % columns % p.n, split = part % p.splits;
    if (top >= p.m.size) return;

    const T *a = (const T *)p.a.data + batch * p.a.batch, *b = (const T *)p.b.data + batch * p.b.batch + n * p.b.n;
    Place rows[kRows];
    UNROLL for (int i = 0; i < kRows; i++) rows[i] = D == Across ? p.a.pixel(p.m.digits(top + i)) : p.a.tap(p.m.digits(top + i));
    float sums[kRows] = {};
    _Pragma("unroll 3") for (u32 k = split; k < p.k.size; k += p.splits) {
        Digits digits = p.k.digits(k);
        Place depth = D == Across ? p.a.tap(digits) : p.a.pixel(digits);
        float weight = p.b.data ? float(b[p.b.k.offset(digits)]) : 1;
        UNROLL for (int i = 0; i < kRows; i++)
            sums[i] += weight * (p.a.holds(rows[i], depth) ? float(a[rows[i].offset + depth.offset]) : 0);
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
    const float *data;
    Output c;
    Axis m;
    u32 n, width, batches, splits;
    u32 depth; // threads that share a sum; a power of two
};

// sum_shares adds them up, in the same order on every run. A thread takes four columns of every depth-th split.
KERNEL(sum_shares, Shares, kThreads) {
    __shared__ float partial[4][kThreads];
    u32 across = kThreads / a.depth, x = threadIdx.x % across, y = threadIdx.x / across;
    u32 size = a.m.size * a.width, i = (blockIdx.x * across + x) * 4, batch = i / size;
    i %= size;
    float sums[4] = {};
    if (batch < a.batches) {
        _Pragma("unroll 4") for (u32 split = y; split < a.splits; split += a.depth) {
            Pack<float, 4> share = load<4>(a.data + (i64(batch) * a.splits + split) * size + i);
            UNROLL for (int e = 0; e < 4; e++) sums[e] += share[e];
        }
    }
    UNROLL for (int e = 0; e < 4; e++) partial[e][threadIdx.x] = sums[e];
    __syncthreads();
    for (u32 e = y; e < 4 && batch < a.batches && i % a.width + e < a.n; e += a.depth) {
        float sum = 0;
        for (u32 from = x; from < kThreads; from += across) sum += partial[e][from];
        a.c.write(batch, a.c.m.offset(a.m.digits(i / a.width)), i % a.width + e, sum);
    }
}
