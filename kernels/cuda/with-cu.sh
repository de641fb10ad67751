#!/bin/sh
# Runs a go command with the build tag cu, as in: kernels/cuda/with-cu.sh build ./cmd/kiln
#
# gorgonia.org/cu needs a C compiler, and the headers and the stub libcuda of
# CUDA 12, not 13. They are taken from CUDA_HOME, a toolkit or a conda environment.
set -eu

root=${CUDA_HOME:-/usr/local/cuda}
for toolkit in "$root"/targets/* "$root"; do
	grep -qs '^#define CUDA_VERSION 12' "$toolkit/include/cuda.h" || continue
	export CGO_ENABLED=1
	export CGO_CFLAGS="-O2 -w '-I$toolkit/include'"
	export CGO_LDFLAGS="'-L$toolkit/lib/stubs' '-L$toolkit/lib64/stubs'"
	verb=$1
	shift
	exec go "$verb" -tags cu "$@"
done

echo "$root has no cuda.h of CUDA 12. Set CUDA_HOME to a toolkit, or to what this makes:" >&2
echo "  micromamba create -p DIR -c conda-forge 'cuda-version=12.*' cuda-cudart-dev cuda-driver-dev" >&2
exit 1
