package simulation

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/testenv"
)

// An actor is a coroutine that sends requests, and yields the delays between them.
type actor struct {
	startsAt time.Duration // since midnight
	script   iter.Seq[time.Duration]
}

// A sleepFunc suspends an actor for a simulated duration. It is the yield
// function of the actor's script, and always returns true.
type sleepFunc = func(time.Duration) bool

// runActors runs all actors to completion in the order of simulated time, and
// sets clock before each step.
func runActors(clock *testenv.Clock, actors []actor) {
	type task struct {
		wakesAt time.Duration
		resume  func() (time.Duration, bool)
	}
	var sleeping []task // sorted by wakesAt
	slices.SortStableFunc(actors, func(a, b actor) int { return cmp.Compare(a.startsAt, b.startsAt) })
	for len(actors) > 0 || len(sleeping) > 0 {
		var next task
		if len(sleeping) > 0 && (len(actors) == 0 || sleeping[0].wakesAt <= actors[0].startsAt) {
			next, sleeping = sleeping[0], sleeping[1:]
		} else {
			resume, _ := iter.Pull(actors[0].script) // stop is not needed: every script runs to completion
			next, actors = task{actors[0].startsAt, resume}, actors[1:]
		}
		clock.Set(weirtest.StartTime.Add(next.wakesAt))
		if delay, running := next.resume(); running {
			next.wakesAt += delay
			i, _ := slices.BinarySearchFunc(sleeping, next, func(a, b task) int { return cmp.Compare(a.wakesAt, b.wakesAt) })
			sleeping = slices.Insert(sleeping, i, next)
		}
	}
}
