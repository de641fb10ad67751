// The activations that a product or a convolution can apply as it stores its result.
#ifndef KILN_ACTIVATION_CUH
#define KILN_ACTIVATION_CUH

#include "common.cuh"

// The values of kernels.Activation.
enum Activation : int { NoActivation, WithReLU, WithGELUTanh, WithSiLU };

// SiLU is x·sigmoid(x), and GELU's tanh form is x·sigmoid(x·(linear + cubic·x²)). ReLU keeps NaN.
template <int N>
DEVICE void activate(Activation kind, float (&values)[N]) {
  if (kind == WithReLU) {
#pragma unroll
    for (float& x : values) x = x < 0 ? 0 : x;
  } else if (kind != NoActivation) {
    float linear = (kind == WithSiLU ? 1 : 1.5957691216f) * -kLog2E, cubic = kind == WithSiLU ? 0 : 0.044715f * linear;
#pragma unroll
    for (float& x : values) {
      float bounded = fminf(fmaxf(x, -128), 128);  // The sigmoid is 0 or 1 beyond, and the cube cannot overflow.
      x *= __fdividef(1, 1 + fast_exp2(bounded * (linear + cubic * bounded * bounded)));
    }
  }
}

#endif
