// Attention for wider heads of aligned columns, with no mask.
#include "attention.cuh"

FORWARD(BF16, 80, 1, 2)
BACKWARD(BF16, 80, 2, 2)
FORWARD(BF16, 128, 2, 2)
BACKWARD(BF16, 128, 2, 2)
FORWARD(BF16, 160, 1, 1)
BACKWARD(BF16, 160, 1, 1)
FORWARD(BF16, 256, 2, 1)
