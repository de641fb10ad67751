// Attention that never stores its scores, after Dao, "FlashAttention-2" (2023). A team keeps 64 rows of one side in
// shared memory and streams the other side past them. The backward pass is one kernel for dQ and one for dK and dV:
// that computes the scores twice, but needs no atomics and gives the same result on every run.
#ifndef KILN_ATTENTION_CUH
#define KILN_ATTENTION_CUH

#include "tile.cuh"

constexpr float kLowest = -0x1.fffffep127f;

// Heads is a (B, H, T, D) array.
struct Heads {
  void* data;
  i64 batch, head, row;
  int rows, columns;
};

// Row is what the dQ kernel leaves about each query for the dK and dV kernel.
template <bool General>
struct Row {
  float level;  // of LogSumExp; infinite where no key is seen
  float delta;  // Out·dOut
};

// Under a mask such as -1e9, LogSumExp is too large to hold the logarithm of a count. gain makes the weights sum to 1.
template <>
struct alignas(16) Row<true> : Row<false> {
  float gain;
};

struct Attention {
  Heads q, k, v, out, dq, dk, dv, dout;
  const float* mask;
  i64 mask_strides[4];
  float* log_sum_exp;
  void* rows;  // (B·H, Tq rounded up to 64)
  float scale;
  int heads, slices;
  int offset;           // query i sees key j if j <= i + offset
  int aligned, unused;  // rows may be read and written 16 bytes at a time
};

// Flash is one block's work: a tile of rows of one head, and a slice of Width columns of its results. Only a General
// kernel takes a mask, unaligned rows, a scale that is not positive, or more than one slice.
template <typename Math, int Width, bool General, int Teams = 1>
struct Flash {
  using T = typename Math::Element;
  using Query = Row<General>;
  using Block = Tile<T, kTeamRows, Width>;
  using Scores = Sums<kTeamRows, kTeamRows>;
  using Result = Sums<kTeamRows, Width>;
  static constexpr int kThreads = Teams * kTeamThreads;

  const Attention& p;
  u32 head_index, batch, head;  // head_index counts through B·H
  int first, column;            // where the block's rows and its slice start

  // Causal work is uneven, so the blocks with the most go first.
  DEVICE Flash(const Attention& p, int rows, bool last_first) : p(p) {
    u32 tiles = (rows + Teams * kTeamRows - 1) / (Teams * kTeamRows), slices = General ? p.slices : 1;
    u32 tile = blockIdx.x / slices % tiles;
    head_index = blockIdx.x / slices / tiles, batch = head_index / p.heads, head = head_index % p.heads;
    first = (last_first ? tiles - 1 - tile : tile) * Teams * kTeamRows;
    column = blockIdx.x % slices * Width;
  }

  // Shared memory holds two stages of two streamed tiles, and then the tiles that stay.
  static DEVICE Block streamed(u32 step, int which) { return {tile_memory() + (step % 2 * 2 + which) * Block::kBytes}; }
  static DEVICE Block kept(int which) { return {tile_memory() + (4 + which) * Block::kBytes}; }

  DEVICE T* at(const Heads& h, int row, int column) const {
    return (T*)h.data + batch * h.batch + head * h.head + row * h.row + column;
  }

  // each_part shares a tile, in parts of Size elements, among Copiers threads.
  template <int Copiers, int Size, typename F>
  DEVICE void each_part(Block tile, const Heads& h, int top, int left, F f) const {
    constexpr int across = Width / Size, down = Copiers / across;
    int r = threadIdx.x % Copiers / across, c = threadIdx.x % across * Size;
    T* global = at(h, top + r, left + c);
    UNROLL_BY((Size > 1 ? 8 : 2)) for (int i = 0; i < kTeamRows; i += down)
      f(tile.at(r + i, c), global + i * h.row, top + r + i < h.rows && left + c < h.columns);
  }

  // fetch starts to fill a tile, with zeros beyond the edges of h.
  template <int Copiers = kThreads>
  DEVICE void fetch(Block tile, const Heads& h, int top, int left) const {
    if (!General || p.aligned)
      each_part<Copiers, Block::kPiece>(tile, h, top, left,
                                        [](T* to, T* from, bool valid) { copy_async(to, from, valid); });
    else
      each_part<Copiers, 1>(tile, h, top, left, [](T* to, T* from, bool valid) { *to = valid ? *from : T{}; });
  }

  DEVICE void stream(int step, const Heads& a, const Heads& b) const {
    fetch(streamed(step, 0), a, step * kTeamRows, column);
    fetch(streamed(step, 1), b, step * kTeamRows, column);
  }

  // write stores a team's result, with its two rows scaled, by way of a tile that is no longer needed.
  DEVICE void write(const Heads& h, int top, Block tile, Result& sums, float upper, float lower) const {
    await_all();
    UNROLL for (int j = 0; j < Result::J; j++)
      UNROLL for (int e = 0; e < 4; e += 2) {
        float scale = e ? lower : upper;
        store<2>(tile.at(sums.row(0, e), sums.column(j, e)), {sums.v[0][j][e] * scale, sums.v[0][j][e + 1] * scale});
      }
    __syncthreads();
    if (!General || p.aligned)
      each_part<kTeamThreads, Block::kPiece>(tile, h, top, column, [](T* from, T* to, bool valid) {
        if (valid) *(uint4*)to = *(uint4*)from;
      });
    else
      each_part<kTeamThreads, 1>(tile, h, top, column, [](T* from, T* to, bool valid) {
        if (valid) *to = *from;
      });
  }

  // dot starts sums = a·bᵀ, for the block's rows of a and a step's rows of b. The block's own slice of each is in a
  // tile already. Any other slices pass through the next step's stage, so it must not be filling yet.
  DEVICE void dot(Scores& sums, const Heads& a, Block tile_a, const Heads& b, Block tile_b, int step) const {
    if constexpr (General) {
      sums.clear();
      ROLLED for (int slice = 0; slice < p.slices; slice++) {
        if (slice > 0) {
          int left = (column + slice * Width) % (p.slices * Width);
          if (left >= a.columns) continue;
          __syncthreads();
          fetch(tile_a = streamed(step + 1, 0), a, first, left);
          fetch(tile_b = streamed(step + 1, 1), b, step * kTeamRows, left);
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
    return (Query*)p.rows + i64(head_index) * ((p.q.rows + kTeamRows - 1) / kTeamRows * kTeamRows);
  }

  static DEVICE void await_all() {
    commit_copies();
    await_copies<0>();
  }

  // key_steps counts the tiles of keys that the queries before end can see.
  DEVICE int key_steps(int end) const { return (max(0, min(p.k.rows, end + p.offset)) + kTeamRows - 1) / kTeamRows; }

  // conceal sets the scores of unseen keys to -Inf. A General kernel also scales them and adds the mask.
  template <bool KeysDown>
  DEVICE void conceal(Scores& s, int first_query, int first_key) const {
    if (!General && first_key + kTeamRows <= min(p.k.rows, first_query + p.offset + 1)) return;
    const i64* strides = p.mask_strides;
    s.each([&](float& x, int, int j, int e) {
      int query = first_query + (KeysDown ? s.column(j, e) : s.row(0, e));
      int key = first_key + (KeysDown ? s.row(0, e) : s.column(j, e));
      bool seen = key < p.k.rows && key <= query + p.offset;
      if (General) {
        x *= p.scale;
        if (p.mask && seen && query < p.q.rows)
          x += p.mask[batch * strides[0] + head * strides[1] + query * strides[2] + key * strides[3]];
      }
      if (!seen) x = -infinity();
    });
  }

  // weight(s, level(x)) is exp(logit(s) - x). It takes one multiply-add before the exponential, except in a General
  // kernel, where a mask may be too near the largest float to be multiplied.
  DEVICE float logit(float score) const { return General ? score : score * p.scale; }
  static DEVICE float level(float x) { return General ? x : x * kLog2E; }
  DEVICE float weight(float score, float level) const {
    return fast_exp2(General ? (score - level) * kLog2E : fmaf(score, p.scale * kLog2E, -level));
  }
};

// A row that sees no key has a total of 0, and gives zeros.
DEVICE float reciprocal(float total) { return total == 0 ? 0 : 1 / total; }

// Four lanes share a row of sums.
DEVICE float row_max(float x) {
  x = fmaxf(x, __shfl_xor_sync(kAllLanes, x, 1));
  return fmaxf(x, __shfl_xor_sync(kAllLanes, x, 2));
}

DEVICE float row_sum(float x) {
  x += __shfl_xor_sync(kAllLanes, x, 1);
  return x + __shfl_xor_sync(kAllLanes, x, 2);
}

template <typename Math, int Width, bool General, int Teams>
DEVICE void attend(const Attention& p) {
  using F = Flash<Math, Width, General, Teams>;
  F f(p, p.q.rows, true);
  int team = Teams > 1 ? team_index() : 0, first = f.first + team * kTeamRows;
  int steps = f.key_steps(f.first + Teams * kTeamRows), own_steps = f.key_steps(first + kTeamRows);
  f.template fetch<kTeamThreads>(f.kept(team), p.q, first, f.column);
  f.stream(0, p.k, p.v);

  typename F::Result out;
  out.clear();
  // For each of a thread's two rows: the greatest logit so far, and its share of the weights relative to that.
  constexpr float start = General ? kLowest : kLowest / 2;  // Its level must be finite.
  float peak[2] = {start, start}, total[2] = {};
  ROLLED for (int step = 0; step < steps; step++) {
    f.await_all();
    if (Teams > 1 && step == own_steps) break;  // Only the first team, and in the last step.
    typename F::Scores s;
    f.dot(s, p.q, f.kept(team), p.k, f.streamed(step, 0), step);
    if (step + 1 < steps) f.stream(step + 1, p.k, p.v);
    finish<Math>(s);
    f.template conceal<false>(s, first, step * kTeamRows);

    float level[2] = {-infinity(), -infinity()}, shrink[2];
    s.each([&](float& x, int, int, int e) { level[e / 2] = fmaxf(level[e / 2], x); });
    UNROLL for (int r = 0; r < 2; r++) {
      float before = peak[r];
      peak[r] = fmaxf(peak[r], f.logit(row_max(level[r])));
      level[r] = f.level(peak[r]);
      total[r] *= shrink[r] = fast_exp2((before - peak[r]) * kLog2E);
    }
    s.each([&](float& x, int, int, int e) { total[e / 2] += x = f.weight(x, level[e / 2]); });
    out.each([&](float& x, int, int, int e) { x *= shrink[e / 2]; });
    multiply_sums<Math>(out, s, f.streamed(step, 1));
    finish<Math>(out);
  }

  UNROLL for (int r = 0; r < 2; r++) {
    total[r] = row_sum(total[r]);
    int query = first + out.row(0, 2 * r);
    if (query < p.q.rows && lane_t() == 0 && f.column == 0)
      p.log_sum_exp[i64(f.head_index) * p.q.rows + query] = peak[r] + logf(total[r]);
  }
  f.write(p.out, first, f.kept(team), out, reciprocal(total[0]), reciprocal(total[1]));
}

// describe_row works out a query's Row, reading Size elements at a time.
template <int Size, typename F>
DEVICE Row<false> describe_row(const F& f, int query) {
  const Attention& p = f.p;
  float log_sum_exp = -infinity(), delta = 0;
  if (query < p.q.rows) {
    log_sum_exp = p.log_sum_exp[i64(f.head_index) * p.q.rows + query];
    UNROLL_BY(2) for (int c = lane_t() * Size; c < p.out.columns; c += 4 * Size) {
      auto out = load<Size>(f.at(p.out, query, c)), dout = load<Size>(f.at(p.dout, query, c));
      UNROLL for (int e = 0; e < Size; e++) delta += out[e] * dout[e];
    }
  }
  return {log_sum_exp == -infinity() ? infinity() : f.level(log_sum_exp), row_sum(delta)};
}

// With P the weights, dS = P∘(dOut·Vᵀ - delta) is the gradient of the logits, and dQ = scale·dS·K.
template <typename Math, int Width, bool General>
DEVICE void query_gradient(const Attention& p) {
  using F = Flash<Math, Width, General>;
  F f(p, p.q.rows, true);
  int steps = f.key_steps(f.first + kTeamRows);
  f.fetch(f.kept(0), p.q, f.first, f.column);
  f.fetch(f.kept(1), p.dout, f.first, f.column);
  f.stream(0, p.k, p.v);

  typename F::Result dq;
  dq.clear();
  Row<false> rows[2];
  float gain[2] = {};
  UNROLL for (int r = 0; r < 2; r++)
    rows[r] = describe_row<General ? 1 : F::Block::kPiece>(f, f.first + dq.row(0, 2 * r));
  ROLLED for (int step = 0; step < steps; step++) {
    f.await_all();
    typename F::Scores s, ds;
    f.dot(s, p.q, f.kept(0), p.k, f.streamed(step, 0), step);
    f.dot(ds, p.dout, f.kept(1), p.v, f.streamed(step, 1), step);
    if (step + 1 < steps) f.stream(step + 1, p.k, p.v);
    finish<Math, 1>(s);
    f.template conceal<false>(s, f.first, step * kTeamRows);
    s.each([&](float& x, int, int, int e) { x = f.weight(x, rows[e / 2].level); });
    if (General) s.each([&](float& x, int, int, int e) { gain[e / 2] += x; });
    finish<Math>(ds);
    ds.each([&](float& x, int, int j, int e) { x = s.v[0][j][e] * (x - rows[e / 2].delta); });
    multiply_sums<Math>(dq, ds, f.streamed(step, 0));
    finish<Math>(dq);
  }
  UNROLL for (int r = 0; r < 2; r++) {
    gain[r] = General ? reciprocal(row_sum(gain[r])) : 1;
    typename F::Query row{rows[r]};
    if constexpr (General) row.gain = gain[r];
    if (lane_t() == 0 && f.column == 0) f.saved_rows()[f.first + dq.row(0, 2 * r)] = row;
  }
  f.write(p.dq, f.first, f.kept(0), dq, p.scale * gain[0], p.scale * gain[1]);
}

// dV = Pᵀ·dOut and dK = scale·dSᵀ·Q. Here keys run down the scores, and queries across.
template <typename Math, int Width, bool General>
DEVICE void key_gradients(const Attention& p) {
  using F = Flash<Math, Width, General>;
  F f(p, p.k.rows, false);
  int start = max(0, f.first - p.offset) / kTeamRows, steps = (p.q.rows + kTeamRows - 1) / kTeamRows;
  auto staged_rows = [&](u32 step) { return (typename F::Query*)f.kept(2).memory + step % 2 * kTeamRows; };
  auto stream = [&](int step) {
    if (step >= steps) return;
    f.stream(step, p.q, p.dout);
    if (u32 i = threadIdx.x * kWide<typename F::Query>; i < kTeamRows)
      copy_async(staged_rows(step) + i, f.saved_rows() + step * kTeamRows + i, true);
  };
  f.fetch(f.kept(0), p.k, f.first, f.column);
  f.fetch(f.kept(1), p.v, f.first, f.column);
  stream(start);

  typename F::Result dk, dv;
  dk.clear();
  dv.clear();
  ROLLED for (int step = start; step < steps; step++) {
    f.await_all();
    typename F::Scores s, ds;
    const auto* rows = staged_rows(step);
    f.dot(s, p.k, f.kept(0), p.q, f.streamed(step, 0), step);
    f.dot(ds, p.v, f.kept(1), p.dout, f.streamed(step, 1), step);
    stream(step + 1);
    finish<Math, 1>(s);
    f.template conceal<true>(s, step * kTeamRows, f.first);
    s.each([&](float& x, int, int j, int e) {
      x = f.weight(x, rows[s.column(j, e)].level);
      if constexpr (General) x *= rows[s.column(j, e)].gain;
    });
    finish<Math>(ds);
    ds.each([&](float& x, int, int j, int e) { x = s.v[0][j][e] * (x - rows[s.column(j, e)].delta); });
    multiply_sums<Math>(dv, s, f.streamed(step, 1));
    multiply_sums<Math>(dk, ds, f.streamed(step, 0));
    finish<Math>(dv);
    finish<Math>(dk);
  }
  f.write(p.dk, f.first, f.kept(0), dk, p.scale, p.scale);
  f.write(p.dv, f.first, f.kept(1), dv, 1, 1);
}

// ATTENTION defines a variant's three kernels. Its last arguments say how many blocks of each should fit a
// multiprocessor.
#define ATTENTION(variant, Math, Width, General, Teams, Forward, Queries, Keys)                                   \
  KERNEL(attend_##variant, Attention, Teams* kTeamThreads, Forward) { attend<Math, Width, General, Teams>(a); }   \
  KERNEL(query_gradient_##variant, Attention, kTeamThreads, Queries) { query_gradient<Math, Width, General>(a); } \
  KERNEL(key_gradients_##variant, Attention, kTeamThreads, Keys) { key_gradients<Math, Width, General>(a); }

#endif
