//go:build pretrained

package main

import "testing"

func TestRealNotebooks(t *testing.T) { runNotebooks(t, true) }
