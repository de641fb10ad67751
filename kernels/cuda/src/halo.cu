// Hopper's bfloat16 convolutions with a stride of 1. Windows would fetch each pixel once for every tap. Here a patch
// of the image is fetched once, with its halo, and each tap is the same patch read from another starting address.
//
// A strip is 8 pixels side by side, of 64 channels: the unit that wgmma steps by. A tile's strips go through its
// images first and then down, so that they are evenly spaced in a patch whatever the size of an image. One thread
// drives the copy engine for each ring of slots, and one warpgroup multiplies.
#include "activation.cuh"
#include "bulk.cuh"
#include "tile.cuh"

#if HAS_WGMMA

constexpr int kChannels = 64, kPixelBytes = 128, kStrip = 8, kMostSlots = 16, kWarps = kWarpgroup / 32;

// A Tiling cuts images into tiles that are one strip wide.
struct Tiling {
  int images, rows;  // in a tile
  int across, down, count;
  int top, left;                 // where a patch starts, from its tile
  int patch_bytes, patch_space;  // what a patch's copy brings, and that rounded up to 1024

  struct Spot {
    int x, image, y;
  };
  DEVICE Spot spot(u32 tile) const {
    return {int(tile % across * kStrip), int(tile / across / down * images), int(tile / across % down * rows)};
  }
};

struct RingBarriers {
  Barrier full[kMostSlots], empty[kMostSlots];

  DEVICE void start() {
    if (threadIdx.x < kMostSlots) full[threadIdx.x].start(1), empty[threadIdx.x].start(kWarps);
    show_to_copies();
  }
};

// A Ring is one thread's place in a ring of slots, which one thread fills and the warpgroup empties in the same order.
struct Ring {
  RingBarriers& barriers;
  char* memory;
  int slots, slot_bytes, index = -1;
  u32 parity = 0;

  DEVICE char* turn() {
    if (++index == slots) index = 0, parity ^= 1;
    return memory + index * slot_bytes;
  }
  DEVICE Barrier& full() const { return barriers.full[index]; }

  // claim waits for the next slot to be free, and says how many bytes will be copied to it.
  DEVICE char* claim(u32 bytes) {
    char* slot = turn();
    barriers.empty[index].await(parity ^ 1);
    full().announce(bytes);
    return slot;
  }
  // take waits for the next slot to be full.
  DEVICE char* take() {
    char* slot = turn();
    full().await(parity);
    return slot;
  }
  // release is called by every thread of the warpgroup. A slot of -1 is none.
  DEVICE void release(int slot) const {
    if (slot >= 0 && threadIdx.x % 32 == 0) barriers.empty[slot].arrive();
  }
};

// HaloConv's maps have the axes (channel, x, image, y), but for w's (channel, tap, filter, 1).
struct HaloConv {
  TensorMap x, w, y, add;
  const float* bias;
  Tiling tiling;
  int taps_down, taps_across, inputs, outputs;  // the last two are channels
  int patch_slots, weight_slots, has_add;
  Activation activation;
  int unused[13];
};

// A Convolver works through units: 64 output channels, down the sums, by the Pixels of a tile, across them. A unit
// takes a slot of patches for each 64 input channels, and one more in which the addend becomes the result. For the
// data's gradient D is Down: filters are summed over, and taps run backwards.
template <int Pixels, Depth D>
struct Convolver {
  using Weights = Tile<bf16, kChannels, kChannels>;
  using Result = Tile<bf16, Pixels, kChannels>;

  const HaloConv& p;
  Ring patches, weights;
  int taps, storing = -1;  // the slot that is being stored

  DEVICE Convolver(const HaloConv& p, char* weight_memory, RingBarriers* barriers)
      : p(p),
        patches{barriers[0], tile_memory(), p.patch_slots, p.tiling.patch_space},
        weights{barriers[1], weight_memory, p.weight_slots, Weights::kBytes},
        taps(p.taps_down * p.taps_across) {}

  template <typename F>
  DEVICE void each_unit(F f) {
    u32 groups = (p.outputs + kChannels - 1) / kChannels;
    ROLLED for (u32 unit = blockIdx.x; unit < groups * p.tiling.count; unit += gridDim.x)
      f(unit / groups, unit % groups * kChannels);
  }

  DEVICE void fetch_patches(u32 tile, int output) {
    auto at = p.tiling.spot(tile);
    ROLLED for (int input = 0; input < p.inputs; input += kChannels) {
      char* slot = patches.claim(p.tiling.patch_bytes);
      load_box(slot, p.x, input, at.x + p.tiling.left, at.image, at.y + p.tiling.top, patches.full());
    }
    char* slot = patches.claim(p.has_add ? Result::kBytes : 0);
    if (p.has_add) load_box(slot, p.add, output, at.x, at.image, at.y, patches.full());
  }

  DEVICE void fetch_weights(int output) {
    ROLLED for (int input = 0; input < p.inputs; input += kChannels)
      ROLLED for (int tap = 0; tap < taps; tap++) {
        char* slot = weights.claim(Weights::kBytes);
        if (D == Across)
          load_box(slot, p.w, input, tap, output, 0, weights.full());
        else
          load_box(slot, p.w, output, taps - 1 - tap, input, 0, weights.full());
      }
  }

  // accumulate keeps one tap's product running while it releases what the tap before used.
  DEVICE void accumulate(Sums<kChannels, Pixels>& sums) {
    int strip_bytes = (kStrip + p.taps_across - 1) * kPixelBytes, used_weights = -1, used_patch = -1;
    ROLLED for (int input = 0; input < p.inputs; input += kChannels) {
      char* row = patches.take();
      ROLLED for (int tap = 0, column = 0; tap < taps; tap++) {
        Weights w{weights.take()};
        u64 pixels = describe(row + column * kPixelBytes, kPixelBytes, strip_bytes, 0);
        wgmma_begin();
        UNROLL for (int k = 0; k < kChannels; k += 16)
          wgmma<D == Down, false>(sums.v[0], w.template descriptor<D>(0, k), pixels + k / 8,
                                  k > 0 || used_weights >= 0);
        wgmma_commit();
        wgmma_wait<1>();
        weights.release(used_weights), patches.release(used_patch);
        used_weights = weights.index, used_patch = -1;
        if (tap == taps / 2) finish_storing();
        if (++column == p.taps_across) column = 0, row += p.tiling.images * strip_bytes;
      }
      used_patch = patches.index;
    }
    finish<BF16>(sums);
    weights.release(used_weights), patches.release(used_patch);
  }

  DEVICE void finish_storing() {
    if (storing >= 0 && threadIdx.x == 0) {
      await_stores();
      patches.barriers.empty[storing].arrive(kWarps);
    }
    storing = -1;
  }

  DEVICE void convolve(u32 tile, int output) {
    Sums<kChannels, Pixels> sums;
    float bias[2];
    UNROLL for (int r = 0; r < 2; r++) {
      int channel = output + sums.row(0, 2 * r);
      bias[r] = p.bias && channel < p.outputs ? p.bias[channel] : 0;
    }
    accumulate(sums);

    Result result{patches.take()};
    UNROLL for (int j = 0; j < sums.J; j += 2) {
      bf16* row = result.at(j * 8 + threadIdx.x % 32 / 16 * 8 + threadIdx.x % 8, warp_row() + threadIdx.x % 16 / 8 * 8);
      u32 pairs[4] = {};
      if (p.has_add) load_matrices<true>(pairs, row);
      float values[8];
      UNROLL for (int q = 0; q < 4; q++) {
        const float* v = sums.v[0][j + q / 2] + q % 2 * 2;
        values[2 * q] = v[0] + bias[q % 2] + low_bf16(pairs[q]);
        values[2 * q + 1] = v[1] + bias[q % 2] + high_bf16(pairs[q]);
      }
      if (D == Across) activate(p.activation, values);
      UNROLL for (int q = 0; q < 4; q++) pairs[q] = pack_bf16(values[2 * q], values[2 * q + 1]);
      store_matrices(row, pairs);
    }
    show_to_copies();
    sync_first_warpgroup();
    auto at = p.tiling.spot(tile);
    if (threadIdx.x == 0) store_box(result.memory, p.y, output, at.x, at.image, at.y);
    storing = patches.index;
  }
};

template <int Pixels, Depth D>
DEVICE void halo_conv(const HaloConv& p) {
  using C = Convolver<Pixels, D>;
  char* weights = tile_memory() + p.patch_slots * p.tiling.patch_space;
  auto barriers = (RingBarriers*)(weights + p.weight_slots * C::Weights::kBytes);
  if (threadIdx.x == kWarpgroup) {
    p.x.prefetch(), p.w.prefetch(), p.y.prefetch();
    if (p.has_add) p.add.prefetch();
  }
  barriers[0].start(), barriers[1].start();
  __syncthreads();
  follow_previous_kernel();

  C c(p, weights, barriers);
  if (warpgroup_index() == 0) {
    c.each_unit([&](u32 tile, int output) { c.convolve(tile, output); });
    c.finish_storing();
  } else if (threadIdx.x == kWarpgroup) {
    c.each_unit([&](u32 tile, int output) { c.fetch_patches(tile, output); });
  } else if (threadIdx.x == kWarpgroup + 32) {
    c.each_unit([&](u32, int output) { c.fetch_weights(output); });
  }
}

#define HALO_CONV(Pixels)                                                                               \
  EARLY_KERNEL(halo_forward_##Pixels, HaloConv, kWarpgroup + 64, 3) { halo_conv<Pixels, Across>(a); } \
  EARLY_KERNEL(halo_backward_##Pixels, HaloConv, kWarpgroup + 64, 3) { halo_conv<Pixels, Down>(a); }

HALO_CONV(64)
HALO_CONV(128)

struct HaloFilter {
  TensorMap x, dy;
  void* dw;  // bf16 if there is one split, and otherwise float for each
  Tiling tiling;
  int taps_down, channels, filters, slots;
  int unused[17];
};

constexpr int kFilterTaps = 3, kFilterPixels = 128;
using FilterSums = Sums<kChannels, kFilterTaps * kChannels>;

template <typename Out>
DEVICE void write_filter_row(const HaloFilter& p, const FilterSums& sums, int filter, int row, int channel) {
  UNROLL for (int e = 0; e < 4; e += 2) {
    if (filter + sums.row(0, e) >= p.filters) continue;
    i64 line = (i64(blockIdx.y) * p.filters + filter + sums.row(0, e)) * p.taps_down + row;
    Out* to = (Out*)p.dw + line * kFilterTaps * p.channels + channel;
    UNROLL for (int j = 0; j < sums.J; j++) {
      if (channel + j % 8 * 8 < p.channels)
        store<2>(to + j / 8 * p.channels + sums.column(j % 8, 0), {sums.v[0][j][e], sums.v[0][j][e + 1]});
    }
  }
}

// halo_filter is the gradient of filters 3 taps wide. A block sums 64 filters by 64 channels of one row of taps, over
// every gridDim.y-th tile. The three taps are three panels of one operand, each a pixel on from the last.
EARLY_KERNEL(halo_filter, HaloFilter, kWarpgroup + 32, 1) {
  using Gradient = Tile<bf16, kFilterPixels, kChannels>;
  constexpr int strip_bytes = (kStrip + kFilterTaps - 1) * kPixelBytes,
                patch_bytes = kFilterPixels / kStrip * strip_bytes;
  constexpr int slot_bytes = patch_bytes + Gradient::kBytes;
  Ring ring{*(RingBarriers*)(tile_memory() + a.slots * slot_bytes), tile_memory(), a.slots, slot_bytes};
  if (threadIdx.x == kWarpgroup) a.x.prefetch(), a.dy.prefetch();
  ring.barriers.start();
  __syncthreads();
  follow_previous_kernel();

  u32 across = (a.channels + kChannels - 1) / kChannels, square = blockIdx.x / a.taps_down;
  int row = blockIdx.x % a.taps_down, channel = square % across * kChannels, filter = square / across * kChannels;
  if (warpgroup_index() == 0) {
    FilterSums sums;
    int used = -1;
    ROLLED for (int tile = blockIdx.y; tile < a.tiling.count; tile += gridDim.y) {
      char* patch = ring.take();
      Gradient dy{patch + patch_bytes};
      u64 pixels = describe(patch, kPixelBytes, strip_bytes, kPixelBytes);
      wgmma_begin();
      UNROLL for (int k = 0; k < kFilterPixels; k += 16)
        wgmma<true, true>(sums.v[0], dy.descriptor<Down>(0, k), pixels + k / kStrip * strip_bytes / 16,
                          k > 0 || used >= 0);
      wgmma_commit();
      wgmma_wait<1>();
      ring.release(used);
      used = ring.index;
    }
    finish<BF16>(sums);
    if (gridDim.y == 1)
      write_filter_row<bf16>(a, sums, filter, row, channel);
    else
      write_filter_row<float>(a, sums, filter, row, channel);
  } else if (threadIdx.x == kWarpgroup) {
    ROLLED for (int tile = blockIdx.y; tile < a.tiling.count; tile += gridDim.y) {
      auto at = a.tiling.spot(tile);
      char* slot = ring.claim(slot_bytes);
      load_box(slot, a.x, channel, at.x + a.tiling.left, at.image, at.y + a.tiling.top + row, ring.full());
      load_box(slot + patch_bytes, a.dy, filter, at.x, at.image, at.y, ring.full());
    }
  }
}

#endif
