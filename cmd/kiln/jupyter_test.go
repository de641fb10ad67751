package main

import "testing"

// TestJupyterClients runs testdata/clients.py, which holds the tests that need Jupyter's own libraries.
func TestJupyterClients(t *testing.T) {
	t.Log(finish(t, command(t, "python3", "testdata/clients.py", "-v")).expect(0, "\nOK\n").stderr)
}
