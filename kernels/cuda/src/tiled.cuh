// The tiled main loop of a Product. A block is one warpgroup. It copies tiles of A and B into a ring of stages ahead of
// multiplying them, then turns its sums through shared memory so as to write whole rows.
#ifndef KILN_TILED_CUH
#define KILN_TILED_CUH

#include "product.cuh"

// SourceA and SourceB give a Copier the places of a tile's rows and columns.
template <Depth D>
struct SourceA {
  const Product& p;

  DEVICE Place row(u32 i) const { return p.a.pixel((D == Across ? p.m : p.k).digits(i)); }
  DEVICE Place column(u32 i) const { return p.a.tap((D == Across ? p.k : p.m).digits(i)); }
  DEVICE bool holds(Place a, Place b) const { return p.a.holds(a, b); }
  DEVICE bool aligned() const { return p.a_aligned; }
};

template <Depth D>
struct SourceB {
  const Product& p;

  DEVICE Place k(u32 i) const { return {p.b.k.offset(p.k.digits(i)), i >= p.k.size, 0}; }
  DEVICE Place n(u32 i) const { return {i * p.b.n, i >= p.n, 0}; }
  DEVICE Place row(u32 i) const { return D == Across ? n(i) : k(i); }
  DEVICE Place column(u32 i) const { return D == Across ? k(i) : n(i); }
  DEVICE bool holds(Place a, Place b) const { return !(a.y | b.y); }
  DEVICE bool aligned() const { return p.b_aligned; }
};

// A Copier fills one tile after another along k. A thread takes one piece of every 16th row in each panel, and keeps
// the places that do not depend on k.
template <typename Target, Depth D, typename Source>
struct Copier {
  using T = typename Target::Element;
  static constexpr int kRowStep = kWarpgroup / 8, kRows = Target::kRows / kRowStep,
                       kPanels = Target::kColumns / Target::kPanelColumns;

  Source source;
  const T* data;
  u32 first;  // m or n
  Place rows[kRows], columns[kPanels];

  DEVICE Copier(Source source, const T* data, u32 first) : source(source), data(data), first(first) {
    D == Across ? place_rows(first) : place_columns(first);
  }

  static DEVICE u32 row(int i) { return threadIdx.x / 8 + i * kRowStep; }
  static DEVICE u32 column(int j) { return threadIdx.x % 8 * Target::kPiece + j * Target::kPanelColumns; }

  DEVICE void place_rows(u32 from) {
    UNROLL for (int i = 0; i < kRows; i++) rows[i] = source.row(from + row(i));
  }
  DEVICE void place_columns(u32 from) {
    UNROLL for (int j = 0; j < kPanels; j++) columns[j] = source.column(from + column(j));
  }

  template <typename F>
  DEVICE void each(Target tile, F copy) {
    UNROLL for (int j = 0; j < kPanels; j++)
      UNROLL for (int i = 0; i < kRows; i++)
        copy(tile.at(row(i), column(j)), data + columns[j].offset + rows[i].offset, source.holds(rows[i], columns[j]));
  }

  DEVICE void copy(Target tile, u32 k) {
    if (D == Down) place_rows(k);
    if (source.aligned()) {
      if (D == Across) place_columns(k);
      each(tile, [](T* to, const T* from, bool valid) { copy_async(to, from, valid); });
      return;
    }
    ROLLED for (u32 e = 0; e < Target::kPiece; e++) {
      place_columns((D == Across ? k : first) + e);
      T values[kPanels * kRows], *next = values;  // All loads go before any store, which might alias them.
      each(tile, [&](T*, const T* from, bool valid) { *next++ = valid ? *from : T{}; });
      next = values;
      each(tile, [&](T* to, const T*, bool) { to[e] = *next++; });
    }
  }
};

// Corner is where a block's tile starts.
struct Corner {
  u32 batch, m, n;
};

// find_corner walks down bands of 8 tiles, so that blocks running together share rows of A and columns of B in the
// cache.
template <int M, int N>
DEVICE Corner find_corner(const Product& p) {
  u32 down = (p.m.size + M - 1) / M, across = (p.n + N - 1) / N;
  u32 batch = blockIdx.x / (down * across), tile = blockIdx.x % (down * across);
  u32 top = tile / (8 * across) * 8, height = min(8u, down - top);
  tile -= top * across;
  return {batch, (top + tile % height) * M, tile / height * N};
}

// Staged holds a finished tile by rows. The end of each, which keeps rows in different banks, says where it goes.
template <int N>
struct alignas(32) Staged {
  float sums[N];
  i64 offset;  // negative past the last row
};

// write_rows adds the bias and the addend to 8 neighbouring sums in each of a thread's rows, and stores them.
template <typename Out, int M, int N>
DEVICE void write_rows(const Product& p, const Staged<N>* rows, i64 batch, u32 first) {
  constexpr int kRowStep = kWarpgroup / (N / 8), kTogether = 4;
  u32 column = threadIdx.x % (N / 8) * 8;
  if (first + column >= p.n) return;
  i64 start = batch * p.c.batch + first + column;
  float bias[8];
  UNROLL for (int e = 0; e < 8; e++) bias[e] = p.c.bias_at(batch, first + column + e);

  ROLLED for (u32 top = threadIdx.x / (N / 8); top < M; top += kTogether * kRowStep) {
    Pack<Out, 8> addends[kTogether] = {};
    UNROLL for (int i = 0; i < kTogether; i++) {
      i64 offset = rows[top + i * kRowStep].offset;
      if (p.c.add && offset >= 0) addends[i] = load<8>((const Out*)p.c.add + start + offset);
    }
    UNROLL for (int i = 0; i < kTogether; i++) {
      const Staged<N>& row = rows[top + i * kRowStep];
      Pack<float, 8> sums = load<8>(row.sums + column);
      float values[8];
      UNROLL for (int e = 0; e < 8; e++) values[e] = sums[e] + bias[e] + addends[i][e];
      activate(p.c.activation, values);
      if (row.offset >= 0) store((Out*)p.c.data + start + row.offset, values);
    }
  }
}

template <typename T, int M, int N>
DEVICE void write_tile(const Product& p, Sums<M, N>& sums, Corner at) {
  auto rows = (Staged<N>*)tile_memory();
  __syncthreads();
  sums.each([&](float& x, int i, int j, int e) {
    if (e % 2) store<2>(rows[sums.row(i, e)].sums + sums.column(j, 0), {sums.v[i][j][e - 1], x});
  });
  if (threadIdx.x < M) {
    Digits m = p.m.digits(at.m + threadIdx.x);
    rows[threadIdx.x].offset = m.inside ? p.c.m.offset(m) : -1;
  }
  __syncthreads();

  i64 batch = i64(at.batch) * p.splits + blockIdx.y;
  if (!p.c_aligned) {
    u32 width = min(u32(N), p.n - at.n);
    UNROLL_BY(2) for (u32 i = threadIdx.x; i < M * width; i += kWarpgroup) {
      u32 m = p.c.n == 1 ? i / width : i % M, n = p.c.n == 1 ? i % width : i / M;  // Neighbours go the way that C does.
      if (rows[m].offset >= 0) p.c.write(batch, rows[m].offset, at.n + n, rows[m].sums[n]);
    }
  } else if (sizeof(T) == 2 && p.c.type == BFloat16) {
    write_rows<bf16, M>(p, rows, batch, at.n);
  } else {
    write_rows<float, M>(p, rows, batch, at.n);
  }
}

template <typename Math, int M, int N, int Stages, Depth DA, Depth DB>
DEVICE void tiled_product(const Product& p) {
  using T = typename Math::Element;
  constexpr int K = 128 / sizeof(T);
  using TileA = Tile<T, DA == Across ? M : K, DA == Across ? K : M>;
  using TileB = Tile<T, DB == Across ? N : K, DB == Across ? K : N>;
  static_assert(M * sizeof(Staged<N>) <= Stages * (TileA::kBytes + TileB::kBytes));
  auto tile_a = [](u32 step) { return TileA{tile_memory() + step % Stages * TileA::kBytes}; };
  auto tile_b = [](u32 step) { return TileB{tile_memory() + Stages * TileA::kBytes + step % Stages * TileB::kBytes}; };

  Corner at = find_corner<M, N>(p);
  Copier<TileA, DA, SourceA<DA>> a({p}, (const T*)p.a.data + at.batch * p.a.batch, at.m);
  Copier<TileB, DB, SourceB<DB>> b({p}, (const T*)p.b.data + at.batch * p.b.batch, at.n);
  int all = (p.k.size + K - 1) / K, share = (all + p.splits - 1) / p.splits;
  int first = blockIdx.y * share, steps = min(share, all - first);

  Sums<M, N> sums;
  sums.clear();
  ROLLED for (int step = 1 - Stages; step < steps; step++) {
    if (step >= 0) {
      await_copies<Stages - 2>();
      multiply<Math, DA, DB>(sums, tile_a(step), tile_b(step));
    }
    if (int ahead = step + Stages - 1; ahead < steps) {
      a.copy(tile_a(ahead), (first + ahead) * K);
      b.copy(tile_b(ahead), (first + ahead) * K);
    }
    commit_copies();
    finish<Math>(sums);
  }
  write_tile<T>(p, sums, at);
}

// TILED defines a tile's kernels, named for the ways that k runs through A and B. Blocks is how many fit a
// multiprocessor.
#define TILED_LAYOUT(name, Math, M, N, Stages, Blocks, DA, DB) \
  KERNEL(name, Product, kWarpgroup, Blocks) { tiled_product<Math, M, N, Stages, DA, DB>(a); }
#define TILED(type, Math, M, N, Stages, Blocks)                                                      \
  TILED_LAYOUT(tiled_##type##_##M##x##N##_across_across, Math, M, N, Stages, Blocks, Across, Across) \
  TILED_LAYOUT(tiled_##type##_##M##x##N##_across_down, Math, M, N, Stages, Blocks, Across, Down)     \
  TILED_LAYOUT(tiled_##type##_##M##x##N##_down_across, Math, M, N, Stages, Blocks, Down, Across)     \
  TILED_LAYOUT(tiled_##type##_##M##x##N##_down_down, Math, M, N, Stages, Blocks, Down, Down)

#endif
