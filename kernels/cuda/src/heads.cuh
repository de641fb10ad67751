// The operands of attention, which all of its kernels take in the same form.
#ifndef KILN_HEADS_CUH
#define KILN_HEADS_CUH

#include "common.cuh"

// The least finite float. A running maximum starts there, which keeps -Inf - -Inf out of a row that sees no key.
constexpr float kLowest = -0x1.fffffep127f;

// Heads is a (B, H, T, D) array.
struct Heads {
  void* data;
  i64 batch, head, row;
  int rows, columns;

  template <typename T>
  DEVICE T* at(u32 b, u32 h, int r, int c) const {
    return (T*)data + b * batch + h * head + r * row + c;
  }
};

// KeyHeads has one head for each group of query heads.
struct KeyHeads : Heads {};

// Logits says how a dot product of a query and a key becomes a logit.
struct Logits {
  const float* mask;
  i64 mask_strides[4];
  float scale;
  int offset;  // query i sees key j if j <= i + offset

  DEVICE float mask_at(u32 batch, u32 head, int query, int key) const {
    return mask ? mask[batch * mask_strides[0] + head * mask_strides[1] + query * mask_strides[2] + key * mask_strides[3]]
                : 0;
  }
};

struct Attention {
  Heads q, out;
  KeyHeads k, v;
  Logits logits;
  float* log_sum_exp;
  int heads, group;  // query heads in all, and for each key head
};

// A row that sees no key has a total of 0, and gives zeros.
DEVICE float reciprocal(float total) { return total == 0 ? 0 : 1 / total; }

// exp_difference is exp(x - peak). It subtracts first, since a mask may be too near the largest float to be multiplied.
DEVICE float exp_difference(float x, float peak) { return fast_exp2((x - peak) * kLog2E); }

#endif
