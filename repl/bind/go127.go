//go:build go1.27

package bind

import _ "embed" // for the archive

// Cells have Go 1.26's library, but its structs must be known as this version lays them out.
//
//go:embed data/go1.27.zip
var go127Archive string

var versionArchives = []string{go127Archive}
