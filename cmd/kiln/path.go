package main

import "kiln/internal/homepath"

// A pathFlag is a flag that names a file or a folder. It expands a leading ~, which a shell leaves as it
// is in --out=~/models. kiln's writers would expand it but package os would not, so they would mean different files.
type pathFlag struct{ path *string }

func (f pathFlag) Set(text string) error {
	*f.path = homepath.Expand(text)
	return nil
}

func (f pathFlag) String() string { return *f.path }
func (pathFlag) Type() string     { return "string" }
