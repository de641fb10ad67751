package scope

import (
	"context"
	"runtime/pprof"
	"strings"
	"testing"
)

var name, depth = NewKey[string](), NewKey[int]()

func TestAValueHoldsForItsGoroutineAndThoseItStarts(t *testing.T) {
	ask, seen := make(chan bool), make(chan string)
	report := func() { <-ask; seen <- name.Get() }
	go report()
	leave := name.Enter("inner")
	ask <- true
	if got := <-seen; got != "" {
		t.Errorf("an older goroutine sees %q", got)
	}
	go report()
	leaveDepth := depth.Enter(2)
	if name.Get() != "inner" || depth.Get() != 2 {
		t.Errorf("in both scopes: %q and %d", name.Get(), depth.Get())
	}
	leaveDepth()
	leave()
	ask <- true
	if got := <-seen; got != "inner" || name.Get() != "" {
		t.Errorf("after the scope, its child sees %q and its owner %q", got, name.Get())
	}
}

// This fails if the runtime lays its labels out otherwise than a frame does.
func TestProfilesAndOtherLabelsLiveBesideScopes(t *testing.T) {
	defer name.Enter("outer")()
	var profile strings.Builder
	if err := pprof.Lookup("goroutine").WriteTo(&profile, 1); err != nil || !strings.Contains(profile.String(), `"kiln.scope":""`) {
		t.Errorf("the profile lacks the label (%v):\n%s", err, &profile)
	}
	defer Current().Enter()()
	pprof.Do(context.Background(), pprof.Labels("kiln.scope", ""), func(context.Context) {
		if got := name.Get(); got != "" {
			t.Errorf("another's labels were read as a scope: %q", got)
		}
	})
}
