// Products of bfloat16. The table in product_plan.go lists the same tiles.
#include "tiled.cuh"

TILED(bf16, BF16, 128, 128, 3, 2)
TILED(bf16, BF16, 128, 64, 3, 3)
TILED(bf16, BF16, 64, 64, 4, 3)
