// Copies that need no arithmetic, and so few registers.
#include "block.cuh"
#include "strided.cuh"

constexpr int kThreads = 256;

struct MoveArgs {
  uint4* dst;
  const uint4* src;
  Nest<2> nest;  // In units of 16 bytes.
};

KERNEL(move, MoveArgs, kThreads) {
  constexpr int kSteps = 4;
  const i64 first = (i64)blockIdx.x * (kSteps * kThreads) + threadIdx.x;
  i64 at[kSteps][2];
  uint4 held[kSteps];
  EACH(s, kSteps) a.nest.locate(first + s * kThreads, at[s]);
  EACH(s, kSteps) if (first + s * kThreads < a.nest.count) held[s] = a.src[at[s][1]];
  EACH(s, kSteps) if (first + s * kThreads < a.nest.count) a.dst[at[s][0]] = held[s];
}

// dst is dense along columns and src along rows, in each matrix of a batch.
struct TransposeArgs {
  Array dst;
  const void* src;
  i64 rows, columns, dst_row_stride, src_column_stride;
  Nest<2> batch;
};

constexpr int kTile = 64, kSweeps = kTile * kTile / kThreads;

template <class T>
DEVICE void transpose(const TransposeArgs& a) {
  __shared__ float tile[kTile][kTile + 1];
  i64 index = blockIdx.x, at[2];
  const i64 column = take_digit(index, (a.columns + kTile - 1) / kTile) * kTile;
  const i64 row = take_digit(index, (a.rows + kTile - 1) / kTile) * kTile;
  const int rows = (int)min(a.rows - row, (i64)kTile), columns = (int)min(a.columns - column, (i64)kTile);
  a.batch.locate(index, at);
  const int along = threadIdx.x % kTile;
  constexpr int kGap = kThreads / kTile;
  const int across = threadIdx.x / kTile;

  const T* src = static_cast<const T*>(a.src) + at[1] + (column + across) * a.src_column_stride + row + along;
  const int readable = along < rows ? columns - across : 0, writable = along < columns ? rows - across : 0;
  T held[kSweeps] = {};
  EACH(s, kSweeps) {
    if (s * kGap < readable) held[s] = *src;
    src += kGap * a.src_column_stride;
  }
  EACH(s, kSweeps) tile[along][across + s * kGap] = (float)held[s];
  __syncthreads();
  auto write = [&](auto* dst) {
    dst += at[0] + (row + across) * a.dst_row_stride + column + along;
    EACH(s, kSweeps) {
      if (s * kGap < writable) store<1>(dst, {tile[across + s * kGap][along]});
      dst += kGap * a.dst_row_stride;
    }
  };
  if (a.dst.type == Float32) write(a.dst.as<float>());
  else write(a.dst.as<bf16>());
}

FLOAT_KERNELS(transpose, TransposeArgs, kThreads)

constexpr int kCopies = 160, kCopyChunk = 16384;

// Copies between addresses aligned to 16 bytes. A block takes a chunk of one.
struct CopyAllArgs {
  struct {
    char* dst;
    const char* src;
    u32 bytes, first_block;
  } copies[kCopies];
  i64 count;
};

KERNEL(copy_all, CopyAllArgs, kThreads) {
  constexpr int kSteps = kCopyChunk / 16 / kThreads;
  const auto& copy = a.copies[partition_point(a.count, [&](i64 i) { return a.copies[i].first_block <= blockIdx.x; }) - 1];
  const u32 from = (blockIdx.x - copy.first_block) * kCopyChunk, to = min(from + kCopyChunk, copy.bytes);
  auto at = [&](int step) { return from + 16 * (threadIdx.x + step * kThreads); };
  uint4 held[kSteps];
  EACH(s, kSteps) if (at(s) + 16 <= to) held[s] = *reinterpret_cast<const uint4*>(copy.src + at(s));
  EACH(s, kSteps) if (at(s) + 16 <= to) *reinterpret_cast<uint4*>(copy.dst + at(s)) = held[s];
  if (const u32 last = (to & ~15u) + threadIdx.x; last < to) copy.dst[last] = copy.src[last];
}
