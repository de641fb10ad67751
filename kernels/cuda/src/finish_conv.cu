// y = activation(y + bias + add), for channels-last images that cuDNN convolved. Either term may be null.
#include "activation.cuh"
#include "block.cuh"

struct FinishConvArgs {
  void* y;
  const float* bias;
  const void* add;
  u32 packs, packs_in_a_row;
  Activation activation;
  int unused;
};

template <class T, int N>
DEVICE void finish_conv(const FinishConvArgs& a) {
  const u32 pack = blockIdx.x * blockDim.x + threadIdx.x;
  if (pack >= a.packs) return;
  T* y = static_cast<T*>(a.y) + (i64)pack * N;
  const auto product = load<N>(y);
  Pack<T, N> add = {};
  Pack<float, N> bias = {};
  if (a.add) add = load<N>(static_cast<const T*>(a.add) + (i64)pack * N);
  if (a.bias) bias = load<N>(a.bias + pack % a.packs_in_a_row * N);
  float sum[N];
#pragma unroll
  for (int i = 0; i < N; i++) sum[i] = product[i] + bias[i] + add[i];
  activate(a.activation, sum);
  store<N>(y, sum);
}

PACKED_KERNELS(finish_conv, FinishConvArgs, 256)
