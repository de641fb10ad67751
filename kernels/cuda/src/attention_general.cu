// Attention for any heads.
#include "attention.cuh"

ATTENTION(bf16_general, BF16, 64, true, 1, 3, 2, 2)
ATTENTION(tf32_general, TF32, 64, true, 1, 2, 2, 2)
ATTENTION(fp32_general, FP32, 64, true, 1, 2, 2, 2)
