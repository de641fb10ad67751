//go:build pretrained

package repl

import (
	"regexp"
	"testing"
)

func TestRealExamplesInTheManual(t *testing.T) {
	runBlocks(t, regexp.MustCompile("(?ms)^```go download\n(.*?)^```$"), "../docs/pretrained.md", "../docs/generation.md", "../docs/pipelines.md", "../docs/recipes.md")
}
