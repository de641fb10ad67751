// Each function of kernels.MapOp by itself. Only the PTX of this file is used:
// package ptx copies these functions into the kernels that it writes.
#include "map_ops.cuh"

#define FORMULA(V, name, formula) \
  extern "C" __device__ __noinline__ __attribute__((used)) V name(V a, V b, V c, V alpha, V beta) { return formula; }
#define OF_FLOATS(name, formula) FORMULA(float, float_##name, formula)
#define OF_INTEGERS(name, formula) FORMULA(i64, integer_##name, formula)

NUMBER_OPS(OF_FLOATS)
FLOAT_OPS(OF_FLOATS)
NUMBER_OPS(OF_INTEGERS)
