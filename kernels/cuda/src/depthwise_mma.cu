// Depthwise convolutions with large filters and a stride of 1, in bfloat16. Plain multiply-adds would take several
// times as long as memory does, so these use tensor cores.
//
// A strip is 8 pixels of a row of the result, and reads up to 16 of the source. For one channel and one row of taps,
// that is a product with a (16, 8) matrix that has the taps down its diagonals. So one mma does 16 strips, which may be
// of different images. As in depthwise.cu they are walked down, with the unfinished rows in registers.
#include "depthwise.cuh"

constexpr int kThreads = 256, kChannels = 32, kWarpChannels = 4, kStrips = 16, kStrip = 8, kStages = 4;

// A Row is one row of a block's strips, Columns wide, in shared memory. Its order and its swizzle keep the pixels that
// a warp reads together in different banks.
template <int Columns>
struct Row {
  static constexpr int kBytes = kStrips * Columns * kChannels * sizeof(bf16);
  char* memory;

  DEVICE bf16* at(u32 strip, u32 column, u32 channel) const {
    u32 pixel = column / 4 * 64 + strip * 4 + column % 4;
    return (bf16*)memory + pixel * kChannels + (channel ^ pixel / 2 % 4 * 8);
  }
  DEVICE uint2& of_warp(u32 strip, u32 column) const {
    return *(uint2*)at(strip, column, threadIdx.x / 32 * kWarpChannels);
  }
};

// pair_up makes, for each of a warp's channels, register i of an operand of mma from two pixels.
template <int N>
DEVICE void pair_up(u32 (&operands)[kWarpChannels][N], int i, uint2 low, uint2 high) {
  operands[0][i] = __byte_perm(low.x, high.x, 0x5410), operands[1][i] = __byte_perm(low.x, high.x, 0x7632);
  operands[2][i] = __byte_perm(low.y, high.y, 0x5410), operands[3][i] = __byte_perm(low.y, high.y, 0x7632);
}

// A Cursor goes through a block's steps: every row of the source that a band reads, for every gridDim.y-th pair of a
// band and 16 strips. For copies, a thread has 8 channels of every fourth column of one strip.
template <int Taps>
struct Cursor {
  const Depthwise& p;
  const void* like_result;
  u32 unit = blockIdx.y;
  int step = 0, first;  // first is the band's first row of the result, and negative after the last band
  Lines<bf16, 8> source, result;

  DEVICE Cursor(const Depthwise& p, const void* like_result) : p(p), like_result(like_result) { locate(); }

  DEVICE void locate() {
    u32 bands = (p.steps + p.band_steps - 1) / p.band_steps, set = unit / bands * kStrips;
    first = set < p.strips.size ? int(unit % bands * p.band_steps) : -1;
    Digits strip = p.strips.digits(set + threadIdx.x / 16);
    int column = threadIdx.x / 4 % 4, x = strip.d[2] * kStrip + column;
    int channel = blockIdx.x * kChannels + threadIdx.x % 4 * 8;
    source = {p.source, strip.d[0], p.height, p.width, p.channels, p.left + x, channel};
    result = {like_result, strip.d[0], p.out_height, p.out_width, p.channels, x, channel};
    source.top.inside &= ~(~0u << (kStrip + Taps - 1 - column));
    if (!strip.inside || channel >= p.channels) source.top.inside = result.top.inside = 0;
  }
  DEVICE bool done() const { return first < 0; }
  DEVICE void advance() {
    if (++step == p.band_steps + Taps - 1) step = 0, unit += gridDim.y, locate();
  }
  DEVICE bool in_source() const { return u32(p.top + first + step) < p.height; }

  // each_piece calls f with a thread's pieces of a row, in shared memory and in an image, and with whether they exist.
  template <int Columns, typename F>
  static DEVICE void each_piece(Row<Columns> row, Line<bf16, 8> line, F f) {
    UNROLL for (int i = 0; i < Columns; i += 4)
      f(row.at(threadIdx.x / 16, threadIdx.x / 4 % 4 + i, threadIdx.x % 4 * 8), line.at(i), line.has(i));
  }

  DEVICE void fetch_source(Row<16> row) const {
    if (in_source()) each_piece(row, source.row(p.top + first + step), copy_async);
  }
  // result_row is row y of the band.
  DEVICE Line<bf16, 8> result_row(int y) const { return result.row(first + y, u32(y) < p.band_steps); }
};

template <int Taps, bool Flipped>
DEVICE void depthwise(const Depthwise& p) {
  auto source = [](u32 turn) { return Row<16>{tile_memory() + turn % kStages * Row<16>::kBytes}; };
  auto result = [](u32 turn) { return Row<kStrip>{tile_memory() + kStages * Row<16>::kBytes + turn % 2 * Row<kStrip>::kBytes}; };
  Cursor<Taps> ahead(p, p.target), here(p, p.target);
  auto fetch = [&](u32 turn) {
    if (!ahead.done()) ahead.fetch_source(source(turn)), ahead.advance();
    commit_copies();
  };
  ROLLED for (int turn = 0; turn < kStages - 1; turn++) fetch(turn);

  constexpr int kArea = Taps * Taps;
  int first = blockIdx.x * kChannels, mine = threadIdx.x / 32 * kWarpChannels;
  auto filters = (unsigned short*)result(1).memory;
  UNROLL for (int from = 0; from < kChannels * kArea; from += kThreads)
    if (int i = first * kArea + from + threadIdx.x; i < p.channels * kArea)
      filters[from + threadIdx.x] = ((const bf16*)p.other)[i].bits;
  __syncthreads();
  // A lane's four depths of an mma are the source's columns t, t+4, t+8 and t+12, and its sums are columns t and t+4.
  u32 diagonals[kWarpChannels][Taps][2] = {};
  float bias[kWarpChannels];
  UNROLL for (int c = 0; c < kWarpChannels; c++) {
    bias[c] = !Flipped && p.bias && first + mine < p.channels ? p.bias[first + mine + c] : 0;
    UNROLL for (int r = 0; r < Taps; r++)
      UNROLL for (int e = 0; e < 4; e++) {
        u32 s = lane_t() + 4 * e - (lane_g() / 2 + lane_g() % 2 * 4), tap = r * Taps + s;
        if (s < Taps) diagonals[c][r][e / 2] |= u32(filters[(mine + c) * kArea + (Flipped ? kArea - 1 - tap : tap)]) << e % 2 * 16;
      }
  }

  float sums[Taps][kWarpChannels][4] = {};  // sums[r] has had the first r+1 rows of taps.
  await_copies<kStages - 2>();
  ROLLED for (u32 turn = 0; !here.done(); turn++, here.advance()) {
    fetch(turn + kStages - 1);
    u32 pixels[kWarpChannels][4] = {};
    if (here.in_source())
      UNROLL for (int i = 0; i < 4; i++) {
        u32 strip = lane_g() + i % 2 * 8, column = lane_t() + i / 2 * 8;
        pair_up(pixels, i, source(turn).of_warp(strip, column), source(turn).of_warp(strip, column + 4));
      }
    UNROLL for (int r = Taps - 1; r >= 0; r--)
      UNROLL for (int c = 0; c < kWarpChannels; c++) {
        UNROLL for (int e = 0; e < 4; e++) sums[r][c][e] = r ? sums[r - 1][c][e] : bias[c];
        mma<bf16>(sums[r][c], pixels[c], diagonals[c][r][0], diagonals[c][r][1]);
      }
    auto& finished = sums[Taps - 1];
    if (!Flipped && p.activation)
      UNROLL for (auto& values : finished) activate(p.activation, values);
    UNROLL for (int e = 0; e < 4; e++)
      result(turn).of_warp(lane_g() + e / 2 * 8, lane_t() + e % 2 * 4) = {pack_bf16(finished[0][e], finished[1][e]),
                                                                          pack_bf16(finished[2][e], finished[3][e])};
    await_copies<kStages - 2>();
    here.each_piece(result(turn), here.result_row(here.step - (Taps - 1)), [](bf16* from, bf16* to, bool exists) {
      if (exists) *(uint4*)to = *(uint4*)from;
    });
  }
}

// depthwise_filter multiplies each of the source's 16 columns by each of dy's 8, summed over strips, for each row of
// taps. A tap's gradient is the sum of one diagonal of that.
template <int Taps>
DEVICE void depthwise_filter(const Depthwise& p) {
  constexpr int kStageBytes = Row<16>::kBytes + Row<kStrip>::kBytes, kArea = Taps * Taps;
  auto source = [](u32 turn) { return Row<16>{tile_memory() + turn % kStages * kStageBytes}; };
  auto dy = [&](u32 turn) { return Row<kStrip>{source(turn).memory + Row<16>::kBytes}; };
  Cursor<Taps> ahead(p, p.other), here(p, p.other);
  auto fetch = [&](u32 turn) {
    if (!ahead.done()) {
      ahead.fetch_source(source(turn));
      ahead.each_piece(dy(turn), ahead.result_row(ahead.step), copy_async);
      ahead.advance();
    }
    commit_copies();
  };
  ROLLED for (int turn = 0; turn < kStages - 1; turn++) fetch(turn);

  float sums[Taps][kWarpChannels][4] = {};
  u32 above[Taps][kWarpChannels][2] = {};  // above[r] is the row of dy from r steps ago.
  ROLLED for (u32 turn = 0; !here.done(); turn++, here.advance()) {
    await_copies<kStages - 2>();
    fetch(turn + kStages - 1);
    UNROLL for (int r = Taps - 1; r > 0; r--)
      UNROLL for (int i = 0; i < 2 * kWarpChannels; i++) above[r][i / 2][i % 2] = above[r - 1][i / 2][i % 2];
    // A lane's four depths of an mma are the strips t, t+4, t+8 and t+12.
    UNROLL for (int i = 0; i < 2; i++)
      pair_up(above[0], i, dy(turn).of_warp(lane_t() + 8 * i, lane_g()), dy(turn).of_warp(lane_t() + 8 * i + 4, lane_g()));
    if (!here.in_source()) continue;
    u32 pixels[kWarpChannels][4];
    UNROLL for (int i = 0; i < 4; i++) {
      u32 column = lane_g() + i % 2 * 8, strip = lane_t() + i / 2 * 8;
      pair_up(pixels, i, source(turn).of_warp(strip, column), source(turn).of_warp(strip + 4, column));
    }
    UNROLL for (int r = 0; r < Taps; r++)
      UNROLL for (int c = 0; c < kWarpChannels; c++) mma<bf16>(sums[r][c], pixels[c], above[r][c][0], above[r][c][1]);
  }

  auto terms = (float (*)[kStrip])tile_memory();  // of each channel's taps
  await_copies<0>();
  UNROLL for (int e = 0; e < 4; e++)
    if (u32 x = 2 * lane_t() + e % 2, s = lane_g() + e / 2 * 8 - x; s < Taps)
      UNROLL for (int i = 0; i < kWarpChannels * Taps; i++)
        terms[(threadIdx.x / 32 * kWarpChannels * Taps + i) * Taps + s][x] = sums[i % Taps][i / Taps][e];
  __syncthreads();
  int first = blockIdx.x * kChannels * kArea;
  for (int i = threadIdx.x; i < min(kChannels * kArea, p.channels * kArea - first); i += kThreads) {
    float sum = 0;
    UNROLL for (float term : load<kStrip>(terms[i]).items) sum += term;
    ((float*)p.target)[blockIdx.y * p.share_stride + first + i] = sum;
  }
}

#define DEPTHWISE_MMA(Taps)                                                                            \
  KERNEL(depthwise_forward_##Taps, Depthwise, kThreads, 1) { depthwise<Taps, false>(a); } \
  KERNEL(depthwise_data_##Taps, Depthwise, kThreads, 1) { depthwise<Taps, true>(a); }     \
  KERNEL(depthwise_filter_##Taps, Depthwise, kThreads, 1) { depthwise_filter<Taps>(a); }

DEPTHWISE_MMA(5)
DEPTHWISE_MMA(7)
