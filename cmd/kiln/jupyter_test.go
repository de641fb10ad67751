package main

import "testing"

// TestJupyterClients runs testdata/clients.py, which holds the tests that need Jupyter's own libraries.
func TestJupyterClients(t *testing.T) {
	for _, class := range []string{"Conformance", "Welcome", "Tour", "Notebooks", "Session", "Lifetime"} {
		t.Run(class, func(t *testing.T) {
			finish(t, command(t, "python3", "testdata/clients.py", class)).expect(0, "\nOK")
		})
	}
}
