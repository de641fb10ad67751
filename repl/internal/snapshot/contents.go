package snapshot

import (
	"hash/crc32"
	"slices"
	"strings"
)

// Contents is what a file holds, with only checksums of the values.
type Contents struct {
	Program
	HasParameters bool
	Checksums     []uint32 // equal for files with the same values, whatever addresses those had
}

// ReadContents reads a file's contents, and none of its tensors.
func ReadContents(path string) (Contents, error) {
	archive, _, err := open(path)
	if err != nil {
		return Contents{}, err
	}
	defer archive.Close()
	m, err := readManifest(&archive.Reader, path)
	if err != nil {
		return Contents{}, err
	}
	c := Contents{Program: m.Program, HasParameters: slices.ContainsFunc(m.Tensors, func(t tensor) bool { return t.Parameter })}
	for _, entry := range archive.File {
		if entry.Name != manifestName {
			c.Checksums = append(c.Checksums, entry.CRC32)
		}
	}
	names := map[int]string{}
	for name, index := range m.Variables {
		names[index] = name
	}
	for i, o := range slices.Concat(m.Objects, m.Maps) {
		c.Checksums = o.appendChecksums(c.Checksums, names[i])
	}
	slices.Sort(c.Checksums)
	return c, nil
}

// appendChecksums adds a checksum for each text and each row of numbers in n. Each includes the name of
// the variable or field that holds it, so that two of those with their values swapped do not pass for the same.
func (n *node) appendChecksums(sums []uint32, name string) []uint32 {
	if n == nil {
		return sums
	}
	if len(n.Text)+len(n.Bytes) > 0 {
		sums = append(sums, crc32.Update(crc32.ChecksumIEEE(n.Bytes), crc32.IEEETable, []byte(name+" "+n.Text)))
	}
	for _, inner := range n.Items {
		sums = inner.appendChecksums(sums, name)
	}
	for field, inner := range n.Fields {
		sums = inner.appendChecksums(sums, field)
	}
	return sums
}

// MissingFrom returns the definitions of p that next lacks, and the variables for which it has no value of the same type.
func (p Program) MissingFrom(next Program) (names []string) {
	sources := next.sources()
	for _, name := range next.Empty {
		delete(sources, name)
	}
	for _, d := range p.Declarations {
		for _, name := range d.Names {
			source, kept := sources[name]
			if !d.IsImport() && !slices.Contains(p.Empty, name) && (!kept || d.IsVariable() && source != d.Source) {
				names = append(names, name)
			}
		}
	}
	return names
}

// RedefinedIn returns the constants, types and functions of p that next declares with another text.
func (p Program) RedefinedIn(next Program) (names []string) {
	sources := next.sources()
	for _, d := range p.Declarations {
		for _, name := range d.Names {
			if source, kept := sources[name]; kept && source != d.Source && !d.IsImport() && !d.IsVariable() {
				names = append(names, name)
			}
		}
	}
	return names
}

// sources returns the text that declares each name.
func (p Program) sources() map[string]string {
	sources := map[string]string{}
	for _, d := range p.Declarations {
		for _, name := range d.Names {
			sources[name] = d.Source
		}
	}
	return sources
}

// IsImport reports whether d declares an import.
func (d Declaration) IsImport() bool { return strings.HasPrefix(d.Source, "import") }

// IsVariable reports whether d declares a variable.
func (d Declaration) IsVariable() bool { return strings.HasPrefix(d.Source, "var") }
