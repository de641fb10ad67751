#!/bin/sh
# Checks what kiln assumes of the CUDA driver, cuBLASLt and cuDNN against their headers.
#
# usage: scripts/check-constants.sh DIR...
#
# Each DIR is a toolkit or a conda environment; between them they hold cuda.h,
# cublasLt.h and cudnn.h. A Go constant is checked if its comment is its C name.
set -eu

[ $# -gt 0 ] || { echo "usage: $0 DIR..." >&2; exit 2; }
for root; do
	shift
	for include in "$root/include" "$root"/targets/*/include; do
		set -- "$@" -isystem "$include"
	done
done

bindings=$(dirname "$0")/../kernels/cuda/internal
constants=$(sed -nE 's|^.* = ([0-9]+) +// (CU[A-Za-z0-9_]+)$|static_assert(\2 == \1, "\2");|p' "$bindings"/*/*.go)

${CXX:-c++} -fsyntax-only -w -x c++ "$@" - <<END
#include <stddef.h>
#include <cuda.h>
#include <cublasLt.h>
#include <cudnn.h>
$constants
static_assert(sizeof(CUlaunchConfig) == 56 && sizeof(CUlaunchAttribute) == 72, "a launch");
static_assert(sizeof(CUDA_KERNEL_NODE_PARAMS_v2) == 72, "a kernel node");
static_assert(sizeof(cublasLtMatmulHeuristicResult_t) == 96, "a heuristic's result");
static_assert(offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize) == 64, "its workspace");
END
echo "$(echo "$constants" | wc -l) constants agree with the headers"
