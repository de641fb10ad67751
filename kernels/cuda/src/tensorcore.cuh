// The PTX instructions behind the matrix kernels, one small function each. Fragment layouts are those of the PTX
// manual, in which a lane is (g, t) = (lane / 4, lane % 4).
#ifndef KILN_TENSORCORE_CUH
#define KILN_TENSORCORE_CUH

#include "common.cuh"

#define PRAGMA(text) _Pragma(#text)
#define UNROLL _Pragma("unroll")
#define UNROLL_BY(turns) PRAGMA(unroll turns)
#define ROLLED UNROLL_BY(1)

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define HAS_WGMMA 1
#else
#define HAS_WGMMA 0
#endif

// tile_memory is the block's dynamic shared memory, aligned as swizzled tiles need.
DEVICE char* tile_memory() {
  extern __shared__ __align__(1024) char memory[];
  return memory;
}

DEVICE u32 shared_address(const void* p) { return u32(__cvta_generic_to_shared(p)); }

// copy_async starts a copy of 16 bytes to shared memory, or of zeros if from is not valid.
DEVICE void copy_async(void* to, const void* from, bool valid) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(valid ? 16 : 0));
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;"); }

// await_copies is a barrier for the block, after which all but the latest Pending commits can be multiplied.
template <int Pending>
DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#if HAS_WGMMA
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  __syncthreads();
}

// load_matrices reads four matrices of 8 rows of 16 bytes. Lane i names row i % 8 of matrix i / 8.
template <bool Transposed>
DEVICE void load_matrices(u32 (&r)[4], const void* row) {
  if constexpr (Transposed)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(shared_address(row)));
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(shared_address(row)));
}

#define SUMS4(d) "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])

// mma adds a (16, 16) by (16, 8) product in bf16, or a (16, 8) by (8, 8) one in tf32, to d.
template <typename T>
DEVICE void mma(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(shape, types)                                                    \
  asm("mma.sync.aligned." shape ".row.col.f32." types                        \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : SUMS4(d)                                                             \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (sizeof(T) == 2)
    MMA("m16n8k16", "bf16.bf16");
  else
    MMA("m16n8k8", "tf32.tf32");
}

DEVICE u32 round_to_tf32(float x) {
  u32 bits;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#endif
  return bits;
}

// word is register i of a pack, as mma takes it.
template <int N>
DEVICE u32 word(const Pack<bf16, N>& p, int i) {
  return p.pairs[i];
}
template <int N>
DEVICE u32 word(const Pack<float, N>& p, int i) {
  return round_to_tf32(p.items[i]);
}

// mma_packs adds a product whose depth is shared by four lanes: each holds N of it for rows g and g+8 and for column g.
template <typename T, int N>
DEVICE void mma_packs(float (&sums)[4], const Pack<T, N>& upper, const Pack<T, N>& lower, const Pack<T, N>& right) {
  UNROLL for (int i = 0; i < N * sizeof(T) / 4; i += 2)
    mma<T>(sums, {word(upper, i), word(lower, i), word(upper, i + 1), word(lower, i + 1)}, word(right, i),
           word(right, i + 1));
}

// Hopper's wgmma: four warps multiply (64, 16) by (16, N) in bf16, in the background.

DEVICE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending>
DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// pin keeps the compiler from moving uses of x, which wgmma writes behind its back, across this point.
DEVICE void pin(float& x) { asm volatile("" : "+f"(x)::"memory"); }

#define SUMS8(d, j) SUMS4(d[j]), SUMS4(d[j + 1])
#define SUMS16(d, j) SUMS8(d, j), SUMS8(d, j + 2)
#define SUMS32(d, j) SUMS16(d, j), SUMS16(d, j + 4)
#define SUMS64(d, j) SUMS32(d, j), SUMS32(d, j + 8)
#define FIRST16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define FIRST24 FIRST16 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define FIRST32 FIRST24 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define FIRST40 FIRST32 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define FIRST48 FIRST40 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define FIRST64 FIRST48 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define FIRST80 FIRST64 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define FIRST96 FIRST80 ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define FIRST112 FIRST96 ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"
#define FIRST128 FIRST112 ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define WGMMA(n) "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 "

// wgmma adds to d, or without add overwrites it. a and b are descriptors of shared memory.
template <bool TransposeA, bool TransposeB, int J>
DEVICE void wgmma(float (&d)[J][4], u64 a, u64 b, bool add) {
#define ADD_IF(flag, instruction) "{.reg .pred p; setp.ne.b32 p, " flag ", 0;" instruction ";}"
#define FROM_SHARED(n, list, descriptors, flag, transposes, ...)                          \
  if constexpr (J * 8 == n)                                                               \
  asm volatile(ADD_IF(flag, WGMMA(n) "{" list "}, " descriptors ", p, 1, 1, " transposes) \
               : __VA_ARGS__                                                              \
               : "l"(a), "l"(b), "r"(int(add)), "n"(int(TransposeA)), "n"(int(TransposeB)))
  static_assert(J % 8 == 0 && J <= 24);
  FROM_SHARED(64, FIRST32, "%32, %33", "%34", "%35, %36", SUMS32(d, 0));
  FROM_SHARED(128, FIRST64, "%64, %65", "%66", "%67, %68", SUMS64(d, 0));
  FROM_SHARED(192, FIRST96, "%96, %97", "%98", "%99, %100", SUMS64(d, 0), SUMS32(d, 16));
}

// This wgmma adds to d, and takes each warp's 16 rows of a as mma does.
template <bool TransposeB, int J>
DEVICE void wgmma(float (&d)[J][4], const u32 (&a)[4], u64 b) {
#define FROM_REGISTERS(n, list, inputs, ...)       \
  if constexpr (J * 8 == n)                        \
  asm volatile(WGMMA(n) "{" list "}, " inputs ";" \
               : __VA_ARGS__                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int(TransposeB)))
  static_assert(J == 4 || J == 6 || J == 8 || J == 10 || J == 16 || J == 20 || J == 32);
  FROM_REGISTERS(32, FIRST16, "{%16, %17, %18, %19}, %20, 1, 1, 1, %21", SUMS16(d, 0));
  FROM_REGISTERS(48, FIRST24, "{%24, %25, %26, %27}, %28, 1, 1, 1, %29", SUMS16(d, 0), SUMS8(d, 4));
  FROM_REGISTERS(64, FIRST32, "{%32, %33, %34, %35}, %36, 1, 1, 1, %37", SUMS32(d, 0));
  FROM_REGISTERS(80, FIRST40, "{%40, %41, %42, %43}, %44, 1, 1, 1, %45", SUMS32(d, 0), SUMS8(d, 8));
  FROM_REGISTERS(128, FIRST64, "{%64, %65, %66, %67}, %68, 1, 1, 1, %69", SUMS64(d, 0));
  FROM_REGISTERS(160, FIRST80, "{%80, %81, %82, %83}, %84, 1, 1, 1, %85", SUMS64(d, 0), SUMS16(d, 16));
  FROM_REGISTERS(256, FIRST128, "{%128, %129, %130, %131}, %132, 1, 1, 1, %133", SUMS64(d, 0), SUMS64(d, 16));
}

#endif
