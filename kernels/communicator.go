package kernels

// A Communicator joins the devices of several processes, the ranks. Package mpi has one for CPUs and
// package cuda one for GPUs. Every rank must make the same calls in the same order. After an error it is beyond use.
type Communicator interface {
	// Exchange gives each rank every rank's message, joined in the order of the ranks. All have one length,
	// of at most MaxMessage. It does not wait for the device's work. If patient is set it never times out.
	Exchange(message []byte, patient bool) ([]byte, error)
	// Start begins a collective after earlier work. Its memory must not be used before Finish.
	Start(c Collective) error
	// Finish makes later work wait for the collectives that were started. If a bad index keeps one
	// rank's updates from running (see Optimizing), it then keeps every rank's.
	Finish() error
	// Close leaves the job. All ranks call it.
	Close() error
}

// MaxMessage is the most bytes that a rank can give to Exchange.
const MaxMessage = 16 << 10

// A Collective changes the same span on every rank, in place.
type Collective struct {
	Kind CollectiveKind
	// Span is Float32 or Int64 for a reduction, and of any type otherwise.
	Span Span
	Root int // of a Broadcast
}

// CollectiveKind says what a Collective leaves in its span.
type CollectiveKind uint8

// The kinds of collective.
const (
	AllSum    CollectiveKind = iota // the sum over the ranks
	AllMax                          // their maximum
	AllMin                          // their minimum
	AllGather                       // in each of as many equal parts as there are ranks, what that rank had there
	Broadcast                       // what Root had
)
