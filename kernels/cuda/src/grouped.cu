// Grouped 3×3 convolutions in bfloat16, in all three passes, for groups of up to 32 channels that keep their size.
// A block has 64 channels and goes through tiles of pixels, each fetched once with its halo. A warp multiplies 16 of
// the channels by a block-diagonal matrix, which holds their groups' filters for one tap and stays in registers.
#include "product.cuh"

constexpr int kThreads = 128, kChannels = 64, kTaps = 3, kArea = kTaps * kTaps;
// A pixel in shared memory is padded, so that 8 in a row fall in different banks.
constexpr int kPixel = kChannels + 8;

struct Grouped {
  const bf16* source;
  const bf16* other;  // the filters, or for their gradient dy
  void* target;       // for the filters' gradient, float32 (gridDim.y, channels, 3, 3, group)
  const bf16* add;
  const float* bias;
  i64 share_stride;
  int images, channels, group, height, width, out_height, out_width;
  int top, left, stride;
  // For the gradient of the data, filters are transposed and flipped, and the source's pixels lie 2^spread apart.
  int backward, spread;
  Axis tiles, tile, patch;  // each (image, row, column)
  int tile_images;
  Activation activation;
  int unused;
};

// Span is 1 or 2: how many sixteens of input channels a warp's output channels depend on.
template <int Span>
struct Groups {
  const Grouped& p;
  bf16* patch = (bf16*)tile_memory();
  int first = blockIdx.x * kChannels;                                          // the block's channels
  int output = threadIdx.x / 32 * 16, input = output / (16 * Span) * 16 * Span;  // the warp's, from there
  int image, row, column;                                                      // the corner of the tile

  DEVICE Groups(const Grouped& p) : p(p) {}

  // fetch copies count pixels. locate gives a pixel's place in the image, or a negative number for zeros.
  template <typename F>
  DEVICE void fetch(bf16* to, const bf16* from, u32 count, F locate) const {
    int channel = threadIdx.x % 8 * 8;
    UNROLL_BY(2) for (u32 i = threadIdx.x / 8; i < count; i += kThreads / 8) {
      int pixel = locate(i);
      copy_async(to + i * kPixel + channel, from + i64(pixel) * p.channels + first + channel,
                 pixel >= 0 && first + channel < p.channels);
    }
  }

  // result_pixel locates one of the tile's pixels in the result.
  DEVICE int result_pixel(u32 i) const {
    Digits at = p.tile.digits(i);
    int n = image + at.d[0], y = row + at.d[1], x = column + at.d[2];
    return at.inside && n < p.images && y < p.out_height && x < p.out_width ? (n * p.out_height + y) * p.out_width + x : -1;
  }

  // each_tile starts to fetch each tile's patch, and calls f.
  template <typename F>
  DEVICE void each_tile(F f) {
    ROLLED for (u32 tile = blockIdx.y; tile < p.tiles.size; tile += gridDim.y) {
      Digits at = p.tiles.digits(tile);
      image = at.d[0] * p.tile_images, row = at.d[1] * p.tile.middle.value, column = at.d[2] * p.tile.inner.value;
      __syncthreads();
      fetch(patch, p.source, p.patch.size, [&](u32 i) {
        Digits at = p.patch.digits(i);
        u32 n = image + at.d[0], y = p.top + row * p.stride + at.d[1], x = p.left + column * p.stride + at.d[2];
        bool between = (y | x) & p.spread;
        y >>= p.spread, x >>= p.spread;
        return !between && n < p.images && y < p.height && x < p.width ? int((n * p.height + y) * p.width + x) : -1;
      });
      f();
    }
  }

  // each_tap gives f 16 pixels of the tile by 16 input channels, for each tap and each sixteen of the span.
  template <bool Transposed, typename F>
  DEVICE void each_tap(u32 from, F f) const {
    Digits at = p.tile.digits(min(from + threadIdx.x % 16, p.tile.size - 1));
    u32 width = p.patch.inner.value, pixel = (at.d[0] * p.patch.middle.value + at.d[1] * p.stride) * width + at.d[2] * p.stride;
    const bf16* window = patch + pixel * kPixel + input + threadIdx.x % 32 / 16 * 8;
    UNROLL for (int tap = 0; tap < kArea; tap++)
      UNROLL for (int s = 0; s < Span; s++) {
        u32 pixels[4];
        load_matrices<Transposed>(pixels, window + (tap / kTaps * width + tap % kTaps) * kPixel + 16 * s);
        f(tap, s, pixels);
      }
  }

  // filter_offset finds a weight among the block's filters, and is negative if the channels are of different groups.
  DEVICE int filter_offset(int out, int in, int tap) const {
    if ((out ^ in) >= p.group || first + out >= p.channels) return -1;
    return (out * kArea + tap) * p.group + (in & (p.group - 1));
  }
};

template <int Span>
DEVICE void grouped(const Grouped& p) {
  Groups<Span> g(p);
  // Column c of mma j stands for this channel, so that a lane's sums for a pixel are 4 neighbours.
  auto channel = [&](int j, u32 c) { return g.output + c / 2 * 4 + j * 2 + c % 2; };
  int count = min(kChannels, p.channels - g.first) * kArea * p.group;
  for (int i = threadIdx.x * 8; i < count; i += kThreads * 8)
    copy_async(g.patch + i, p.other + g.first * kArea * p.group + i, true);
  commit_copies();
  await_copies<0>();
  u32 weights[kArea][Span][2][2];
  UNROLL for (int i = 0; i < kArea * Span * 4; i++) {
    int tap = i / 4 / Span, s = i / 4 % Span, j = i / 2 % 2, out = channel(j, lane_g());
    u32 pair[2];
    UNROLL for (int e = 0; e < 2; e++) {
      int in = g.input + 16 * s + i % 2 * 8 + 2 * lane_t() + e;
      int offset = p.backward ? g.filter_offset(in, out, kArea - 1 - tap) : g.filter_offset(out, in, tap);
      pair[e] = offset < 0 ? 0 : g.patch[offset].bits;
    }
    weights[tap][s][j][i % 2] = pair[0] | pair[1] << 16;
  }
  int mine = g.first + channel(0, 2 * lane_t());
  float bias[4];
  UNROLL for (int e = 0; e < 4; e++) bias[e] = p.bias && mine < p.channels ? p.bias[mine + e] : 0;

  g.each_tile([&] {
    commit_copies();
    await_copies<0>();
    ROLLED for (u32 from = 0; from < p.tile.size; from += 16) {
      float sums[2][4] = {};
      g.template each_tap<false>(from, [&](int tap, int s, const u32(&pixels)[4]) {
        UNROLL for (int j = 0; j < 2; j++) mma<bf16>(sums[j], pixels, weights[tap][s][j][0], weights[tap][s][j][1]);
      });
      UNROLL for (int r = 0; r < 2; r++) {
        int pixel = g.result_pixel(from + 8 * r + lane_g());
        if (pixel < 0 || mine >= p.channels) continue;
        i64 offset = i64(pixel) * p.channels + mine;
        Pack<bf16, 4> addend = p.add ? load<4>(p.add + offset) : Pack<bf16, 4>{};
        float values[4];
        UNROLL for (int e = 0; e < 4; e++) values[e] = sums[e / 2][2 * r + e % 2] + bias[e] + addend[e];
        activate(p.activation, values);
        store((bf16*)p.target + offset, values);
      }
    }
  });
}

// grouped_filter sums dyᵀ·x over pixels for each tap, and keeps the blocks on the diagonal.
template <int Span>
DEVICE void grouped_filter(const Grouped& p) {
  Groups<Span> g(p);
  bf16* dy = g.patch + p.patch.size * kPixel;
  float sums[kArea][2 * Span][4] = {};
  g.each_tile([&] {
    g.fetch(dy, p.other, (p.tile.size + 15) / 16 * 16, [&](u32 i) { return g.result_pixel(i); });
    commit_copies();
    await_copies<0>();
    ROLLED for (u32 from = 0; from < p.tile.size; from += 16) {
      u32 above[4], lane = threadIdx.x % 32;
      load_matrices<true>(above, dy + (from + lane / 16 * 8 + lane % 8) * kPixel + g.output + lane % 16 / 8 * 8);
      g.template each_tap<true>(from, [&](int tap, int s, const u32(&pixels)[4]) {
        UNROLL for (int j = 0; j < 2; j++) mma<bf16>(sums[tap][2 * s + j], above, pixels[2 * j], pixels[2 * j + 1]);
      });
    }
  });
  float* share = (float*)p.target + blockIdx.y * p.share_stride + g.first * kArea * p.group;
  UNROLL for (int j = 0; j < 2 * Span; j++)
    UNROLL for (int e = 0; e < 4; e++) {
      int offset = g.filter_offset(g.output + e / 2 * 8 + lane_g(), g.input + 8 * j + 2 * lane_t() + e % 2, 0);
      if (offset >= 0)
        UNROLL for (int tap = 0; tap < kArea; tap++) share[offset + tap * p.group] = sums[tap][j][e];
    }
}

KERNEL(grouped_16, Grouped, kThreads, 5) { grouped<1>(a); }
KERNEL(grouped_32, Grouped, kThreads, 4) { grouped<2>(a); }
KERNEL(grouped_filter_16, Grouped, kThreads, 4) { grouped_filter<1>(a); }
KERNEL(grouped_filter_32, Grouped, kThreads, 2) { grouped_filter<2>(a); }
