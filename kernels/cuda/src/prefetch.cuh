// Keeps more memory traffic in flight than registers could hold.
#ifndef KILN_PREFETCH_CUH
#define KILN_PREFETCH_CUH

// Starts bringing an address into the L2 cache.
__device__ __forceinline__ void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

#endif
