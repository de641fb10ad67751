// The functions of kernels.MapOp. Fused kernels call the same code, through
// formulas.cu. Every product and sum here says how it rounds, so that no compiler
// merges it with a neighbour, and an op gives the same bits fused or alone.
#ifndef KILN_MAP_OPS_CUH
#define KILN_MAP_OPS_CUH

#include "block.cuh"
#include "strided.cuh"

DEVICE float times(float x, float y) { return __fmul_rn(x, y); }
DEVICE i64 times(i64 x, i64 y) { return x * y; }
DEVICE float mul_add(float x, float y, float z) { return __fmaf_rn(x, y, z); }
DEVICE i64 mul_add(i64 x, i64 y, i64 z) { return x * y + z; }
DEVICE float one_minus(float x) { return __fsub_rn(1.f, x); }

DEVICE float magnitude(float x) { return fabsf(x); }
DEVICE i64 magnitude(i64 x) { return x < 0 ? -x : x; }

DEVICE float logistic(float x) {
  float y = __fadd_rn(1.f, fast_exp2(times(x, -kLog2E)));
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(y));
  return y;
}

DEVICE float normal_cdf(float x) { return mul_add(0.5f, erff(times(x, 0.70710678f)), 0.5f); }

DEVICE float gelu_slope(float x) {
  const float density = times(0.39894228f, fast_exp2(times(times(x, x), -0.5f * kLog2E)));
  return mul_add(x, density, normal_cdf(x));
}

DEVICE float silu_slope(float x) {
  const float s = logistic(x);
  return times(s, mul_add(x, one_minus(s), 1.f));
}

// GELU's tanh form is x·sigmoid(x·(kGeluLinear + kGeluCubic·x²)).
constexpr float kGeluLinear = 1.5957691216f, kGeluCubic = 0.044715f * kGeluLinear;

DEVICE float gelu_tanh_gate(float x) { return logistic(times(x, mul_add(times(x, x), kGeluCubic, kGeluLinear))); }

DEVICE float gelu_tanh_slope(float x) {
  const float s = gelu_tanh_gate(x), inner = times(x, mul_add(times(x, x), 3.f * kGeluCubic, kGeluLinear));
  return mul_add(times(s, one_minus(s)), inner, s);
}

// These are long, so one copy serves every element.
extern "C" __device__ __noinline__ float long_power(float x, float y) { return powf(x, y); }
extern "C" __device__ __noinline__ float long_sine(float x) { return sinf(x); }
extern "C" __device__ __noinline__ float long_cosine(float x) { return cosf(x); }

// The functions of a, b, c, alpha and beta, in the order of kernels.MapOp, which a test
// checks: those of floats and integers, and then those of floats only.
#define NUMBER_OPS(OP)                          \
  OP(Fill, alpha)                               \
  OP(Copy, a)                                   \
  OP(Affine, mul_add(alpha, a, beta))           \
  OP(Abs, magnitude(a))                         \
  OP(Sign, (a > 0) - (a < 0))                   \
  OP(Clamp, minimum(maximum(a, alpha), beta))   \
  OP(Not, a == 0)                               \
  OP(Axpby, mul_add(alpha, a, times(beta, b)))  \
  OP(Mul, times(a, b))                          \
  OP(Max, maximum(a, b))                        \
  OP(Min, minimum(a, b))                        \
  OP(Equal, a == b)                             \
  OP(NotEqual, a != b)                          \
  OP(Less, a < b)                               \
  OP(LessEq, a <= b)                            \
  OP(And, a != 0 && b != 0)                     \
  OP(Or, a != 0 || b != 0)                      \
  OP(MulAdd, mul_add(a, b, c))                  \
  OP(Where, a != 0 ? b : c)

#define FLOAT_OPS(OP)                                              \
  OP(Exp, expf(a))                                                 \
  OP(Expm1, expm1f(a))                                             \
  OP(Log, logf(a))                                                 \
  OP(Log1p, log1pf(a))                                             \
  OP(Sqrt, sqrtf(a))                                               \
  OP(Rsqrt, rsqrtf(a))                                             \
  OP(Sin, long_sine(a))                                            \
  OP(Cos, long_cosine(a))                                          \
  OP(Tanh, tanhf(a))                                               \
  OP(Sigmoid, logistic(a))                                         \
  OP(Erf, erff(a))                                                 \
  OP(Floor, floorf(a))                                             \
  OP(Ceil, ceilf(a))                                               \
  OP(Round, rintf(a))                                              \
  OP(IsNaN, a != a)                                                \
  OP(IsFinite, fabsf(a) < infinity())                              \
  OP(PowScalar, alpha == 2.f   ? times(a, a)                       \
                : alpha == 3.f ? times(times(a, a), a)             \
                               : long_power(a, alpha))             \
  OP(ReLU, maximum(a, 0.f))                                        \
  OP(SiLU, times(a, logistic(a)))                                  \
  OP(GELU, times(a, normal_cdf(a)))                                \
  OP(GELUTanh, times(a, gelu_tanh_gate(a)))                        \
  OP(Div, a / b)                                                   \
  OP(Pow, long_power(a, b))                                        \
  OP(ReLUGrad, b <= 0 ? 0.f : a)                                   \
  OP(SiLUGrad, times(a, silu_slope(b)))                            \
  OP(GELUGrad, times(a, gelu_slope(b)))                            \
  OP(GELUTanhGrad, times(a, gelu_tanh_slope(b)))                   \
  OP(TanhGrad, times(a, mul_add(-b, b, 1.f)))                      \
  OP(SigmoidGrad, times(times(a, b), one_minus(b)))

#define NAME(name, formula) name,
enum MapOp : int { NUMBER_OPS(NAME) FLOAT_OPS(NAME) };
#undef NAME

// with_op calls use(f), where f(a, b, c) is the op. The choice is made once for
// all of a thread's elements.
#define CASE(name, formula) \
  case name:                \
    return use([=](V a, V b, V c) -> V { return formula; });

template <class Use>
DEVICE void with_op(MapOp op, i64 alpha, i64 beta, Use use) {
  using V = i64;
  switch (op) { NUMBER_OPS(CASE) }
}

template <class Use>
DEVICE void with_op(MapOp op, float alpha, float beta, Use use) {
  using V = float;
  switch (op) { NUMBER_OPS(CASE) FLOAT_OPS(CASE) }
}

#undef CASE

#endif
