// Tiles in shared memory, and their products. A warpgroup, which is four warps, multiplies together. Its sums lie in
// registers in the same way on every GPU and in every precision, so that a kernel is written once, whether wgmma, mma
// or plain multiply-adds do the work.
#ifndef KILN_TILE_CUH
#define KILN_TILE_CUH

#include "tensorcore.cuh"

// The threads of a warpgroup, and the rows that it multiplies at once.
constexpr int kWarpgroup = 128, kTileRows = 64;

// The precisions. kBackground says that a product goes on after the call that starts it, until finish.
struct BF16 {
  using Element = bf16;
  static constexpr bool kTensorCores = true, kBackground = HAS_WGMMA;
};
struct TF32 {
  using Element = float;
  static constexpr bool kTensorCores = true, kBackground = false;
};
struct FP32 {
  using Element = float;
  static constexpr bool kTensorCores = false, kBackground = false;
};

// Depth says which way the summed index runs through a tile: across its rows, which are contiguous, or down them.
enum Depth { Across, Down };

// describe tells wgmma of a swizzled operand, given the bytes in a row, from 8 rows to the next 8, and from panel to
// panel. Adding 1 to the result moves its start by 16 bytes.
DEVICE u64 describe(const void* start, u32 row, u32 group, u32 panel) {
  return u64((row == 128 ? 1u : 2u) << 30 | group / 16) << 32 | (shared_address(start) / 16 + (panel / 16 << 16));
}

// A Tile is panels side by side, each with rows of 64 or 128 bytes; the last may be partly unused. The 16-byte pieces
// of a row are permuted so that 8 rows of a column fall in different banks. These are wgmma's swizzles.
template <typename T, int R, int C>
struct Tile {
  using Element = T;
  static constexpr int kRows = R, kColumns = C;
  static constexpr u32 kPiece = 16 / sizeof(T);
  static constexpr u32 kRowBytes = C * sizeof(T) <= 64 ? 64 : 128;
  static constexpr u32 kPanelColumns = kRowBytes / sizeof(T), kPanelBytes = R * kRowBytes;
  static constexpr int kBytes = (C + kPanelColumns - 1) / kPanelColumns * kPanelBytes;

  char* memory;

  DEVICE u32 offset(u32 row, u32 column) const {
    u32 swizzle = row % 8 * kRowBytes / 128 * 16;
    return column / kPanelColumns * kPanelBytes + row * kRowBytes + (column % kPanelColumns * u32(sizeof(T)) ^ swizzle);
  }
  DEVICE T* at(u32 row, u32 column) const { return (T*)(memory + offset(row, column)); }

  // along finds element k of the i-th row of a product's left factor, or of the i-th column of its right one.
  template <Depth D>
  DEVICE T* along(u32 i, u32 k) const {
    return D == Across ? at(i, k) : at(k, i);
  }

  // descriptor tells wgmma of the part that starts at along(i, k).
  template <Depth D>
  DEVICE u64 descriptor(u32 i, u32 k) const {
    return describe(memory, kRowBytes, 8 * kRowBytes, kPanelBytes) + (D == Across ? offset(i, k) : offset(k, i)) / 16;
  }
};

DEVICE u32 lane_g() { return threadIdx.x % 32 / 4; }
DEVICE u32 lane_t() { return threadIdx.x % 4; }
DEVICE u32 warp_row() { return threadIdx.x % kWarpgroup / 32 * 16; }

// The shuffle shows the compiler that a warp's lanes agree, which wgmma needs in order to run in the background.
DEVICE int warpgroup_index() { return __shfl_sync(kAllLanes, threadIdx.x / kWarpgroup, 0); }

// Sums is one thread's share of a warpgroup's (M, N) result: v[i][j][e] is at row(i, e) and column(j, e).
template <int M, int N>
struct Sums {
  static constexpr int I = M / kTileRows, J = N / 8;
  float v[I][J][4];

  static DEVICE u32 row(int i, int e) { return i * kTileRows + warp_row() + e / 2 * 8 + lane_g(); }
  static DEVICE u32 column(int j, int e) { return j * 8 + lane_t() * 2 + e % 2; }

  template <typename F>
  DEVICE void each(F f) {
    UNROLL for (int i = 0; i < I; i++)
      UNROLL for (int j = 0; j < J; j++)
        UNROLL for (int e = 0; e < 4; e++) f(v[i][j][e], i, j, e);
  }
  DEVICE void clear() {
    each([](float& x, int, int, int) { x = 0; });
  }
  DEVICE void pin_all() {
    each([](float& x, int, int, int) { pin(x); });
  }
};

// Four lanes share a row of sums.
DEVICE float row_max(float x) {
  x = fmaxf(x, __shfl_xor_sync(kAllLanes, x, 1));
  return fmaxf(x, __shfl_xor_sync(kAllLanes, x, 2));
}

DEVICE float row_sum(float x) {
  x += __shfl_xor_sync(kAllLanes, x, 1);
  return x + __shfl_xor_sync(kAllLanes, x, 2);
}

// finish must come between multiplying into sums and using them. The latest Pending multiplications may go on.
template <typename Math, int Pending = 0, typename S>
DEVICE void finish(S& sums) {
  if constexpr (Math::kBackground) {
    wgmma_wait<Pending>();
    sums.pin_all();
  }
}

// load_fragment reads 16 by 32 bytes, from along(i, k), as one left operand of mma or as two right ones. With Paired,
// a tf32 lane takes depths 2t and 2t+1 for t and t+4: that is how sums lie, and it avoids bank conflicts.
template <Depth D, bool Left, bool Paired, typename Source>
DEVICE void load_fragment(u32 (&r)[4], Source tile, u32 i, u32 k) {
  constexpr bool wide = sizeof(typename Source::Element) == 4;
  auto outer = [](u32 quarter) { return (Left ? quarter % 2 : quarter / 2) * 8; };
  auto half = [](u32 quarter) { return Left ? quarter / 2 : quarter % 2; };
  u32 line = threadIdx.x % 8, quarter = threadIdx.x % 32 / 8;
  if constexpr (D == Across) {
    load_matrices<false>(r, tile.at(i + outer(quarter) + line, k + half(quarter) * Source::kPiece));
  } else if constexpr (!wide) {
    load_matrices<true>(r, tile.at(k + half(quarter) * 8 + line, i + outer(quarter)));
  } else {
    UNROLL for (int q = 0; q < 4; q++) {
      u32 depth = Paired ? 2 * lane_t() + half(q) : lane_t() + 4 * half(q);
      r[q] = __float_as_uint(*tile.at(k + depth, i + outer(q) + lane_g()));
    }
  }
  if constexpr (wide)
    UNROLL for (int q = 0; q < 4; q++) r[q] = round_to_tf32(__uint_as_float(r[q]));
}

// mma_step adds 32 bytes of depth, from k, to sums.
template <Depth D, bool Paired, typename S, typename B>
DEVICE void mma_step(S& sums, const u32 (&left)[S::I][4], B b, u32 k) {
  UNROLL for (int j = 0; j < S::J; j += 2) {
    u32 right[4];
    load_fragment<D, false, Paired>(right, b, j * 8, k);
    UNROLL for (int i = 0; i < S::I; i++) {
      mma<typename B::Element>(sums.v[i][j], left[i], right[0], right[1]);
      mma<typename B::Element>(sums.v[i][j + 1], left[i], right[2], right[3]);
    }
  }
}

// fma_step adds depth k to sums. upper and lower are the left factor in this thread's two rows.
template <Depth D, int N, typename B>
DEVICE void fma_step(Sums<kTileRows, N>& sums, float upper, float lower, B b, u32 k) {
  sums.each([&](float& x, int, int j, int e) {
    x = fmaf(e < 2 ? upper : lower, *b.template along<D>(sums.column(j, e), k), x);
  });
}

// multiply starts sums += a·b, or without add sums = a·b.
template <typename Math, Depth DA, Depth DB, typename S, typename A, typename B>
DEVICE void multiply(S& sums, A a, B b, bool add = true) {
  constexpr int depth = DA == Across ? A::kColumns : A::kRows, step = 2 * A::kPiece;
  if constexpr (Math::kBackground) {
    if (add) sums.pin_all();
    wgmma_begin();
    UNROLL for (int k = 0; k < depth; k += step)
      UNROLL for (int i = 0; i < S::I; i++)
        wgmma<DA == Down, DB == Down>(sums.v[i], a.template descriptor<DA>(i * kTileRows, k),
                                      b.template descriptor<DB>(0, k), add || k > 0);
    wgmma_commit();
  } else if constexpr (Math::kTensorCores) {
    constexpr bool paired = DA == Down && DB == Down;
    if (!add) sums.clear();
    UNROLL for (int k = 0; k < depth; k += step) {
      u32 left[S::I][4];
      UNROLL for (int i = 0; i < S::I; i++) load_fragment<DA, true, paired>(left[i], a, i * kTileRows + warp_row(), k);
      mma_step<DB, paired>(sums, left, b, k);
    }
  } else {
    if (!add) sums.clear();
    UNROLL_BY(4) for (int k = 0; k < depth; k++)
      fma_step<DB>(sums, *a.template along<DA>(sums.row(0, 0), k), *a.template along<DA>(sums.row(0, 2), k), b, k);
  }
}

// multiply_sums starts sums += a·b, where a is an earlier result and the depth runs down b.
template <typename Math, int N, int K, typename B>
DEVICE void multiply_sums(Sums<kTileRows, N>& sums, const Sums<kTileRows, K>& a, B b) {
  const auto& v = a.v[0];
  if constexpr (Math::kTensorCores) {
    constexpr int step = 2 * B::kPiece;
    u32 left[K / step][1][4];
    UNROLL for (int s = 0; s < K / step; s++)
      UNROLL for (int q = 0; q < 4; q++) {
        if constexpr (step == 16)
          left[s][0][q] = pack_bf16(v[2 * s + q / 2][q % 2 * 2], v[2 * s + q / 2][q % 2 * 2 + 1]);
        else
          left[s][0][q] = round_to_tf32(v[s][q % 2 * 2 + q / 2]);
      }
    if constexpr (Math::kBackground) {
      sums.pin_all();
      wgmma_begin();
      UNROLL for (int s = 0; s < K / step; s++)
        wgmma<true>(sums.v[0], left[s][0], b.template descriptor<Down>(0, s * step));
      wgmma_commit();
    } else {
      UNROLL for (int s = 0; s < K / step; s++) mma_step<Down, true>(sums, left[s], b, s * step);
    }
  } else {
    ROLLED for (int t = 0; t < 4; t++)
      UNROLL for (int j = 0; j < K / 8; j++)
        UNROLL for (int e = 0; e < 2; e++) {
          float upper = __shfl_sync(kAllLanes, v[j][e], lane_g() * 4 + t),
                lower = __shfl_sync(kAllLanes, v[j][e + 2], lane_g() * 4 + t);
          fma_step<Down>(sums, upper, lower, b, j * 8 + t * 2 + e);
        }
  }
}

#endif
