package scope

// forks has, for the slot of each key that bookmarks keep, the function that copies its value.
var forks = map[int]func(any) any{}

// Bookmarked marks k as a setting that decides what a model computes, such as the edits in
// force, and returns k. Call it while packages are initialized. fork returns a copy of a value
// that later use of the original leaves unchanged. It is nil if values never change.
func (k Key[T]) Bookmarked(fork func(T) T) Key[T] {
	forks[k.slot] = func(value any) any {
		if value, ok := value.(T); ok && fork != nil {
			return fork(value)
		}
		return value
	}
	return k
}

// A Bookmark holds the settings that are needed to run a computation again later.
type Bookmark struct{ values map[int]any }

// NewBookmark notes the calling goroutine's value of each bookmarked key.
func NewBookmark() Bookmark {
	b, current := Bookmark{map[int]any{}}, newFrame(Current().frame)
	for slot, fork := range forks {
		b.values[slot] = fork(current.values[slot])
	}
	return b
}

// Enter gives the calling goroutine the values in b, until it calls leave. Its other settings,
// such as how it is interrupted and where its output goes, stay as they are.
func (b Bookmark) Enter() (leave func()) {
	next := newFrame(Current().frame)
	for slot, fork := range forks {
		next.values[slot] = fork(b.values[slot])
	}
	return Scope{next}.Enter()
}
