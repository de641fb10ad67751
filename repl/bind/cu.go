//go:build cu

package bind

import _ "embed" // for the archive

// From the root: kernels/cuda/with-cu.sh generate -run cu ./repl/bind
//go:generate go run ./internal/generate cu

// cuArchive has the declarations of gorgonia.org/cu, without its comments.
//
//go:embed data/cu.zip
var cuArchive string

var optionalArchives = []string{cuArchive}
