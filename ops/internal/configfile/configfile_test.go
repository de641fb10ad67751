package configfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kiln/ops/internal/expect"
	"kiln/ops/internal/hub"
)

// read is a reader of a model with a width, an activation and a list of heads.
func read(t *testing.T, text string) (width int, heads []int, err error) {
	folder := t.TempDir()
	expect.OK(t, os.WriteFile(filepath.Join(folder, "config.json"), []byte(text), 0o666))
	source, err := hub.Open(folder)
	expect.OK(t, err)
	c, err := Read(source, "config.json")
	if err != nil {
		return 0, nil, err
	}
	width = 7
	c.TakeSize("width", &width)
	TakeList(c, "heads", 2, &heads)
	c.Require("act", "silu", "swish")
	c.Require("window")
	c.Object("rope").Require("factor", 1)
	c.Ignore("limit")
	return width, heads, c.Done()
}

func TestFieldsAreHonoured(t *testing.T) {
	for text, want := range map[string]string{
		`{}`: "[7 [] <nil>]",
		`{"width": null, "window": null, "heads": 3}`:                    "[7 [3 3] <nil>]",
		"\ufeff{\"width\": 2,\r\n\"heads\": [1], \"limit\": -Infinity}":  "[2 [1] <nil>]",
		`{"rope": {"factor": 1.0}, "act": "swish", "_name_or_path": ""}`: "[7 [] <nil>]",
		"\xff\xfe{\x00}\x00": "[7 [] <nil>]",
	} {
		width, heads, err := read(t, text)
		expect.Equal(t, text, []any{width, heads, err}, want)
	}
}

func TestFieldsAreRefusedByName(t *testing.T) {
	for text, want := range map[string]string{
		`{"act": "relu", "window": 4}`:   `act is "relu", but kiln implements only "silu" or "swish"; window is 4, but`,
		`{"width": "2"}`:                 `width is "2", but kiln needs a value of type int`,
		`{"width": 0}`:                   "must be positive",
		`{"rope": {"factor": 8}}`:        "rope.factor is 8",
		`{"rope": {"new": 8}}`:           "rope.new is 8",
		`{"attn_logit_softcapping": 50}`: "attn_logit_softcapping is 50",
		`{"width": 2,`:                   "is not the JSON",
		`<html>Log in`:                   "is a web page",
	} {
		_, _, err := read(t, text)
		expect.Error(t, err, "config.json", want)
	}
}

func TestUnknownFieldsAreNamed(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	expect.OK(t, err)
	defer func(stderr *os.File) { os.Stderr = stderr }(os.Stderr)
	os.Stderr = file
	_, _, err = read(t, `{"author": "me", "tool_version": "1"}`)
	expect.OK(t, err)
	text, _ := os.ReadFile(file.Name())
	_, note, _ := strings.Cut(string(text), "config.json: ")
	expect.Equal(t, "the note", note, "kiln does not know, and so does not use, \"author\"\n")
}
