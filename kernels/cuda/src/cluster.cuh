// Hopper's clusters: a few blocks that run at the same time, and can read each other's shared memory.
// Other GPUs launch no clusters, so there these do nothing.
#ifndef KILN_CLUSTER_CUH
#define KILN_CLUSTER_CUH

#include "common.cuh"

#if __CUDA_ARCH__ >= 900
#define IN_CLUSTER(...) asm volatile(__VA_ARGS__)
#else
#define IN_CLUSTER(...)
#endif

// cluster_arrive and cluster_wait are the halves of a barrier for all of a cluster's threads. It orders
// only their use of shared memory, which is much quicker than ordering device memory too.
DEVICE void cluster_arrive() {
  IN_CLUSTER("fence.release.sync_restrict::shared::cta.cluster; barrier.cluster.arrive.relaxed;" ::: "memory");
}

DEVICE void cluster_wait() { IN_CLUSTER("barrier.cluster.wait;" ::: "memory"); }

// Returns the place in another block's shared memory that matches one in this block's.
template <class T>
DEVICE T* in_block(int rank, T* own) {
  IN_CLUSTER("mapa.u64 %0, %0, %1;" : "+l"(own) : "r"(rank));
  return own;
}

#endif
