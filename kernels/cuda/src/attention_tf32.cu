// Attention in tf32 for heads of aligned columns, with no mask.
#include "attention.cuh"

FORWARD(TF32, 32, 1, 4)
BACKWARD(TF32, 32, 3, 3)
FORWARD(TF32, 64, 1, 2)
BACKWARD(TF32, 64, 2, 2)
FORWARD(TF32, 80, 2, 1)
FORWARD(TF32, 128, 2, 1)
