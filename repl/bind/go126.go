//go:build !go1.27

package bind

// versionArchives is empty, since std.zip was made by this version of Go.
var versionArchives []string
