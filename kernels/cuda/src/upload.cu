// A small upload, which travels as the kernel's argument.
#include "common.cuh"

struct PokeArgs {
  unsigned char* dst;
  i64 count;
  unsigned char bytes[1024];
};

KERNEL(poke, PokeArgs, 256) {
  for (int i = threadIdx.x; i < a.count; i += blockDim.x) a.dst[i] = a.bytes[i];
}
