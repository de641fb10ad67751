// Attention for any heads.
#include "attention.cuh"

GENERAL(BF16, 3)
GENERAL(TF32, 2)
GENERAL(FP32, 2)
