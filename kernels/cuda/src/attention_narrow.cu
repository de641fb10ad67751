// Attention for heads of up to 64 aligned columns, with no mask.
#include "attention.cuh"

FORWARD(BF16, 32, 1, 5)
BACKWARD(BF16, 32, 4, 3)
FORWARD(BF16, 48, 2, 2)
BACKWARD(BF16, 48, 4, 3)
FORWARD(BF16, 64, 1, 5)
BACKWARD(BF16, 64, 3, 3)
