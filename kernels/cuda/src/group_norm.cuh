// How a GroupNorm of (N, S, C) is shared out among blocks and threads, and how those read it and add it up.
//
// There are two passes: one sums each channel of a sample into a record, and one applies what the
// records of a group give. A block takes a slab of channels over a stretch of positions. If a slab
// holds whole groups, and its stretches are one block or one cluster, a single launch does both passes.
// Otherwise each pass is a launch, and the records go through device memory.
//
// Most norms last only microseconds, so the host works out all that it can, divisions included.
#ifndef KILN_GROUP_NORM_CUH
#define KILN_GROUP_NORM_CUH

#include "block.cuh"
#include "cluster.cuh"
#include "prefetch.cuh"
#include "radix.cuh"
#include "stash.cuh"

enum Passes : int { Summing = 1, Applying = 2, Both = 3 };

struct GroupNormArgs {
  const void *x, *dy, *add;
  void* out;  // y or dx.
  const float *shift, *weight, *bias;
  float4* stats;
  float4* records;  // (N, parts, C).
  float2* totals;   // (N, C): each sample's share of dbias and dweight.
  float* d_shift;
  i64 positions;
  i64 probes[3];  // The offsets in a sample of the positions that give a pivot.
  float per_position, per_channel, eps;  // 1 over the positions, and over a group's channels.
  Radix stretches, slabs, group_size;
  Radix lanes, rows;  // A block's threads stand in rows, across the slab.
  int channels, groups, slab, stretch, parts;
  Passes passes;
  int silu;
  int whole_groups;  // Whether no group spans slabs.
  int capacity;      // The positions that a thread's stash holds.
  int adders_log2;   // How many threads share the sum of a column of the matrix.
};

// A thread's place. In the passes it has N channels at every `rows`th position, `steps` of them.
// Between the passes it owns one channel, if the slab has that many.
template <int N>
struct Place {
  u32 sample, stretch, lane, row = threadIdx.x;
  int first_channel, channel, steps;
  bool owner;
  i64 column, offset, stride;  // column is the offset of the thread's channels at position 0.

  DEVICE Place(const GroupNormArgs& a) {
    // Applying alone starts with what was summed last, and so is still in cache.
    sample = a.passes == Applying ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    stretch = a.stretches.take_digit(sample);
    first_channel = a.slabs.take_digit(sample) * a.slab, channel = first_channel + threadIdx.x;
    owner = threadIdx.x < a.slab && channel < a.channels;
    lane = a.lanes.take_digit(row);
    const i64 from = (i64)stretch * a.stretch;
    const u32 length = (u32)min((i64)a.stretch, a.positions - from), own = first_channel + lane * N;
    steps = row < a.rows.value && own < a.channels ? a.rows.quotient(length + a.rows.value - 1 - row) : 0;
    column = sample * a.positions * a.channels + own;
    offset = column + (from + row) * a.channels;
    stride = (i64)a.rows.value * a.channels;
  }
};

// A Reader gives both passes a pack of each of K arrays, x and dy, at each of a thread's positions.
// first calls visit(packs). second calls visit(offset, packs, kept), with one more pack if there is an
// addend. If kept is set, the pack of dy is as the first pass left it.
//
// Packs come through a ring in shared memory, kAhead positions ahead of their use. The second pass goes
// backwards, so it begins with those that the ring still holds, which for most norms is all of them.
template <class T, int N, int K>
struct Reader {
  static constexpr int kAhead = 8 / K;
  const GroupNormArgs& a;
  const Place<N>& p;
  Stash<T> stash;
  int slot;  // Of the position that was visited last, or that will be visited first by the second pass.

  DEVICE Reader(const GroupNormArgs& a, const Place<N>& p) : a(a), p(p), stash(dynamic_shared<char>()) {
    if (a.passes == Applying) {
      slot = a.capacity - 1;
      ROLLED for (int i = 0; i <= max(slot, kAhead); i++) fetch(i < p.steps && i <= slot, slot - i, last() - i * p.stride);
      prefetch_addend();
    } else {
      slot = -1;
      EACH(i, kAhead) fetch(i < p.steps, i, p.offset + i * p.stride);
    }
  }

  DEVICE i64 last() const { return p.offset + (p.steps - 1) * p.stride; }
  DEVICE int after(int i) const { return i + 1 == a.capacity ? 0 : i + 1; }

  DEVICE void fetch(bool wanted, int into, i64 at) const {
    if (wanted) EACH(k, K) stash.fetch(into * K + k, static_cast<const T*>(k ? a.dy : a.x) + at);
    commit_copies();
  }

  DEVICE void prefetch_addend() const {
    if (K > 1 && a.add) EACH(i, kAhead) if (i < p.steps) prefetch(static_cast<const T*>(a.add) + last() - i * p.stride);
  }

  template <class Visit>
  DEVICE void first(Visit visit) {
    i64 at = p.offset + kAhead * p.stride;
    ROLLED for (int left = p.steps, ahead = kAhead; left > 0; left--, ahead = after(ahead), at += p.stride) {
      fetch(left > kAhead, ahead, at);
      stash.template await<kAhead>();
      slot = after(slot);
      Pack<T, N> packs[K];
      EACH(k, K) packs[k] = stash.read(slot * K + k);
      visit(packs);
      if (K > 1) stash.write(slot * K + K - 1, packs[K - 1]);
    }
    prefetch_addend();
  }

  template <class Visit>
  DEVICE void second(Visit visit) {
    const T* addend = K > 1 ? static_cast<const T*>(a.add) : nullptr;
    const int first_kept = a.passes == Both ? p.steps - a.capacity : p.steps;
    i64 at = last();
    Pack<T, N> packs[K + 1], next = {};
    if (addend && p.steps > 0) next = load<N>(addend + at);
    ROLLED for (int step = p.steps - 1; step >= 0; step--, at -= p.stride) {
      packs[K] = next;
      if (addend && step > 0) next = load<N>(addend + at - p.stride);
      if (addend && step >= kAhead) prefetch(addend + at - kAhead * p.stride);
      stash.template await<kAhead>();
      EACH(k, K) packs[k] = stash.read(slot * K + k);
      visit(at, packs, step >= first_kept);
      fetch(step >= a.capacity, slot, at - a.capacity * p.stride);
      slot = (slot == 0 ? a.capacity : slot) - 1;
    }
  }
};

// Single elements are too narrow for a stash, so each pass loads them.
template <class T, int K>
struct Reader<T, 1, K> {
  static constexpr int kInFlight = 4;
  const GroupNormArgs& a;
  const Place<1>& p;

  DEVICE Reader(const GroupNormArgs& a, const Place<1>& p) : a(a), p(p) {}

  template <class Visit>
  DEVICE void sweep(const void* addend, i64 at, i64 stride, Visit visit) const {
    const void* const arrays[3] = {a.x, a.dy, addend};
    for (int left = p.steps; left > 0; left -= kInFlight, at += kInFlight * stride) {
      Pack<T, 1> packs[kInFlight][2 * K - 1] = {};
      EACH(u, kInFlight) EACH(k, 2 * K - 1) {
        if (u < left && (k < K || addend)) packs[u][k] = load<1>(static_cast<const T*>(arrays[k]) + at + u * stride);
      }
      EACH(u, kInFlight) if (u < left) visit(at + u * stride, packs[u], false);
    }
  }

  template <class Visit>
  DEVICE void first(Visit visit) const { sweep(nullptr, p.offset, p.stride, [&](i64, auto& packs, bool) { visit(packs); }); }

  template <class Visit>
  DEVICE void second(Visit visit) const { sweep(a.add, p.offset + (p.steps - 1) * p.stride, -p.stride, visit); }
};

constexpr int kCoefficients = 5;

// After the stash, shared memory holds for each channel of the slab two records and kCoefficients
// floats. Then comes a matrix with a row of sums for each row of threads.
template <int N>
struct Shared {
  const GroupNormArgs& a;
  const Place<N>& p;
  float4 *of_stretch, *of_sample;
  float *coefficients, *matrix;

  DEVICE Shared(const GroupNormArgs& a, const Place<N>& p, int arrays) : a(a), p(p) {
    of_stretch = dynamic_shared<float4>() + a.capacity * arrays * blockDim.x;
    of_sample = a.passes == Both && a.stretches.value == 1 ? of_stretch : of_stretch + a.slab;
    coefficients = reinterpret_cast<float*>(of_stretch + 2 * a.slab);
    matrix = coefficients + kCoefficients * a.slab;
  }

  // The owner's coefficient, and those of the channels that a thread has in the passes.
  DEVICE float& coefficient(int k) const { return coefficients[k * a.slab + threadIdx.x]; }
  DEVICE Pack<float, N> coefficients_of_lane(int k) const { return load<N>(coefficients + k * a.slab + p.lane * N); }

  // Adds up the threads' sums into the first K fields of each channel's record of this stretch.
  template <int K>
  DEVICE void total(const float (&sums)[K][N]) const {
    constexpr int W = N == 1 ? 1 : 4;
    // An odd pitch spreads a column over the banks.
    const int width = K * a.slab, pitch = (width / W | 1) * W, adders = 1 << a.adders_log2, rows = a.rows.value;
    if (p.row < rows) EACH(k, K) store(matrix + p.row * pitch + k * a.slab + p.lane * N, sums[k]);
    __syncthreads();
    const int adder = threadIdx.x & adders - 1;
    int column = (threadIdx.x >> a.adders_log2) * W;
    do {  // With several adders there is one turn, so whole warps shuffle.
      float sum[W] = {};
      ROLLED for (int row = column < width ? adder : rows; row < rows; row += adders) {
        const auto terms = load<W>(matrix + row * pitch + column);
        EACH(i, W) sum[i] += terms[i];
      }
      ROLLED for (int distance = adders / 2; distance > 0; distance /= 2) EACH(i, W) sum[i] += __shfl_xor_sync(kAllLanes, sum[i], distance);
      const int k = (column >= a.slab) + (column >= 2 * a.slab);
      if (adder == 0 && column < width) EACH(i, W) (&of_stretch[column - k * a.slab + i].x)[k] = sum[i];
    } while ((column += blockDim.x * W) < width);
  }

  // Has sum() write the records of this stretch, and then finds those of the sample. It reports false
  // if that is left to the next launch. Otherwise the block must end with leave.
  template <class Sum>
  DEVICE bool gather(Sum sum) const {
    auto stored = [&](int part) { return a.records + ((i64)p.sample * a.parts + part) * a.channels + p.channel; };
    if (a.passes == Applying) {
      collect(a.parts, stored);
      return true;
    }
    sum();
    if (clustered()) {
      cluster_arrive(), cluster_wait();
      collect(a.stretches.value, [&](int rank) { return in_block(rank, of_stretch + threadIdx.x); });
      cluster_arrive();
      return true;
    }
    __syncthreads();
    if (a.passes == Summing && p.owner) *stored(p.stretch) = of_stretch[threadIdx.x];
    return a.passes == Both;
  }

  // A block's shared memory must last until the rest of its cluster has read it.
  DEVICE void leave() const {
    if (clustered()) cluster_wait();
  }

  DEVICE bool clustered() const { return a.passes == Both && a.stretches.value > 1; }

  // Adds up the owner's records, which part(i) points to.
  template <class Part>
  DEVICE void collect(int parts, Part part) const {
    if (p.owner) {
      float4 sum = {};
      ROLLED for (int first = 0; first < parts; first += 8) {
        float4 r[8];
        EACH(i, 8) r[i] = first + i < parts ? *part(first + i) : float4{};
        EACH(i, 8) sum = {sum.x + r[i].x, sum.y + r[i].y, sum.z + r[i].z, sum.w + r[i].w};
      }
      of_sample[threadIdx.x] = sum;
    }
    __syncthreads();
  }

  // The records of the group whose first channel is given.
  DEVICE const float4* of_group(int first) const {
    return a.whole_groups ? of_sample + (first - p.first_channel) : a.records + (i64)p.sample * a.channels + first;
  }
};

#endif
