// GroupNorm of (N, S, C), with a shift before it and SiLU after.
//
// Either way there are two passes: one sums each channel of a sample into a
// record, and one applies what the records of a group give. A block takes a slab
// of channels over a stretch of positions. Where a block can hold whole groups
// and all positions, one launch does both, and the second pass finds its data in
// cache. Otherwise each pass is a launch. If there are many stretches, or groups
// span slabs, the records are summed over the stretches in between.
#include "block.cuh"
#include "strided.cuh"

constexpr int kThreads = 512;
constexpr int kInFlight = 4;

enum Passes : int { Summing = 1, Applying = 2, Both = 3 };

struct GroupNormArgs {
  const void *x, *dy, *add;
  void* out;  // y or dx.
  const float *shift, *weight, *bias;
  float4* stats;
  float4* records;  // (N, parts, C).
  float2* totals;   // (N, C): each sample's share of dbias and dweight.
  float *d_weight, *d_bias, *d_shift;
  u32* counters;
  i64 samples, positions, stretch;
  double share, eps;  // share is 1 over the elements of a group.
  int channels, group_size, slab, slabs, stretches;
  Passes passes;
  int silu, parts;
  i64 whole_groups;  // Whether no group spans slabs.
};

// A thread's place. In the sweeps it has N channels at every `rows`th position.
// Between them it owns one channel, if the slab has that many.
template <int N>
struct Place {
  i64 sample, from;
  int stretch, slab, first_channel, channel;
  int lane, row, rows, steps;
  bool owner;
  i64 offset, stride;

  DEVICE Place(const GroupNormArgs& a) {
    // Applying alone starts with what was summed last, and so is still in cache.
    sample = a.passes == Applying ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    slab = (int)take_digit(sample, a.slabs);
    stretch = (int)take_digit(sample, a.stretches);
    first_channel = slab * a.slab, channel = first_channel + threadIdx.x;
    owner = threadIdx.x < a.slab && channel < a.channels;
    const int lanes = a.slab / N;
    lane = threadIdx.x % lanes, row = threadIdx.x / lanes, rows = blockDim.x / lanes;
    from = stretch * a.stretch;
    const int length = (int)min(a.stretch, a.positions - from);
    const bool sweeps = row < rows && first_channel + lane * N < a.channels;
    steps = sweeps ? (length - row + rows - 1) / rows : 0;
    offset = (sample * a.positions + from + row) * a.channels + first_channel + lane * N;
    stride = (i64)rows * a.channels;
  }

  // Calls visit(offset, packs) with a pack of each array at each of the thread's positions.
  template <class T, int K, class Visit>
  DEVICE void sweep(const void* const (&arrays)[K], bool backwards, Visit visit) const {
    const i64 step = backwards ? -stride : stride;
    i64 at = backwards ? offset + (steps - 1) * stride : offset;
    for (int left = steps; left > 0; left -= kInFlight, at += kInFlight * step) {
      Pack<T, N> packs[kInFlight][K];
      EACH(u, kInFlight) EACH(k, K) if (u < left) packs[u][k] = load<N>(static_cast<const T*>(arrays[k]) + at + u * step);
      EACH(u, kInFlight) if (u < left) visit(at + u * step, packs[u]);
    }
  }
};

// Shared memory holds, for each channel of the slab, a record and kCoefficients
// floats. Then comes a matrix with a row of sums for each row of threads.
constexpr int kCoefficients = 5;

struct Shared {
  float4* records;
  float *coefficients, *matrix;
  int slab;

  DEVICE Shared(int slab) : records(dynamic_shared<float4>()), slab(slab) {
    coefficients = reinterpret_cast<float*>(records + slab);
    matrix = coefficients + kCoefficients * slab;
  }

  DEVICE float& coefficient(int k) const { return coefficients[k * slab + threadIdx.x]; }

  template <int N>
  DEVICE Pack<float, N> coefficients_of(int k, int lane) const { return load<N>(coefficients + k * slab + lane * N); }

  // Sums the matrix's rows of K·slab. The owner of each channel gets its K totals.
  template <int K>
  DEVICE void total(int rows, float (&totals)[K]) const {
    const int width = K * slab, parts = min(max((int)blockDim.x / width, 1), min(rows, 16));
    __syncthreads();
    for (int at = threadIdx.x; at < parts * width; at += blockDim.x) {
      float sum = 0;
#pragma unroll 4
      for (int i = at; i < rows * width; i += parts * width) sum += matrix[i];
      matrix[at] = sum;
    }
    __syncthreads();
    EACH(k, K) totals[k] = 0;
#pragma unroll 4
    for (int part = threadIdx.x < slab ? 0 : parts; part < parts; part++) {
      EACH(k, K) totals[k] += matrix[part * width + k * slab + threadIdx.x];
    }
  }

  template <int K, int N>
  DEVICE void total(const Place<N>& p, const float (&sums)[K][N], float (&totals)[K]) const {
    if (p.row < p.rows) EACH(k, K) store(matrix + (p.row * K + k) * slab + p.lane * N, sums[k]);
    total(p.rows, totals);
  }
};

// One channel's parameters.
struct Channel {
  float shift = 0, weight = 1, bias = 0;
  // Set by normalize: x normalizes to (x - centre - residue)·scale.
  float centre, residue, scale;

  template <int N>
  DEVICE Channel(const GroupNormArgs& a, const Place<N>& p) {
    if (p.owner && a.shift) shift = a.shift[p.sample * a.channels + p.channel];
    if (p.owner && a.weight) weight = a.weight[p.channel];
    if (p.owner && a.bias) bias = a.bias[p.channel];
  }

  // Shares c0, c1 and c2, such that the activation's input is (x - c0)·c1 + c2.
  DEVICE void normalize(float4 stats, const Shared& shared) {
    const double mean = (double)stats.x + stats.y - shift;
    centre = (float)mean, residue = (float)(mean - centre), scale = stats.z;
    shared.coefficient(0) = centre;
    shared.coefficient(1) = scale * weight;
    shared.coefficient(2) = bias - residue * scale * weight;
  }
};

// One special function is enough for a bfloat16.
template <class T>
DEVICE float gate(float z) { return sizeof(T) == 2 ? 0.5f + 0.5f * fast_tanh(0.5f * z) : sigmoid(z); }

// Writes the owner's record where the applying pass will look, and reports
// whether that pass follows in this launch.
template <int N>
DEVICE bool publish(const GroupNormArgs& a, const Place<N>& p, const Shared& shared, float4 record) {
  if (p.owner && a.passes == Both) shared.records[threadIdx.x] = record;
  if (p.owner && a.passes == Summing) a.records[(p.sample * a.parts + p.stretch) * a.channels + p.channel] = record;
  __syncthreads();
  return a.passes == Both;
}

// Adds up the slab's records from an earlier launch, as publish would have left them.
template <int N>
DEVICE void collect(const GroupNormArgs& a, const Place<N>& p, const Shared& shared) {
  if (p.owner) {
    float4 sum = {};
#pragma unroll 8
    for (int part = 0; part < a.parts; part++) {
      const float4 r = a.records[(p.sample * a.parts + part) * a.channels + p.channel];
      sum = {sum.x + r.x, sum.y + r.y, sum.z + r.z, sum.w + r.w};
    }
    shared.records[threadIdx.x] = sum;
  }
  __syncthreads();
}

// The records of the owner's group.
template <int N>
DEVICE const float4* group_records(const GroupNormArgs& a, const Place<N>& p, const Shared& shared) {
  const int first = p.channel - p.channel % a.group_size;
  return a.whole_groups ? shared.records + (first - p.first_channel) : a.records + p.sample * a.channels + first;
}

template <int N>
DEVICE float4* group_stats(const GroupNormArgs& a, const Place<N>& p) {
  return a.stats + p.sample * (a.channels / a.group_size) + p.channel / a.group_size;
}

// Sums each channel about a pivot, which keeps the variance exact under a large
// mean. As the median of three values, the pivot is not thrown by an outlier.
// The record is (Σd, Σd², pivot, shift), the last two only from stretch 0.
template <class T, int N>
DEVICE float4 sum_moments(const GroupNormArgs& a, const Place<N>& p, const Shared& shared, float shift) {
  float pivot[N] = {}, sums[2][N] = {}, totals[2];
  if (p.steps > 0) {
    const T* column = static_cast<const T*>(a.x) + p.offset - (p.from + p.row) * a.channels;
    auto probe = [&](int part) { return load<N>(column + (a.positions * part >> 8) * a.channels); };
    const auto u = probe(53), v = probe(135), w = probe(210);
    EACH(i, N) pivot[i] = fmaxf(fminf(u[i], v[i]), fminf(fmaxf(u[i], v[i]), w[i]));
  }
  p.template sweep<T>({a.x}, false, [&](i64, auto& packs) {
    EACH(i, N) {
      const float d = packs[0][i] - pivot[i];
      sums[0][i] += d, sums[1][i] += d * d;
    }
  });
  if (p.row == 0) store(shared.coefficients + p.lane * N, pivot);
  shared.total(p, sums, totals);
  const bool leads = p.owner && p.stretch == 0;
  return {totals[0], totals[1], leads ? shared.coefficient(0) : 0.f, leads ? shift : 0.f};
}

DEVICE float4 statistics(const GroupNormArgs& a, const float4* records) {
  const double origin = (double)records[0].z + records[0].w, positions = (double)a.positions;
  double sum = 0, squares = 0;
  for (int c = 0; c < a.group_size; c++) {
    const float4 r = records[c];
    const double gap = (double)r.z + r.w - origin;
    sum += r.x + positions * gap;
    squares += r.y + gap * (2. * r.x + positions * gap);
  }
  const double miss = sum * a.share, mean = origin + miss, spread = squares * a.share - miss * miss;
  const double variance = spread < 0 ? 0. : spread;
  return {(float)mean, (float)(mean - (float)mean), rsqrtf((float)(variance + a.eps)), (float)variance};
}

template <class T, int N>
DEVICE void group_norm(const GroupNormArgs& a) {
  const Place<N> p(a);
  const Shared shared(a.slab);
  Channel own(a, p);
  if (a.passes == Applying) collect(a, p, shared);
  else if (!publish(a, p, shared, sum_moments<T>(a, p, shared, own.shift))) return;
  if (p.owner) {
    const float4 stats = statistics(a, group_records(a, p, shared));
    if (p.stretch == 0 && p.channel % a.group_size == 0) *group_stats(a, p) = stats;
    own.normalize(stats, shared);
  }
  __syncthreads();
  Pack<float, N> c[3];
  EACH(k, 3) c[k] = shared.coefficients_of<N>(k, p.lane);
  p.template sweep<T>({a.x}, true, [&](i64 at, auto& packs) {
    float y[N];
    EACH(i, N) y[i] = (packs[0][i] - c[0][i]) * c[1][i] + c[2][i];
    if (a.silu) EACH(i, N) y[i] *= gate<T>(y[i]);
    store(static_cast<T*>(a.out) + at, y);
  });
}

// From packs of x and dy, finds d = x - centre and dz, the gradient of the activation's input.
template <class T, int N>
DEVICE void undo_activation(bool silu, const Pack<T, N>* packs, const Pack<float, N>* c, float (&d)[N], float (&dz)[N]) {
  EACH(i, N) d[i] = packs[0][i] - c[0][i], dz[i] = packs[1][i];
  if (silu) EACH(i, N) {
    const float z = d[i] * c[1][i] + c[2][i], s = gate<T>(z);
    dz[i] *= s + s * (z - z * s);
  }
}

// With h the normalized x, the record is (Σdz, Σdz·h, Σh, weight), the last only from stretch 0.
template <class T, int N>
DEVICE float4 sum_gradients(const GroupNormArgs& a, const Place<N>& p, const Shared& shared, const Channel& own) {
  Pack<float, N> c[3];
  EACH(k, 3) c[k] = shared.coefficients_of<N>(k, p.lane);
  float sums[3][N] = {}, totals[3];
  p.template sweep<T>({a.x, a.dy}, false, [&](i64, auto& packs) {
    float d[N], dz[N];
    undo_activation(a.silu, packs, c, d, dz);
    EACH(i, N) sums[0][i] += dz[i], sums[1][i] += dz[i] * d[i], sums[2][i] += d[i];
  });
  shared.total(p, sums, totals);
  const float length = (float)min(a.stretch, a.positions - p.from);
  return {totals[0], (totals[1] - own.residue * totals[0]) * own.scale, (totals[2] - own.residue * length) * own.scale,
          p.stretch == 0 ? own.weight : 0.f};
}

// Shares c3 and c4, such that dx = dz·c1 + d·c3 + c4, and writes the sample's other gradients.
template <int N>
DEVICE void spread_gradients(const GroupNormArgs& a, const Place<N>& p, const Shared& shared, const Channel& own) {
  const float4* records = group_records(a, p, shared);
  float mean = 0, slope = 0;
  for (int c = 0; c < a.group_size; c++) mean += records[c].x * records[c].w, slope += records[c].y * records[c].w;
  mean *= (float)a.share, slope *= (float)a.share;
  shared.coefficient(3) = -own.scale * own.scale * slope;
  shared.coefficient(4) = own.scale * (own.residue * own.scale * slope - mean);
  if (p.stretch > 0) return;
  const float4 r = records[p.channel % a.group_size];
  const i64 at = p.sample * a.channels + p.channel;
  if (a.totals) a.totals[at] = {r.x, r.y};
  if (a.d_shift) a.d_shift[at] = own.scale * (r.x * r.w - a.positions * mean - r.z * slope);
}

// Sums the slab's totals over the samples.
template <int N>
DEVICE void sum_parameter_gradients(const GroupNormArgs& a, const Place<N>& p, const Shared& shared) {
  const int rows = (int)min((i64)(blockDim.x / a.slab), a.samples), row = threadIdx.x / a.slab, c = threadIdx.x % a.slab;
  float sums[2] = {};
  if (row < rows && p.first_channel + c < a.channels) {
#pragma unroll 8
    for (i64 sample = row; sample < a.samples; sample += rows) {
      const float2 r = a.totals[sample * a.channels + p.first_channel + c];
      sums[0] += r.x, sums[1] += r.y;
    }
  }
  if (row < rows) EACH(k, 2) shared.matrix[(2 * row + k) * a.slab + c] = sums[k];
  shared.total(rows, sums);
  if (p.owner && a.d_bias) a.d_bias[p.channel] = sums[0];
  if (p.owner && a.d_weight) a.d_weight[p.channel] = sums[1];
}

template <class T, int N, int K>
DEVICE void write_input_gradient(const GroupNormArgs& a, const Place<N>& p, const Shared& shared, const void* const (&arrays)[K]) {
  Pack<float, N> c[kCoefficients];
  EACH(k, kCoefficients) c[k] = shared.coefficients_of<N>(k, p.lane);
  p.template sweep<T>(arrays, true, [&](i64 at, auto& packs) {
    float d[N], dz[N], dx[N];
    undo_activation(a.silu, packs, c, d, dz);
    EACH(i, N) dx[i] = dz[i] * c[1][i] + (d[i] * c[3][i] + c[4][i]);
    if (K == 3) EACH(i, N) dx[i] += packs[K - 1][i];
    store(static_cast<T*>(a.out) + at, dx);
  });
}

template <class T, int N>
DEVICE void group_norm_backward(const GroupNormArgs& a) {
  const Place<N> p(a);
  const Shared shared(a.slab);
  Channel own(a, p);
  if (p.owner) own.normalize(*group_stats(a, p), shared);
  if (a.passes == Applying) {
    collect(a, p, shared);
  } else {
    __syncthreads();
    if (!publish(a, p, shared, sum_gradients<T>(a, p, shared, own))) return;
  }
  if (p.owner) spread_gradients(a, p, shared, own);
  // The last block of a slab to have written its totals sums the parameters' gradients. It
  // learns that while it applies.
  const bool wanted = a.totals && p.stretch == 0;
  __syncthreads();
  const bool last = wanted && threadIdx.x == blockDim.x - 1 && count_in(a.counters + p.slab, (u32)a.samples);
  if (a.add) write_input_gradient<T>(a, p, shared, {a.x, a.dy, a.add});
  else write_input_gradient<T>(a, p, shared, {a.x, a.dy});
  if (wanted && __syncthreads_or(last)) sum_parameter_gradients(a, p, shared);
}

PACKED_KERNELS(group_norm, GroupNormArgs, kThreads, 2)
PACKED_KERNELS(group_norm_backward, GroupNormArgs, kThreads)
