// Convolutions with only a few channels on one side, such as a model's first and last. Their time is that of passing
// once over the wide side, so operands go straight from global memory to mma. The order of an mma's depths, and of
// its columns, is ours to choose, and is chosen so that a lane's elements of the wide side are neighbours.
#include "product.cuh"

// The thin axis has at most kThin elements, and a warp takes kSpan of the wide one.
constexpr int kThin = 32, kSpan = 64;

// element and gather take packs apart and put them together, without a detour through float.
template <typename T, int N>
DEVICE T element(const Pack<T, N>& p, int i) {
  T x;
  if constexpr (sizeof(T) == 2)
    x.bits = p.pairs[i / 2] >> i % 2 * 16;
  else
    x = p.items[i];
  return x;
}

template <typename T, int N, typename F>
DEVICE Pack<T, N> gather(F at) {
  Pack<T, N> p;
  if constexpr (sizeof(T) == 2) {
    UNROLL for (int i = 0; i < N; i += 2) p.pairs[i / 2] = __byte_perm(at(i).bits, at(i + 1).bits, 0x5410);
  } else {
    UNROLL for (int i = 0; i < N; i++) p.items[i] = at(i);
  }
  return p;
}

// thin_depth is a Product whose k is thin. A warp keeps its part of B in registers, and takes 16 of m at a time.
template <typename T>
DEVICE void thin_depth(const Product& p) {
  u32 first = blockIdx.y * kSpan;
  // Column c of mma j stands for this n, so that a lane's sums are two runs of 8.
  auto column = [=](int j, u32 c) { return first + j / 4 * 32 + c / 2 * 8 + j % 4 * 2 + c % 2; };
  __shared__ __align__(16) T staged[kSpan][kThin];
  __shared__ __align__(16) float bias[kSpan];
  Digits k = p.k.digits(threadIdx.x % kThin);
  const T* b = (const T*)p.b.data + p.b.k.offset(k);
  UNROLL for (int i = 0; i < kSpan; i += kWarpgroup / kThin) {
    u32 n = i + threadIdx.x / kThin;
    staged[n][threadIdx.x % kThin] = k.inside ? b[min(first + n, p.n - 1) * p.b.n] : T{};
  }
  if (threadIdx.x < kSpan) bias[threadIdx.x] = p.c.bias_at(0, min(first + threadIdx.x, p.n - 1));
  Place taps[8];
  UNROLL for (int i = 0; i < 8; i++) taps[i] = p.a.tap(p.k.digits(lane_t() * 8 + i));
  __syncthreads();
  Pack<T, 8> weights[8];
  UNROLL for (int j = 0; j < 8; j++) weights[j] = load<8>(&staged[column(j, lane_g()) - first][lane_t() * 8]);

  ROLLED for (u32 top = (blockIdx.x * blockDim.x + threadIdx.x) / 32 * 16; top < p.m.size;
       top += gridDim.x * blockDim.x / 2) {
    Pack<T, 8> windows[2];
    i64 rows[2];  // negative outside C
    UNROLL for (int r = 0; r < 2; r++) {
      Digits m = p.m.digits(top + 8 * r + lane_g());
      Place pixel = p.a.pixel(m);
      rows[r] = m.inside ? p.c.m.offset(m) : -1;
      windows[r] = gather<T, 8>([&](int i) { return p.a.read((const T*)p.a.data + pixel.offset, pixel, taps[i]); });
    }
    UNROLL for (int run = 0; run < 2; run++) {
      u32 n = column(4 * run, 2 * lane_t());
      float sums[4][4] = {};
      UNROLL for (int j = 0; j < 4; j++) mma_packs(sums[j], windows[0], windows[1], weights[4 * run + j]);
      UNROLL for (int r = 0; r < 2; r++) {
        if (rows[r] < 0 || n >= p.n) continue;
        Pack<T, 8> addend = p.c.add ? load<8>((const T*)p.c.add + rows[r] + n) : Pack<T, 8>{};
        Pack<float, 8> biases = load<8>(bias + n - first);
        float values[8];
        UNROLL for (int i = 0; i < 8; i++) values[i] = sums[i / 2][2 * r + i % 2] + biases[i] + addend[i];
        activate(p.c.activation, values);
        store((T*)p.c.data + rows[r] + n, values);
      }
    }
  }
}

constexpr int kThinRowsWarps = 12;

// thin_rows is a Product whose m is thin, with k down both operands. A warp takes 16 of k at a time, and a block is a
// split.
template <typename T>
DEVICE void thin_rows(const Product& p) {
  u32 first = blockIdx.y * kSpan, warp = threadIdx.x / 32;
  const T* a = (const T*)p.a.data;
  const T* b = (const T*)p.b.data + min(first + lane_g() * 8, p.n - 8);  // Column g of mma j is element j of these.
  Place taps[4];
  UNROLL for (int i = 0; i < 4; i++) taps[i] = p.a.tap(p.m.digits(8 * i + lane_g()));
  float sums[2][8][4] = {};
  ROLLED for (u32 from = (blockIdx.x * kThinRowsWarps + warp) * 16; from < p.k.size;
       from += gridDim.x * kThinRowsWarps * 16) {
    Pack<T, 8> wide[4];
    Place pixels[4];
    UNROLL for (int u = 0; u < 4; u++) {
      Digits k = p.k.digits(from + 4 * u + lane_t());
      i64 row = p.b.k.offset(k);
      wide[u] = k.inside ? load<8>(b + row) : Pack<T, 8>{};
      pixels[u] = p.a.pixel(k);
    }
    Pack<T, 4> windows[4];
    UNROLL for (int i = 0; i < 4; i++)
      windows[i] = gather<T, 4>([&](int u) { return p.a.read(a + pixels[u].offset, pixels[u], taps[i]); });
    UNROLL for (int j = 0; j < 8; j++) {
      Pack<T, 4> right = gather<T, 4>([&](int u) { return element(wide[u], j); });
      UNROLL for (int i = 0; i < 2; i++) mma_packs(sums[i][j], windows[2 * i], windows[2 * i + 1], right);
    }
  }

  auto partial = (float (*)[kThin][kSpan])tile_memory();
  UNROLL for (int i = 0; i < 2; i++)
    UNROLL for (int e = 0; e < 4; e++) {
      float values[8];
      UNROLL for (int j = 0; j < 8; j++) values[j] = sums[i][j][e];
      store(&partial[warp][16 * i + e / 2 * 8 + lane_g()][(2 * lane_t() + e % 2) * 8], values);
    }
  __syncthreads();
  for (u32 m = threadIdx.x / kSpan, n = threadIdx.x % kSpan; m < p.m.size && first + n < p.n; m += blockDim.x / kSpan) {
    float sum = 0;
    UNROLL for (int w = 0; w < kThinRowsWarps; w++) sum += partial[w][m][n];
    p.c.write(blockIdx.x, p.c.m.offset(p.m.digits(m)), first + n, sum);
  }
}

struct FewFilters {
  const void *x, *w;
  Output y;
  int height, width, channels;  // of x
  int out_height, out_width, filters, taps_down, taps_across, top, left;
  int backwards, unused;  // A filter's last tap comes first.
};

constexpr int kFewSide = 16, kFewPixels = 384, kFewStride = kFewPixels + 4;

// few_filters is a convolution whose filters have at most kThin taps between them. A block multiplies each pixel of a
// patch by each of those taps, and then adds up the windows of a square of kFewSide.
template <typename T>
DEVICE void few_filters(const FewFilters& p) {
  constexpr int kRows = kFewPixels / (kFewSide * kFewSide / 32) / 8;  // of a lane
  u32 across = (p.out_width + kFewSide - 1) / kFewSide, down = (p.out_height + kFewSide - 1) / kFewSide;
  int left = blockIdx.x % across * kFewSide, top = blockIdx.x / across % down * kFewSide;
  i64 image = blockIdx.x / across / down;
  u32 patch_width = kFewSide + p.taps_across - 1, patch = patch_width * (kFewSide + p.taps_down - 1);
  u32 taps = p.filters * p.taps_down * p.taps_across, first = threadIdx.x / 32 * kRows * 8 + lane_g();

  const T* rows[kRows];
  UNROLL for (int r = 0; r < kRows; r++) {
    u32 pixel = first + 8 * r, y = top + p.top + pixel / patch_width, x = left + p.left + pixel % patch_width;
    bool inside = pixel < patch && y < p.height && x < p.width;
    rows[r] = inside ? (const T*)p.x + ((image * p.height + y) * p.width + x) * p.channels : nullptr;
  }
  float sums[kRows / 2][kThin / 8][4] = {};
  ROLLED for (int from = 0; from < p.channels; from += 4 * kWide<T>) {
    int c = from + lane_t() * kWide<T>;
    Pack<T, kWide<T>> pixels[kRows] = {}, weights[kThin / 8] = {};
    UNROLL for (int r = 0; r < kRows; r++)
      if (rows[r] && c < p.channels) pixels[r] = load<kWide<T>>(rows[r] + c);
    UNROLL for (int j = 0; j < kThin / 8; j++) {
      if (c < p.channels)
        weights[j] = load<kWide<T>>((const T*)p.w + i64(min(8 * j + lane_g(), taps - 1)) * p.channels + c);
      UNROLL for (int i = 0; i < kRows / 2; i++) mma_packs(sums[i][j], pixels[2 * i], pixels[2 * i + 1], weights[j]);
    }
  }

  auto products = (float (*)[kFewStride])tile_memory();
  UNROLL for (int r = 0; r < kRows; r++)
    UNROLL for (int i = 0; i < kThin / 4; i++)
      products[i / 2 * 8 + 2 * lane_t() + i % 2][first + 8 * r] = sums[r / 2][i / 2][r % 2 * 2 + i % 2];
  __syncthreads();
  u32 y = threadIdx.x / kFewSide, x = threadIdx.x % kFewSide;
  if (top + y >= p.out_height || left + x >= p.out_width) return;
  for (int filter = 0, count = p.taps_down * p.taps_across; filter < p.filters; filter++) {
    int tap = filter * count + (p.backwards ? count - 1 : 0), next = p.backwards ? -1 : 1;
    float sum = 0;
    for (int r = 0; r < p.taps_down; r++)
      for (int s = 0; s < p.taps_across; s++, tap += next) sum += products[tap][(y + r) * patch_width + x + s];
    p.y.write(0, p.y.m.offset({{u32(image), top + y, left + x}}), filter, sum);
  }
}

// Float32 is rounded to tf32 here.
FLOAT_KERNELS(thin_depth, Product, kWarpgroup, 3)
FLOAT_KERNELS(thin_rows, Product, kThinRowsWarps * 32)
FLOAT_KERNELS(few_filters, FewFilters, kFewSide* kFewSide, 2)
