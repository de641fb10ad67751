package prose

import "testing"

func TestList(t *testing.T) {
	names := []string{"a", "b", "c", "d", "e"}
	for n, want := range []string{"", "a", "a and b", "a, b and c", "a, b, c and 1 more", "a, b, c and 2 more"} {
		if got := List(names[:n], 3); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
