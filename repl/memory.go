package repl

import (
	"cmp"
	"fmt"
	"go/types"
	"reflect"
	"slices"
	"strings"

	"kiln/ops"
	"kiln/repl/internal/assist"
	"kiln/repl/internal/cell"
	"kiln/repl/internal/engine"
	"kiln/repl/internal/reach"
	"kiln/repl/internal/render"
	"kiln/repl/internal/screen"
)

// A holding is the memory that one variable keeps alive.
type holding struct {
	engine.Variable
	host     int64
	storages map[uint64]int64 // the bytes of each, for its tensors and their gradients
	device   int64            // their sum
}

func holdingOf(v engine.Variable) holding {
	h := holding{Variable: v, host: int64(v.Value.Type().Size()), storages: map[uint64]int64{}}
	counted := map[uintptr]bool{}
	count := func(v reflect.Value, bytes uintptr) {
		if address := uintptr(v.UnsafePointer()); address != 0 && !counted[address] {
			h.host, counted[address] = h.host+int64(bytes), true
		}
	}
	reach.Walk(v.Value, func(v reflect.Value, _ reach.Field) bool {
		switch t := v.Type(); {
		case t == reflect.TypeFor[*ops.Tensor]():
			h.addTensor(v.Interface().(*ops.Tensor))
			return false
		case t.Kind() == reflect.String:
			count(v, uintptr(v.Len()))
		case t.Kind() == reflect.Pointer:
			count(v, t.Elem().Size())
		case t.Kind() == reflect.Slice:
			count(v, uintptr(v.Cap())*t.Elem().Size())
		case t.Kind() == reflect.Map:
			count(v, uintptr(v.Len())*(t.Key().Size()+t.Elem().Size()))
		}
		return !reach.IsSystem(v.Type())
	})
	return h
}

func (h *holding) addTensor(t *ops.Tensor) {
	if t == nil || reflect.ValueOf(t).Elem().IsZero() {
		return
	}
	if id, bytes := t.Storage(); h.storages[id] == 0 && bytes > 0 {
		h.storages[id], h.device = bytes, h.device+bytes
		h.addTensor(t.Grad())
	}
}

// holdings returns what each variable holds, oldest first.
func (s *Session) holdings() (all []holding) {
	for _, v := range s.engine.Load().Scope().Variables() {
		all = append(all, holdingOf(v))
	}
	return all
}

func (r run) vars(part cell.Part) ([]any, error) {
	if part.Text() != "" {
		return nil, misuse(part)
	}
	return nil, r.call(r.ctx, func() {
		table := render.Table{Header: []string{"Name", "Type", "Value", "Tensors", "Host"}}
		marks := r.declared.earlier.Marks(r.engine.Load().Scope().Variables())
		if len(marks) > 0 {
			table.Header = append(table.Header, "Stale")
		}
		for _, h := range r.holdings() {
			table.Rows = append(table.Rows, []string{
				h.Name, types.TypeString(h.Type, assist.Qualify), h.glance(), bytesOrBlank(h.device), render.Bytes(h.host), marks[h.Name],
			}[:len(table.Header)])
		}
		if len(table.Rows) == 0 {
			table = render.Table{Title: "There are no variables."}
		}
		screen.Show(table)
	})
}

// glance describes the value in a few words, and reads nothing from the device.
func (h holding) glance() string {
	t, isTensor := h.Value.Interface().(*ops.Tensor)
	switch kind := h.Value.Kind(); {
	case isTensor && h.device > 0:
		return fmt.Sprintf("%v %v", t.Shape(), t.DType())
	case h.device > 0:
		return "holds " + counted(len(h.storages), "tensor")
	case (kind == reflect.Slice || kind == reflect.Array || kind == reflect.Map) && h.Value.Len() > 8:
		return "len " + render.Count(int64(h.Value.Len()))
	}
	return render.Brief(h.Value.Interface())
}

func bytesOrBlank(n int64) string {
	if n == 0 {
		return ""
	}
	return render.Bytes(n)
}

func (r run) mem(part cell.Part) ([]any, error) {
	if part.Text() != "" {
		return nil, misuse(part)
	}
	return nil, r.call(r.ctx, func() { screen.Show(r.memoryTable()) })
}

// memoryTable lists the holders of device memory, largest first. Memory that
// variables share is charged to the oldest, so that the rows add up.
func (s *Session) memoryTable() render.Table {
	type row struct {
		name, note string
		bytes      int64
	}
	var rows []row
	owners, named := map[uint64]string{}, int64(0)
	for _, h := range s.holdings() {
		own, sharers := int64(0), []string(nil)
		for id, bytes := range h.storages {
			if owner, taken := owners[id]; taken {
				sharers = append(sharers, owner)
			} else {
				owners[id], own = h.Name, own+bytes
			}
		}
		note := ""
		if slices.Sort(sharers); len(sharers) > 0 {
			note = fmt.Sprintf("shares %s with %s", render.Bytes(h.device-own), strings.Join(slices.Compact(sharers), ", "))
		}
		if h.device > 0 {
			rows, named = append(rows, row{h.Name, note, own}), named+own
		}
	}
	inUse, stats := ops.MemoryInUse(), ops.Memory()
	if inUse > named {
		rows = append(rows, row{"(unnamed)", "saved for Backward, in closures, or rounding", inUse - named})
	}
	slices.SortStableFunc(rows, func(a, b row) int { return cmp.Compare(b.bytes, a.bytes) })
	table := render.Table{
		Title: fmt.Sprintf("%s: %s in use, %s cached, %s at the peak, of %s", ops.Device(),
			render.Bytes(inUse), render.Bytes(stats.Reserved-inUse), render.Bytes(stats.Peak), render.Bytes(stats.Capacity)),
	}
	for _, r := range rows {
		table.Rows = append(table.Rows, []string{r.name, render.Bytes(r.bytes), r.note})
		table.Shares = append(table.Shares, float64(r.bytes)/float64(inUse))
	}
	return table
}
