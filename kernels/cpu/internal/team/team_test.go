package team

import (
	"sync"
	"testing"
	"time"
)

func TestEveryTaskRunsOnce(t *testing.T) {
	team := New(5)
	for round := range 2000 {
		if round%50 == 0 {
			time.Sleep(time.Duration(round) * spinTime / 500) // to catch helpers before, while and after they fall asleep
		}
		runs := make([]int, round%23)
		var busy [5]sync.Mutex
		team.Run(len(runs), func(member, task int) {
			if !busy[member].TryLock() {
				t.Errorf("member %d has two tasks at once", member)
				return
			}
			runs[task]++
			busy[member].Unlock()
		})
		for task, n := range runs {
			if n != 1 {
				t.Fatalf("round %d ran task %d %d times", round, task, n)
			}
		}
	}
}

// Each task waits for all the others, so Run returns only if every member took one.
func meet(team *Team, then func(member int)) {
	var arrived sync.WaitGroup
	arrived.Add(team.size)
	team.Run(team.size, func(member, _ int) {
		arrived.Done()
		arrived.Wait()
		then(member)
	})
}

func TestHelpersWakeAndHandOverTheirPanics(t *testing.T) {
	team := New(4)
	for culprit := range 4 {
		func() {
			defer func() {
				if got := recover(); got != culprit {
					t.Errorf("Run panicked with %v, want %d", got, culprit)
				}
			}()
			meet(team, func(member int) {
				if member == culprit {
					panic(member)
				}
			})
		}()
		time.Sleep(20 * spinTime)
	}
}
