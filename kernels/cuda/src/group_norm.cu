// GroupNorm, with a shift before it and SiLU after, and its gradient. group_norm.cuh describes the passes.
#include "group_norm.cuh"

constexpr int kThreads = 512;

// The channel that a thread owns.
struct Channel {
  float shift = 0, weight = 1, bias = 0;
  int first;  // Of its group.
  float4* stats;
  // x normalizes to (x - centre - residue)·scale.
  float centre, residue, scale;

  template <int N>
  DEVICE Channel(const GroupNormArgs& a, const Place<N>& p) {
    if (!p.owner) return;
    if (a.shift) shift = a.shift[(i64)p.sample * a.channels + p.channel];
    if (a.weight) weight = a.weight[p.channel];
    if (a.bias) bias = a.bias[p.channel];
    const u32 group = a.group_size.quotient(p.channel);
    first = group * a.group_size.value, stats = a.stats + (i64)p.sample * a.groups + group;
  }

  // Shares c0, c1 and c2, such that the activation's input is (x - c0)·c1 + c2.
  template <int N>
  DEVICE void share(const Shared<N>& shared) const {
    shared.coefficient(0) = centre;
    shared.coefficient(1) = scale * weight;
    shared.coefficient(2) = bias - residue * scale * weight;
  }
};

// One special function is enough for a bfloat16.
template <class T>
DEVICE float gate(float z) { return sizeof(T) == 2 ? 0.5f + 0.5f * fast_tanh(0.5f * z) : sigmoid(z); }

// Sums each channel about a pivot, which keeps the variance exact under a large
// mean. As the median of three values, the pivot is not thrown by an outlier.
// The record is (Σd, Σd², pivot, shift), the last two only from stretch 0.
template <class T, int N>
DEVICE void sum_moments(const Shared<N>& shared, Reader<T, N, 1>& reader, float shift) {
  const Place<N>& p = shared.p;
  float pivot[N] = {}, sums[2][N] = {};
  if (p.steps > 0) {
    auto probe = [&](int i) { return load<N>(static_cast<const T*>(shared.a.x) + p.column + shared.a.probes[i]); };
    const auto u = probe(0), v = probe(1), w = probe(2);
    EACH(i, N) pivot[i] = fmaxf(fminf(u[i], v[i]), fminf(fmaxf(u[i], v[i]), w[i]));
  }
  reader.first([&](auto& packs) {
    EACH(i, N) {
      const float d = packs[0][i] - pivot[i];
      sums[0][i] += d, sums[1][i] += d * d;
    }
  });
  if (p.row == 0) EACH(i, N) shared.of_stretch[p.lane * N + i].z = p.stretch == 0 ? pivot[i] : 0.f;
  if (p.owner) shared.of_stretch[threadIdx.x].w = p.stretch == 0 ? shift : 0.f;
  shared.total(sums);
}

// Sets the owner's centre, residue and scale, and returns the variance. Every mean is measured from the
// owner's pivot, so a large common mean costs no digits.
DEVICE float find_statistics(const GroupNormArgs& a, const float4* records, int in_group, Channel& own) {
  const float4 origin = records[in_group];
  auto mean_of = [&](float4 r) { return (r.z - origin.z) + (r.w - origin.w) + r.x * a.per_position; };
  float mean = 0, variance = 0;
  UNROLL_BY(2) for (int c = 0; c < a.group_size.value; c++) mean += mean_of(records[c]);
  mean *= a.per_channel;
  UNROLL_BY(2) for (int c = 0; c < a.group_size.value; c++) {
    const float4 r = records[c];
    const float from_pivot = r.x * a.per_position, from_group = mean_of(r) - mean;
    variance += (r.y * a.per_position - from_pivot * from_pivot) + from_group * from_group;
  }
  variance = variance < 0 ? 0.f : variance * a.per_channel;
  own.centre = origin.z + mean, own.residue = mean - (own.centre - origin.z), own.scale = rsqrtf(variance + a.eps);
  return variance;
}

template <class T, int N>
DEVICE void group_norm(const GroupNormArgs& a) {
  const Place<N> p(a);
  const Shared<N> shared(a, p, 1);
  follow_previous_kernel();
  Reader<T, N, 1> reader(a, p);
  Channel own(a, p);
  if (!shared.gather([&] { sum_moments(shared, reader, own.shift); })) return;
  if (p.owner) {
    const float variance = find_statistics(a, shared.of_group(own.first), p.channel - own.first, own);
    own.share(shared);
    if (p.stretch == 0 && p.channel == own.first) {
      const double mean = (double)own.centre + own.residue + own.shift;
      *own.stats = {(float)mean, (float)(mean - (float)mean), own.scale, variance};
    }
  }
  __syncthreads();
  Pack<float, N> c[3];
  EACH(k, 3) c[k] = shared.coefficients_of_lane(k);
  reader.second([&](i64 at, auto& packs, bool) {
    float y[N];
    EACH(i, N) y[i] = (packs[0][i] - c[0][i]) * c[1][i] + c[2][i];
    if (a.silu) EACH(i, N) y[i] *= gate<T>(y[i]);
    store(static_cast<T*>(a.out) + at, y);
  });
  shared.leave();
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

// With h = d - residue, the record is (Σdz, Σdz·h, Σh, weight), the last only from stretch 0. dz replaces dy in the stash.
template <class T, int N>
DEVICE void sum_gradients(const Shared<N>& shared, Reader<T, N, 2>& reader, const Channel& own) {
  const Place<N>& p = shared.p;
  if (p.owner) shared.coefficient(3) = own.residue, shared.of_stretch[threadIdx.x].w = p.stretch == 0 ? own.weight : 0.f;
  __syncthreads();
  Pack<float, N> c[3];
  EACH(k, 3) c[k] = shared.coefficients_of_lane(k);
  float sums[3][N] = {};
  reader.first([&](auto& packs) {
    float d[N], dz[N];
    undo_activation(shared.a.silu, packs, c, d, dz);
    EACH(i, N) sums[0][i] += dz[i], sums[1][i] += dz[i] * d[i], sums[2][i] += d[i];
    packs[1].set(dz);
  });
  const auto residue = shared.coefficients_of_lane(3);
  EACH(i, N) sums[1][i] -= residue[i] * sums[0][i], sums[2][i] -= residue[i] * p.steps;
  shared.total(sums);
}

// Shares c3 and c4, such that dx = dz·c1 + d·c3 + c4, and writes the sample's other gradients.
template <int N>
DEVICE void spread_gradients(const GroupNormArgs& a, const Place<N>& p, const Shared<N>& shared, const Channel& own) {
  const float4* records = shared.of_group(own.first);
  float mean = 0, slope = 0;
  UNROLL_BY(2) for (int c = 0; c < a.group_size.value; c++) mean += records[c].x * records[c].w, slope += records[c].y * records[c].w;
  const float per_element = a.per_position * a.per_channel;
  mean *= per_element, slope *= per_element * own.scale;
  shared.coefficient(3) = -own.scale * own.scale * slope;
  shared.coefficient(4) = own.scale * (own.residue * own.scale * slope - mean);
  if (p.stretch > 0) return;
  const float4 r = records[p.channel - own.first];
  const i64 at = (i64)p.sample * a.channels + p.channel;
  if (a.totals) a.totals[at] = {r.x, r.y * own.scale};
  if (a.d_shift) a.d_shift[at] = own.scale * (r.x * r.w - a.positions * mean - r.z * own.scale * slope);
}

template <class T, int N>
DEVICE void group_norm_backward(const GroupNormArgs& a) {
  const Place<N> p(a);
  const Shared<N> shared(a, p, 2);
  follow_previous_kernel();
  Channel own(a, p);
  const float4 stats = p.owner ? *own.stats : float4{};
  Reader<T, N, 2> reader(a, p);
  if (p.owner) {
    const double mean = (double)stats.x + stats.y - own.shift;
    own.centre = (float)mean, own.residue = (float)(mean - own.centre), own.scale = stats.z;
    own.share(shared);
  }
  if (!shared.gather([&] { sum_gradients(shared, reader, own); })) return;
  if (p.owner) spread_gradients(a, p, shared, own);
  __syncthreads();
  Pack<float, N> c[kCoefficients];
  EACH(k, kCoefficients) c[k] = shared.coefficients_of_lane(k);
  reader.second([&](i64 at, auto& packs, bool kept) {
    float d[N], dz[N], dx[N];
    undo_activation(a.silu && !kept, packs, c, d, dz);
    EACH(i, N) dx[i] = dz[i] * c[1][i] + (d[i] * c[3][i] + c[4][i]);
    if (a.add) EACH(i, N) dx[i] += packs[2][i];
    store(static_cast<T*>(a.out) + at, dx);
  });
  shared.leave();
}

PACKED_KERNELS_OF(EARLY_KERNEL, group_norm, GroupNormArgs, kThreads, 2)
PACKED_KERNELS_OF(EARLY_KERNEL, group_norm_backward, GroupNormArgs, kThreads)

struct ParameterSumArgs {
  const float2* totals;
  float *d_weight, *d_bias;
  i64 samples, channels;
};

// Sums the totals over the samples. A block takes 32 channels.
KERNEL(group_norm_parameters, ParameterSumArgs, kThreads) {
  __shared__ float2 of_warp[kThreads / 32][32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32, channel = blockIdx.x * 32 + lane;
  float2 sum = {};
  auto add = [&](float2 r) { sum.x += r.x, sum.y += r.y; };
  ROLLED for (i64 first = warp; channel < a.channels && first < a.samples; first += 8 * warps) {
    float2 r[8];
    EACH(i, 8) r[i] = first + i * warps < a.samples ? a.totals[(first + i * warps) * a.channels + channel] : float2{};
    EACH(i, 8) add(r[i]);
  }
  of_warp[warp][lane] = sum;
  __syncthreads();
  if (warp > 0 || channel >= a.channels) return;
  ROLLED for (int other = 1; other < warps; other++) add(of_warp[other][lane]);
  if (a.d_bias) a.d_bias[channel] = sum.x;
  if (a.d_weight) a.d_weight[channel] = sum.y;
}
