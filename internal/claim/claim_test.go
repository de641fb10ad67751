package claim

import (
	"runtime"
	"sync"
	"testing"

	"kiln/internal/interrupt"
)

func TestClaimsOfGoroutinesExcludeEachOtherAndNest(t *testing.T) {
	var counts [3]int
	var all sync.WaitGroup
	for i := range counts {
		all.Go(func() {
			for range 200 {
				pair := []*int{&counts[i], &counts[(i+1)%3]}
				release := All(pair)
				All(pair[:1])()
				for _, count := range pair {
					seen := *count
					runtime.Gosched()
					*count = seen + 1
				}
				release()
			}
		})
	}
	if all.Wait(); counts != [3]int{400, 400, 400} {
		t.Errorf("the counts are %v", counts)
	}
}

func TestAnInterruptEndsTheWaitForAAll(t *testing.T) {
	things, taken, ended := []string{"model"}, make(chan bool), make(chan bool)
	go func() {
		defer close(ended)
		defer interrupt.Enable(runtime.Goexit)()
		<-taken
		All(things)
		t.Error("a second goroutine got the claim")
	}()
	defer All(things)()
	close(taken)
	<-ended
}
