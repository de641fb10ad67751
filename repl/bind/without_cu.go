//go:build !cu

package bind

// Only the build tag cu binds gorgonia.org/cu, which needs cgo and a GPU.
var (
	cuPackages       []Package
	optionalArchives []string
)
