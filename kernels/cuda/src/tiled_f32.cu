// Products of float32, on tensor cores and off them. The table in product_plan.go lists the same tiles.
#include "tiled.cuh"

TILED(tf32, TF32, 128, 128, 3, 2)
TILED(tf32, TF32, 128, 64, 3, 3)
TILED(tf32, TF32, 64, 64, 4, 3)
TILED(fp32, FP32, 64, 64, 3, 4)
