// Hopper's copy engine, and the barriers in shared memory on which its copies complete.
#ifndef KILN_BULK_CUH
#define KILN_BULK_CUH

#include "tensorcore.cuh"

// A TensorMap describes an array of four axes, and the box of it that one copy moves. The driver fills it in.
struct alignas(64) TensorMap {
  u64 opaque[16];

  DEVICE void prefetch() const { asm volatile("prefetch.tensormap [%0];" ::"l"(this) : "memory"); }
};

// A Barrier's phase ends when count arrivals, and all bytes that they announced, have come.
struct Barrier {
  u64 state;

  DEVICE void start(u32 count) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(count));
  }
  DEVICE void arrive(u32 count = 1) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(count) : "memory");
  }
  DEVICE void announce(u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }
  // await returns once a phase of this parity has ended. A new barrier acts as if one of parity 1 had.
  DEVICE void await(u32 parity) {
    asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again;}" ::"r"(
                     shared_address(this)),
                 "r"(parity)
                 : "memory");
  }
};

// load_box copies the box that starts at (i, j, k, l), innermost first, with zeros for what lies outside the array.
DEVICE void load_box(void* to, const TensorMap& map, int i, int j, int k, int l, Barrier& done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], [%6];" ::
          "r"(shared_address(to)),
      "l"(&map), "r"(i), "r"(j), "r"(k), "r"(l), "r"(shared_address(&done))
      : "memory");
}

// store_box starts the opposite copy, and drops what lies outside.
DEVICE void store_box(const void* from, const TensorMap& map, int i, int j, int k, int l) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5}], [%0]; cp.async.bulk.commit_group;" ::
          "r"(shared_address(from)),
      "l"(&map), "r"(i), "r"(j), "r"(k), "r"(l)
      : "memory");
}

// await_stores returns when this thread's stores have read their shared memory.
DEVICE void await_stores() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

// show_to_copies lets copies that start after the next barrier see what this thread wrote to shared memory.
DEVICE void show_to_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// sync_first_warpgroup is a barrier for the block's first 128 threads.
DEVICE void sync_first_warpgroup() { asm volatile("bar.sync 1, 128;" ::: "memory"); }

// store_matrices undoes load_matrices<true>.
DEVICE void store_matrices(void* row, const u32 (&r)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
               "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3])
               : "memory");
}

#endif
