// Gathers and scatters along an axis.
#include "block.cuh"
#include "fault.cuh"
#include "strided.cuh"

constexpr int kThreads = 256;

// The nest visits the plain array, the indexed one at position 0, and the index.
struct IndexArgs {
  Array plain, indexed;
  const i64* index;
  Nest<3> nest;
  i64 limit, stride;  // Of the indexed axis.
  i64 unit_bytes;     // Of a gather's elements, or 16 where rows move in pieces.
  Fault fault;
};

template <class Unit>
DEVICE void gather_units(const IndexArgs& a) {
  if (global_thread() >= a.nest.count) return;
  i64 at[3];
  a.nest.locate(global_thread(), at);
  const i64 index = a.index[at[2]];
  Unit unit = {};
  if (a.fault.admits(index, a.limit)) unit = a.indexed.as<Unit>()[at[1] + index * a.stride];
  a.plain.as<Unit>()[at[0]] = unit;
}

KERNEL(gather, IndexArgs, kThreads) {
  switch (a.unit_bytes) {
    case 1: return gather_units<unsigned char>(a);
    case 2: return gather_units<unsigned short>(a);
    case 4: return gather_units<u32>(a);
    case 8: return gather_units<u64>(a);
    default: return gather_units<uint4>(a);
  }
}

KERNEL(scatter_add, IndexArgs, kThreads) {
  constexpr int kSteps = 4;
  const i64 first = (i64)blockIdx.x * (kSteps * kThreads) + threadIdx.x;
  i64 at[kSteps][3], index[kSteps];
  u64 raw[kSteps];
  EACH(s, kSteps) a.nest.locate(min(first + s * kThreads, a.nest.count - 1), at[s]);
  EACH(s, kSteps) index[s] = a.index[at[s][2]], raw[s] = a.plain.fetch(at[s][0]);
  EACH(s, kSteps) {
    if (first + s * kThreads < a.nest.count && a.fault.admits(index[s], a.limit)) {
      atomicAdd(a.indexed.as<float>() + at[s][1] + index[s] * a.stride, a.plain.value<float>(raw[s]));
    }
  }
}
