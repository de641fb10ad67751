// The functions of kernels.MapOp.
#ifndef KILN_MAP_OPS_CUH
#define KILN_MAP_OPS_CUH

#include "block.cuh"
#include "strided.cuh"

// In the order of kernels.MapOp.
enum MapOp : int {
  Fill, Copy, Affine, Abs, Sign, Clamp, Not, Axpby, Mul, Max, Min, Equal, NotEqual, Less, LessEq, And, Or, MulAdd, Where,
  Exp, Expm1, Log, Log1p, Sqrt, Rsqrt, Sin, Cos, Tanh, Sigmoid, Erf, Floor, Ceil, Round, IsNaN, IsFinite, PowScalar,
  ReLU, SiLU, GELU, GELUTanh, Div, Pow, ReLUGrad, SiLUGrad, GELUGrad, GELUTanhGrad, TanhGrad, SigmoidGrad,
};

DEVICE float magnitude(float x) { return fabsf(x); }
DEVICE i64 magnitude(i64 x) { return x < 0 ? -x : x; }

DEVICE float normal_cdf(float x) { return 0.5f + 0.5f * erff(x * 0.70710678f); }
DEVICE float normal_pdf(float x) { return 0.39894228f * fast_exp(-0.5f * x * x); }

DEVICE float silu_slope(float x) {
  const float s = sigmoid(x);
  return s * (1.f + x * (1.f - s));
}

// GELU's tanh form is x·sigmoid(x·(kGeluLinear + kGeluCubic·x²)).
constexpr float kGeluLinear = 1.5957691216f, kGeluCubic = 0.044715f * kGeluLinear;

DEVICE float gelu_tanh_gate(float x) { return sigmoid(x * (kGeluLinear + kGeluCubic * x * x)); }

DEVICE float gelu_tanh_slope(float x) {
  const float s = gelu_tanh_gate(x);
  return s + s * (1.f - s) * x * (kGeluLinear + 3.f * kGeluCubic * x * x);
}

// These are long, so one copy serves every element.
static __device__ __noinline__ float power(float x, float y) { return powf(x, y); }
static __device__ __noinline__ float sine(float x) { return sinf(x); }
static __device__ __noinline__ float cosine(float x) { return cosf(x); }

// Each with_*_op calls use(f), where f(a, b, c) is the op. The choice is made
// once for all of a thread's elements.
#define OP(name, formula) \
  case name:              \
    return use([=](V a, V b, V c) -> V { return formula; })

template <class V, class Use>
DEVICE void with_number_op(MapOp op, V alpha, V beta, Use use) {
  switch (op) {
    OP(Fill, alpha);
    OP(Copy, a);
    OP(Affine, alpha * a + beta);
    OP(Abs, magnitude(a));
    OP(Sign, (a > 0) - (a < 0));
    OP(Clamp, minimum(maximum(a, alpha), beta));
    OP(Not, a == 0);
    OP(Axpby, alpha * a + beta * b);
    OP(Mul, a * b);
    OP(Max, maximum(a, b));
    OP(Min, minimum(a, b));
    OP(Equal, a == b);
    OP(NotEqual, a != b);
    OP(Less, a < b);
    OP(LessEq, a <= b);
    OP(And, a != 0 && b != 0);
    OP(Or, a != 0 || b != 0);
    OP(MulAdd, a * b + c);
    default:
    OP(Where, a != 0 ? b : c);
  }
}

template <class Use>
DEVICE void with_op(MapOp op, i64 alpha, i64 beta, Use use) {
  with_number_op(op, alpha, beta, use);
}

template <class Use>
DEVICE void with_op(MapOp op, float alpha, float beta, Use use) {
  using V = float;
  switch (op) {
    OP(Exp, expf(a));
    OP(Expm1, expm1f(a));
    OP(Log, logf(a));
    OP(Log1p, log1pf(a));
    OP(Sqrt, sqrtf(a));
    OP(Rsqrt, rsqrtf(a));
    OP(Sin, sine(a));
    OP(Cos, cosine(a));
    OP(Tanh, tanhf(a));
    OP(Sigmoid, sigmoid(a));
    OP(Erf, erff(a));
    OP(Floor, floorf(a));
    OP(Ceil, ceilf(a));
    OP(Round, rintf(a));
    OP(IsNaN, a != a);
    OP(IsFinite, fabsf(a) < infinity());
    OP(PowScalar, alpha == 2.f ? a * a : power(a, alpha));
    OP(ReLU, maximum(a, 0.f));
    OP(SiLU, a * sigmoid(a));
    OP(GELU, a * normal_cdf(a));
    OP(GELUTanh, a * gelu_tanh_gate(a));
    OP(Div, a / b);
    OP(Pow, power(a, b));
    OP(ReLUGrad, b > 0 ? a : 0.f);
    OP(SiLUGrad, a * silu_slope(b));
    OP(GELUGrad, a * (normal_cdf(b) + b * normal_pdf(b)));
    OP(GELUTanhGrad, a * gelu_tanh_slope(b));
    OP(TanhGrad, a * (1.f - b * b));
    OP(SigmoidGrad, a * b * (1.f - b));
    default:
      return with_number_op(op, alpha, beta, use);
  }
}

#undef OP

#endif
