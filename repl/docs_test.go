package repl

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

var goBlock = regexp.MustCompile("(?ms)^```go\n(.*?)^```$")

// Each page is one session, and each of its blocks marked plain "go" is a cell. Each recipe must run by itself.
func TestExamplesInTheManual(t *testing.T) {
	pages, _ := filepath.Glob("../docs/*.md")
	readme, _ := filepath.Glob("../README.md")
	if len(pages) == 0 {
		t.Fatal("found no pages")
	}
	runBlocks(t, goBlock, append(readme, pages...)...)
}

func runBlocks(t *testing.T, blocks *regexp.Regexp, pages ...string) {
	for _, page := range pages {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		t.Run(filepath.Base(page), func(t *testing.T) {
			c := start(t)
			for _, block := range blocks.FindAllSubmatch(text, -1) {
				if c.must(string(block[1])); filepath.Base(page) == "recipes.md" {
					c.must("%reset")
				}
			}
		})
	}
}
