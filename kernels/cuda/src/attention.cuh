// Attention that never stores its scores, after Dao, "FlashAttention-2" (2023). A warpgroup keeps 64 rows of one side
// in shared memory and streams the other side past them. The backward pass is one kernel for dQ and one for dK and dV:
// that computes the scores twice, but needs no atomics and gives the same result on every run.
#ifndef KILN_ATTENTION_CUH
#define KILN_ATTENTION_CUH

#include "heads.cuh"
#include "tile.cuh"

// Row is what the dQ kernel leaves about each query for the dK and dV kernel.
template <bool General>
struct Row {
  float shift;  // LogSumExp, as Flash::weight takes it; infinite where no key is seen
  float delta;  // Out·dOut
};

// Under a mask such as -1e9, LogSumExp is too large to hold the logarithm of a count. gain makes the weights sum to 1.
template <>
struct alignas(16) Row<true> : Row<false> {
  float gain;
};

struct FlashArgs : Attention {
  Heads dq, dout;
  KeyHeads dk, dv;
  void* rows;  // (B·H, Tq rounded up to 64)
  int slices;
  int band;     // heads whose blocks are ordered together
  int aligned;  // rows may be read and written 16 bytes at a time
  int unused;
};

// Flash is one block's work: a tile of rows of one head for each warpgroup, and a slice of Width columns of their
// results. Only a General kernel takes a mask, unaligned rows, a scale that is not positive, or more than one slice.
template <typename M, int Width, bool General, int Warpgroups>
struct Flash {
  using Math = M;
  using T = typename Math::Element;
  using Query = Row<General>;
  using Block = Tile<T, kTileRows, Width>;
  using Scores = Sums<kTileRows, kTileRows>;
  using Result = Sums<kTileRows, Width>;
  static constexpr bool kGeneral = General;
  static constexpr int kThreads = Warpgroups * kWarpgroup, kRows = Warpgroups * kTileRows;

  const FlashArgs& p;
  // The query head is head + member. Only key_gradients moves member, which is apart so that the compiler can work
  // out the rest of each address once.
  u32 batch, key_head, head, member = 0;
  int warpgroup, block_first, first, column;  // where the block's rows, the warpgroup's rows and the slice start

  // Causal work is uneven, and a long block that starts last leaves the GPU idle. So within a band of heads, which is
  // few enough to share the L2 cache, the longest tiles of all the heads go first. The kernel for dK and dV takes the
  // heads in reverse, to start with those that the one for dQ has just left in the cache.
  DEVICE Flash(const FlashArgs& p, bool owns_keys) : p(p), warpgroup(Warpgroups > 1 ? warpgroup_index() : 0) {
    u32 tiles = ((owns_keys ? p.k.rows : p.q.rows) + kRows - 1) / kRows, slices = General ? p.slices : 1;
    u32 index = blockIdx.x / slices, top = index / (tiles * p.band) * p.band;
    u32 all = gridDim.x / (slices * tiles), height = min(u32(p.band), all - top);
    u32 heads = owns_keys ? p.heads / p.group : p.heads;
    index -= top * tiles;
    u32 tile = index / height, head_index = top + index % height;
    if (owns_keys) head_index = all - 1 - head_index;
    batch = head_index / heads, head = head_index % heads * (owns_keys ? p.group : 1), key_head = head / p.group;
    block_first = (owns_keys ? tile : tiles - 1 - tile) * kRows, first = block_first + warpgroup * kTileRows;
    column = blockIdx.x % slices * Width;
  }

  // Shared memory holds two stages of two streamed tiles, and then the tiles that stay: one for each warpgroup of the
  // forward pass, and two for the single warpgroup of the backward pass.
  static DEVICE Block streamed(u32 step, int which) { return {tile_memory() + (step % 2 * 2 + which) * Block::kBytes}; }
  DEVICE Block kept(int which) const { return {tile_memory() + (4 + which + warpgroup) * Block::kBytes}; }
  static DEVICE Query* staged_rows(u32 step) { return (Query*)(tile_memory() + 6 * Block::kBytes) + step % 2 * kTileRows; }

  DEVICE T* at(const Heads& h, int row, int column) const { return h.at<T>(batch, head, row, column) + member * h.head; }
  DEVICE T* at(const KeyHeads& h, int row, int column) const { return h.at<T>(batch, key_head, row, column); }
  DEVICE i64 head_index() const { return i64(batch) * p.heads + head + member; }

  // each_part shares a tile, in parts of Size elements, among Copiers threads.
  template <int Copiers, int Size, typename H, typename F>
  DEVICE void each_part(Block tile, const H& h, int top, int left, F f) const {
    constexpr int across = Block::kPanelColumns / Size, down = Copiers / across;
    int r = threadIdx.x % Copiers / across;
    UNROLL for (int panel = 0; panel < Width; panel += Block::kPanelColumns) {
      int c = panel + threadIdx.x % across * Size;
      if (c >= Width) break;
      T* global = at(h, top + r, left + c);
      UNROLL_BY((Size > 1 ? 8 : 2)) for (int i = 0; i < kTileRows; i += down)
        f(tile.at(r + i, c), global + i * h.row, top + r + i < h.rows && left + c < h.columns);
    }
  }

  // fetch starts to fill a tile, with zeros beyond the edges of h.
  template <int Copiers = kThreads, typename H>
  DEVICE void fetch(Block tile, const H& h, int top, int left) const {
    if (!General || p.aligned)
      each_part<Copiers, Block::kPiece>(tile, h, top, left,
                                        [](T* to, T* from, bool valid) { copy_async(to, from, valid); });
    else
      each_part<Copiers, 1>(tile, h, top, left, [](T* to, T* from, bool valid) { *to = valid ? *from : T{}; });
  }

  template <typename H>
  DEVICE void keep(int which, const H& h) const {
    fetch<kWarpgroup>(kept(which), h, first, column);
  }

  template <typename H>
  DEVICE void stream(int step, const H& a, const H& b) const {
    fetch(streamed(step, 0), a, step * kTileRows, column);
    fetch(streamed(step, 1), b, step * kTileRows, column);
  }

  // write stores a warpgroup's result, with a thread's two rows scaled, by way of a tile that is no longer needed.
  template <typename H>
  DEVICE void write(const H& h, Block tile, Result& sums, float upper, float lower) const {
    await_all();
    UNROLL for (int j = 0; j < Result::J; j++)
      UNROLL for (int e = 0; e < 4; e += 2) {
        float scale = e ? lower : upper;
        store<2>(tile.at(sums.row(0, e), sums.column(j, e)), {sums.v[0][j][e] * scale, sums.v[0][j][e + 1] * scale});
      }
    __syncthreads();
    if (!General || p.aligned)
      each_part<kWarpgroup, Block::kPiece>(tile, h, first, column, [](T* from, T* to, bool valid) {
        if (valid) *(uint4*)to = *(uint4*)from;
      });
    else
      each_part<kWarpgroup, 1>(tile, h, first, column, [](T* from, T* to, bool valid) {
        if (valid) *to = *from;
      });
  }

  // dot starts sums = a·bᵀ, for the block's rows of a and a step's rows of b. The block's own slice of each is in a
  // tile already. Any other slices pass through the next step's stage, so it must not be filling yet.
  template <typename A, typename B>
  DEVICE void dot(Scores& sums, const A& a, Block tile_a, const B& b, Block tile_b, int step) const {
    if constexpr (General) {
      static_assert(Warpgroups == 1);
      sums.clear();
      ROLLED for (int slice = 0; slice < p.slices; slice++) {
        if (slice > 0) {
          int left = (column + slice * Width) % (p.slices * Width);
          if (left >= a.columns) continue;
          __syncthreads();
          fetch(tile_a = streamed(step + 1, 0), a, first, left);
          fetch(tile_b = streamed(step + 1, 1), b, step * kTileRows, left);
          await_all();
        }
        multiply<Math, Across, Across>(sums, tile_a, tile_b);
        finish<Math>(sums);
      }
      if (p.slices > 1) __syncthreads();
    } else {
      multiply<Math, Across, Across>(sums, tile_a, tile_b, false);
    }
  }

  DEVICE Query* saved_rows() const {
    return (Query*)p.rows + head_index() * ((p.q.rows + kTileRows - 1) / kTileRows * kTileRows);
  }

  static DEVICE void await_all() {
    commit_copies();
    await_copies<0>();
  }

  // key_steps counts the tiles of keys that the queries before end can see.
  DEVICE int key_steps(int end) const {
    return (max(0, min(p.k.rows, end + p.logits.offset)) + kTileRows - 1) / kTileRows;
  }

  // mask sets the scores of unseen keys to -Inf. A General kernel also scales them and adds the user's mask.
  template <bool KeysDown>
  DEVICE void mask(Scores& s, int first_query, int first_key) const {
    if (!General && first_key + kTileRows <= min(p.k.rows, first_query + p.logits.offset + 1)) return;
    s.each([&](float& x, int, int j, int e) {
      int query = first_query + (KeysDown ? s.column(j, e) : s.row(0, e));
      int key = first_key + (KeysDown ? s.row(0, e) : s.column(j, e));
      bool seen = key < p.k.rows && key <= query + p.logits.offset;
      if (General) {
        x *= p.logits.scale;
        if (seen && query < p.q.rows) x += p.logits.mask_at(batch, head + member, query, key);
      }
      if (!seen) x = -infinity();
    });
  }

  // weight(s, shift(x)) is exp(logit(s) - x). Unless the kernel is General, that is one multiply-add and an exponential.
  DEVICE float logit(float score) const { return General ? score : score * p.logits.scale; }
  static DEVICE float shift(float x) { return General ? x : x * kLog2E; }
  DEVICE float weight(float score, float shift) const {
    return General ? exp_difference(score, shift) : fast_exp2(fmaf(score, p.logits.scale * kLog2E, -shift));
  }
};

template <typename F>
DEVICE void attend(const FlashArgs& p) {
  using Math = typename F::Math;
  F f(p, false);
  int steps = f.key_steps(f.block_first + F::kRows), own_steps = f.key_steps(f.first + kTileRows);
  f.keep(0, p.q);
  f.stream(0, p.k, p.v);

  typename F::Result out;
  out.clear();
  // For each of a thread's two rows: the greatest logit so far, and its share of the weights relative to that.
  constexpr float start = F::kGeneral ? kLowest : kLowest / 2;  // Its shift must be finite.
  float peak[2] = {start, start}, total[2] = {};
  ROLLED for (int step = 0; step < steps; step++) {
    f.await_all();
    if (F::kRows > kTileRows && step == own_steps) break;  // Only the first of two warpgroups, and in the last step.
    typename F::Scores s;
    f.dot(s, p.q, f.kept(0), p.k, f.streamed(step, 0), step);
    if (step + 1 < steps) f.stream(step + 1, p.k, p.v);
    finish<Math>(s);
    f.template mask<false>(s, f.first, step * kTileRows);

    float shift[2] = {-infinity(), -infinity()}, shrink[2];
    s.each([&](float& x, int, int, int e) { shift[e / 2] = fmaxf(shift[e / 2], x); });
    UNROLL for (int r = 0; r < 2; r++) {
      float before = peak[r];
      peak[r] = fmaxf(peak[r], f.logit(row_max(shift[r])));
      shift[r] = f.shift(peak[r]);
      total[r] *= shrink[r] = exp_difference(before, peak[r]);
    }
    s.each([&](float& x, int, int, int e) { total[e / 2] += x = f.weight(x, shift[e / 2]); });
    out.each([&](float& x, int, int, int e) { x *= shrink[e / 2]; });
    multiply_sums<Math>(out, s, f.streamed(step, 1));
    finish<Math>(out);
  }

  UNROLL for (int r = 0; r < 2; r++) {
    total[r] = row_sum(total[r]);
    int query = f.first + out.row(0, 2 * r);
    if (query < p.q.rows && lane_t() == 0 && f.column == 0)
      p.log_sum_exp[f.head_index() * p.q.rows + query] = peak[r] + logf(total[r]);
  }
  f.write(p.out, f.kept(0), out, reciprocal(total[0]), reciprocal(total[1]));
}

// describe_row works out a query's Row, reading Size elements at a time.
template <int Size, typename F>
DEVICE Row<false> describe_row(const F& f, int query) {
  const FlashArgs& p = f.p;
  float log_sum_exp = -infinity(), delta = 0;
  if (query < p.q.rows) {
    log_sum_exp = p.log_sum_exp[f.head_index() * p.q.rows + query];
    UNROLL_BY(2) for (int c = lane_t() * Size; c < p.out.columns; c += 4 * Size) {
      auto out = load<Size>(f.at(p.out, query, c)), dout = load<Size>(f.at(p.dout, query, c));
      UNROLL for (int e = 0; e < Size; e++) delta += out[e] * dout[e];
    }
  }
  return {log_sum_exp == -infinity() ? infinity() : f.shift(log_sum_exp), row_sum(delta)};
}

// With P the weights, dS = P∘(dOut·Vᵀ - delta) is the gradient of the logits, and dQ = scale·dS·K.
template <typename F>
DEVICE void query_gradient(const FlashArgs& p) {
  using Math = typename F::Math;
  F f(p, false);
  int steps = f.key_steps(f.first + kTileRows);
  f.keep(0, p.q);
  f.keep(1, p.dout);
  f.stream(0, p.k, p.v);

  typename F::Result dq;
  dq.clear();
  Row<false> rows[2];
  float gain[2] = {};
  UNROLL for (int r = 0; r < 2; r++)
    rows[r] = describe_row<F::kGeneral ? 1 : F::Block::kPiece>(f, f.first + dq.row(0, 2 * r));
  ROLLED for (int step = 0; step < steps; step++) {
    f.await_all();
    typename F::Scores s, ds;
    f.dot(s, p.q, f.kept(0), p.k, f.streamed(step, 0), step);
    f.dot(ds, p.dout, f.kept(1), p.v, f.streamed(step, 1), step);
    if (step + 1 < steps) f.stream(step + 1, p.k, p.v);
    finish<Math, 1>(s);
    f.template mask<false>(s, f.first, step * kTileRows);
    s.each([&](float& x, int, int, int e) { x = f.weight(x, rows[e / 2].shift); });
    if (F::kGeneral) s.each([&](float& x, int, int, int e) { gain[e / 2] += x; });
    finish<Math>(ds);
    ds.each([&](float& x, int, int j, int e) { x = s.v[0][j][e] * (x - rows[e / 2].delta); });
    multiply_sums<Math>(dq, ds, f.streamed(step, 0));
    finish<Math>(dq);
  }
  UNROLL for (int r = 0; r < 2; r++) {
    gain[r] = F::kGeneral ? reciprocal(row_sum(gain[r])) : 1;
    typename F::Query row{rows[r]};
    if constexpr (F::kGeneral) row.gain = gain[r];
    if (lane_t() == 0 && f.column == 0) f.saved_rows()[f.first + dq.row(0, 2 * r)] = row;
  }
  f.write(p.dq, f.kept(0), dq, p.logits.scale * gain[0], p.logits.scale * gain[1]);
}

// dV = Pᵀ·dOut and dK = scale·dSᵀ·Q, summed over a group of query heads. Here keys run down the scores, and queries
// across.
template <typename F>
DEVICE void key_gradients(const FlashArgs& p) {
  using Math = typename F::Math;
  F f(p, true);
  int start = max(0, f.first - p.logits.offset) / kTileRows, steps = (p.q.rows + kTileRows - 1) / kTileRows;
  auto stream = [&](int step) {
    if (step >= steps) return;
    f.stream(step, p.q, p.dout);
    if (u32 i = threadIdx.x * kWide<typename F::Query>; i < kTileRows)
      copy_async(f.staged_rows(step) + i, f.saved_rows() + step * kTileRows + i, true);
  };
  f.keep(0, p.k);
  f.keep(1, p.v);

  typename F::Result dk, dv;
  dk.clear();
  dv.clear();
  ROLLED for (; f.member < p.group; f.member++) {
    if (f.member > 0) __syncthreads();
    stream(start);
    ROLLED for (int step = start; step < steps; step++) {
      f.await_all();
      typename F::Scores s, ds;
      const auto* rows = f.staged_rows(step);
      f.dot(s, p.k, f.kept(0), p.q, f.streamed(step, 0), step);
      f.dot(ds, p.v, f.kept(1), p.dout, f.streamed(step, 1), step);
      stream(step + 1);
      finish<Math, 1>(s);
      f.template mask<true>(s, step * kTileRows, f.first);
      s.each([&](float& x, int, int j, int e) {
        x = f.weight(x, rows[s.column(j, e)].shift);
        if constexpr (F::kGeneral) x *= rows[s.column(j, e)].gain;
      });
      finish<Math>(ds);
      ds.each([&](float& x, int, int j, int e) { x = s.v[0][j][e] * (x - rows[s.column(j, e)].delta); });
      multiply_sums<Math>(dv, s, f.streamed(step, 1));
      multiply_sums<Math>(dk, ds, f.streamed(step, 0));
      finish<Math>(dv);
      finish<Math>(dk);
    }
  }
  f.write(p.dk, f.kept(0), dk, p.logits.scale, p.logits.scale);
  f.write(p.dv, f.kept(1), dv, 1, 1);
}

// These define the kernels for heads up to Width wide, and for any heads. Their last arguments say how many blocks of
// each should fit a multiprocessor. The tables in attention_flash.go list the same kernels.
#define FLASH(kernel, suffix, Math, Width, General, Warpgroups, Blocks)         \
  KERNEL(kernel##_##Math##_##suffix, FlashArgs, Warpgroups* kWarpgroup, Blocks) { \
    kernel<Flash<Math, Width, General, Warpgroups>>(a);                         \
  }
#define FORWARD(Math, Width, Warpgroups, Blocks) FLASH(attend, Width, Math, Width, false, Warpgroups, Blocks)
#define BACKWARD(Math, Width, QueryBlocks, KeyBlocks)              \
  FLASH(query_gradient, Width, Math, Width, false, 1, QueryBlocks) \
  FLASH(key_gradients, Width, Math, Width, false, 1, KeyBlocks)
#define GENERAL(Math, ForwardBlocks)                       \
  FLASH(attend, general, Math, 64, true, 1, ForwardBlocks) \
  FLASH(query_gradient, general, Math, 64, true, 1, 2)     \
  FLASH(key_gradients, general, Math, 64, true, 1, 2)

#endif
