// Keeps what a kernel reads twice in shared memory, so that device memory is read once.
#ifndef KILN_STASH_CUH
#define KILN_STASH_CUH

#include "tensorcore.cuh"

// A Stash gives each thread of a block numbered packs of 16 bytes. No other thread
// touches them, so they need no barriers.
template <class T>
struct Stash {
  using Item = Pack<T, kWide<T>>;
  u32 first, stride;

  DEVICE Stash(void* memory) : first(shared_address(memory) + 16 * threadIdx.x), stride(16 * blockDim.x) {}

  DEVICE Item read(int i) const {
    uint4 v;
    asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "r"(first + i * stride));
    return reinterpret_cast<Item&>(v);
  }

  DEVICE void write(int i, Item item) const {
    const uint4 v = reinterpret_cast<uint4&>(item);
    asm volatile("st.shared.v4.u32 [%4], {%0, %1, %2, %3};" ::"r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w), "r"(first + i * stride));
  }

  // Starts to copy a pack in. It belongs to the group that the next commit_copies ends.
  DEVICE void fetch(int i, const T* from) const {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(first + i * stride), "l"(from) : "memory");
  }

  // Waits for all of this thread's groups of copies but the latest Pending.
  template <int Pending>
  DEVICE void await() const { asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory"); }
};

#endif
