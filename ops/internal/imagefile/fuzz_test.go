package imagefile

import (
	"testing"

	"kiln/ops/internal/binfile"
	"kiln/ops/internal/binfile/filetest"
)

func FuzzImage(f *testing.F) {
	filetest.Fuzz(f, "../../tensorio/testdata/images/*", func(file *binfile.File) error {
		if config, _, err := readConfig(file); err != nil || config.Width*config.Height > 1<<14 { // large ones are only slower
			return err
		}
		_, err := read(file, 0)
		return err
	})
}
