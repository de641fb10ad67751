package nvrtc

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"kiln/kernels/cuda/internal/library"
)

func open(t *testing.T) *Compiler {
	t.Helper()
	c, err := Open(13000)
	if errors.Is(err, library.ErrNotFound) {
		t.Skip("needs NVRTC, which comes with a GPU toolkit")
	} else if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestKernelsAndTheirParameters(t *testing.T) {
	program, err := open(t).Compile("cell", "\ufeff"+`#include <stdint.h>
#include <cuda_runtime.h>
#include <cuda_bf16.h>
typedef float real;
// __global__ void commented(int)
extern "C" __global__ void plain(const real* __restrict__ x, float* y, const int n, int64_t step) { y[0] = INFINITY; }
__global__ void mangled(__nv_bfloat16* x, bool flag, size_t n) { printf("%d", flag); }
namespace space { __global__ void none() {} }
template <class T> __global__ void generic(const T* x, T y) {}
template __global__ void generic<double>(const double*, double);
`, Target{Capability: 90})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, k := range program.Kernels {
		got = append(got, fmt.Sprintf("%s(%s)", k.Name, strings.Join(k.Params, ", ")))
	}
	want := "generic<double>(const double *, double); mangled(__nv_bfloat16 *, bool, unsigned long); plain(const float *, float *, int, long long); space::none()"
	if strings.Join(got, "; ") != want {
		t.Errorf("got  %s\nwant %s", strings.Join(got, "; "), want)
	}
	if !strings.HasPrefix(string(program.Image), "\x7fELF") {
		t.Error("the cubin is not an ELF file")
	}
}

func TestAGPUNewerThanNVRTCGetsPTX(t *testing.T) {
	c := open(t)
	c.capabilities = []int32{75, 80, 86, 90}
	for target, want := range map[Target]string{{120, false}: ".target sm_90\n", {89, false}: ".target sm_86\n", {80, true}: ".target sm_80\n"} {
		program, err := c.Compile("cell", "__global__ void f() {}", target)
		if err != nil || !strings.Contains(string(program.Image), want) {
			t.Errorf("%v: got %v, want PTX with %q", target, err, want)
		}
	}
}

func TestStandardNamesWithAndWithoutCUDAsHeaders(t *testing.T) {
	c := open(t)
	const uses = `
__global__ void f(double* x, std::int64_t n, uintptr_t p) {
  x[0] = std::sqrt(x[1]) + std::exp(1.f) + std::max(n, n) + UINT_MAX + DBL_MAX + M_SQRT1_2 + INT64_MIN + std::isnan(x[2]) + INFINITY + FLT_MAX;
}`
	for _, source := range []string{
		uses,
		"#include <cmath>\n#include <cstdint>\n#include <climits>\n#include <float.h>\nusing namespace std;" + uses,
		`#include <cmath>
#include <cuda/atomic>
#include <cuda/std/cmath>
#include <cuda/std/cstdint>
#include <cuda/std/limits>
#include <cuda_fp16.h>
#include <cooperative_groups.h>
__global__ void g(int* n, float* x) {
  cuda::atomic_ref<int, cuda::thread_scope_device>(*n).fetch_add(1);
  *x = cuda::std::numeric_limits<float>::max() + cuda::std::sqrt(*x);
}` + uses,
	} {
		if _, err := c.Compile("cell", source, Target{Capability: 80}); err != nil {
			t.Errorf("%s\n%v", source, err)
		}
	}
}

func TestWhichKernelsNeedSharedMemory(t *testing.T) {
	program, err := open(t).Compile("cell", `
extern __shared__ float shared[];
__device__ float swap(float* room, float x) { room[threadIdx.x] = x; __syncthreads(); return room[threadIdx.x ^ 1]; }
extern "C" __global__ void dynamic(float* x) { x[threadIdx.x] = swap(shared, x[threadIdx.x]); }
extern "C" __global__ void dyn(float* x) { __shared__ float fixed[32]; x[threadIdx.x] = swap(fixed, x[threadIdx.x]); }
__global__ void local(float* x) { extern __shared__ float own[]; own[3] = x[0]; __syncthreads(); x[1] = own[5]; }
__global__ void none() {}
`, Target{Capability: 80})
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]bool{}
	for _, k := range program.Kernels {
		got[k.Name] = k.NeedsShared
	}
	if want := map[string]bool{"dynamic": true, "dyn": false, "local": true, "none": false}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestErrorsPointAtTheSource(t *testing.T) {
	c := open(t)
	for source, want := range map[string]string{
		"__global__ void f() {\n\n  missing = 1;\n}": `In [3] $1:3: error: identifier "missing" is undefined`,
		"\r\n#include <nothing.h>\r\n":               "In [3] $1:2: catastrophic error",
		"__device__ int f() { return 1; }":           "In [3] $1: no __global__ function",
		"a\x00":                                      "In [3] $1: the source holds a NUL",
	} {
		_, err := c.Compile("In [3] $1", source, Target{Capability: 80})
		if err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "compilation of") {
			t.Errorf("%q: got %v, want %s", source, err, want)
		}
	}
}

func TestDescribe(t *testing.T) {
	for _, c := range []struct{ symbol, signature, want string }{
		{"_Z5scalePKfPfi", "", "{scale _Z5scalePKfPfi [const float * float * int] false}"},
		{"fill", "_Z14kiln_signatureIFvPxdEEvv", "{fill fill [long long * double] false}"},
	} {
		if got, err := describe(c.symbol, c.signature); err != nil || fmt.Sprint(got) != c.want {
			t.Errorf("got %v, %v, want %s", got, err, c.want)
		}
	}
	if _, err := describe("fill", ""); err == nil {
		t.Error("a kernel with no signature was described")
	}
}
