// Attention for heads of up to 32 and up to 64 aligned columns, with no mask.
#include "attention.cuh"

ATTENTION(bf16_32, BF16, 32, false, 1, 5, 4, 3)
ATTENTION(bf16_64, BF16, 64, false, 2, 2, 3, 3)
ATTENTION(tf32_32, TF32, 32, false, 1, 4, 3, 3)
ATTENTION(tf32_64, TF32, 64, false, 1, 2, 2, 2)
