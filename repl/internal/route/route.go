// Package route says where a goroutine's output belongs: under the cell that started the
// goroutine, however much later it prints, or inside the widget whose function it is running.
package route

import (
	"kiln/internal/scope"
	"kiln/repl/wire"
)

// A Route is a destination for output. The zero Route leads to the latest cell.
type Route struct {
	Origin wire.Origin
	Sink   Sink // if not nil, it takes the output in place of the front
}

// A Sink takes streams, displays and requests to clear.
type Sink interface{ Capture(wire.Output) }

var routes = scope.NewKey[Route]()

// Current returns the calling goroutine's route.
func Current() Route { return routes.Get() }

// Enter makes r the route of the calling goroutine until leave is called, and of those that it starts meanwhile.
func (r Route) Enter() (leave func()) { return routes.Enter(r) }

// Send marks output with the route's cell and passes it to send, unless the route's sink takes it.
func (r Route) Send(send func(wire.Output), output wire.Output) {
	if r.Sink != nil {
		r.Sink.Capture(output)
		return
	}
	switch o := output.(type) {
	case wire.Stream:
		o.Origin = r.Origin
		output = o
	case wire.Display:
		o.Origin = r.Origin
		output = o
	case wire.Clear:
		o.Origin = r.Origin
		output = o
	}
	send(output)
}
