package torchfile

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"kiln/ops/internal/array"
)

// A pickle is a program for a stack machine that builds one Python value. This reader knows
// the instructions that build plain data. Where Python would import and call a function,
// it consults the short list in objects.go.
//
// Values are nil, bool, int, string, tuple, *list, *dict, opaque, and those of objects.go.
type (
	tuple []any
	list  struct{ items []any }
	dict  struct{ keys, values []any }
	// opaque is a value that nothing here needs, such as a float.
	opaque struct{}
)

// maxInstructions bounds the memory that a pickle can take. A tensor needs about 40.
const maxInstructions = 1 << 23

type unpickler struct {
	in    *bufio.Reader
	stack []any
	marks []int // the stack's heights at each open MARK
	memo  map[int]any
	// elements, unless it is nil, learns the type of each storage by its key.
	elements map[string]array.Element
	err      error // the first failure
}

// unpickle reads one pickle from in, and nothing after it.
func unpickle(in *bufio.Reader, elements map[string]array.Element) (any, error) {
	u := &unpickler{in: in, memo: map[int]any{}, elements: elements}
	for range maxInstructions {
		const stop = '.'
		if code := byte(u.unsigned(1)); code != stop {
			u.execute(code)
		} else if result := u.pop(); u.err == nil {
			return result, nil
		}
		if u.err != nil {
			return nil, u.err
		}
	}
	return nil, fmt.Errorf("has a pickle of more than %d instructions, which no state dict needs", maxInstructions)
}

// execute runs one instruction. The names are those of Python's pickletools.
func (u *unpickler) execute(code byte) {
	switch code {
	case 0x80: // PROTO
		u.skip(1)
	case 0x95: // FRAME
		u.skip(8)
	case '(': // MARK
		u.marks = append(u.marks, len(u.stack))
	case 'N': // NONE
		u.push(nil)
	case 0x88, 0x89: // NEWTRUE, NEWFALSE
		u.push(code == 0x88)
	case 'K': // BININT1
		u.push(u.unsigned(1))
	case 'M': // BININT2
		u.push(u.unsigned(2))
	case 'J': // BININT
		u.push(u.signed(4))
	case 0x8a: // LONG1
		u.push(u.signed(u.unsigned(1)))
	case 'G': // BINFLOAT
		u.skip(8)
		u.push(opaque{})
	case 'U', 0x8c: // SHORT_BINSTRING, SHORT_BINUNICODE
		u.push(u.text(u.unsigned(1)))
	case 'T', 'X': // BINSTRING, BINUNICODE
		u.push(u.text(u.unsigned(4)))
	case ')', 0x85, 0x86, 0x87: // EMPTY_TUPLE, TUPLE1 to TUPLE3
		u.push(tuple(u.popLast(strings.IndexByte(")\x85\x86\x87", code))))
	case 't': // TUPLE
		u.push(tuple(u.popToMark()))
	case ']': // EMPTY_LIST
		u.push(&list{})
	case 'a': // APPEND
		u.extend(u.popLast(1))
	case 'e': // APPENDS
		u.extend(u.popToMark())
	case '}': // EMPTY_DICT
		u.push(&dict{})
	case 's': // SETITEM
		u.setItems(u.popLast(2))
	case 'u': // SETITEMS
		u.setItems(u.popToMark())
	case 'q': // BINPUT
		u.memo[u.unsigned(1)] = u.top()
	case 'r': // LONG_BINPUT
		u.memo[u.unsigned(4)] = u.top()
	case 0x94: // MEMOIZE
		u.memo[len(u.memo)] = u.top()
	case 'h': // BINGET
		u.recall(u.unsigned(1))
	case 'j': // LONG_BINGET
		u.recall(u.unsigned(4))
	case 'c': // GLOBAL
		u.pushResult(findGlobal(u.line(), u.line()))
	case 0x93: // STACK_GLOBAL
		name, _ := u.pop().(string)
		module, _ := u.pop().(string)
		u.pushResult(findGlobal(module, name))
	case 'R': // REDUCE
		arguments, _ := u.pop().(tuple)
		u.pushResult(call(u.pop(), arguments))
	case 'b': // BUILD, which gives a state dict the versions of its layers
		u.pop()
	case 'Q': // BINPERSID
		s, err := findStorage(u.pop())
		if u.pushResult(s, err); u.elements != nil {
			u.elements[s.key] = s.element
		}
	default:
		u.fail(fmt.Errorf("is damaged, or holds more than tensors and plain data: its pickle has the instruction %#x", code))
	}
}

var errDamaged = errors.New("has a damaged pickle")

func (u *unpickler) fail(err error) {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("is truncated: it ends inside its pickle")
	}
	if u.err == nil {
		u.err = err
	}
}

func (u *unpickler) skip(n int) {
	_, err := u.in.Discard(n)
	u.fail(err)
}

// unsigned reads a little-endian number of up to 8 bytes.
func (u *unpickler) unsigned(size int) int {
	var bytes [8]byte
	_, err := io.ReadFull(u.in, bytes[:size])
	u.fail(err)
	return int(binary.LittleEndian.Uint64(bytes[:]))
}

func (u *unpickler) signed(size int) any {
	if size > 8 {
		u.skip(size)
		return opaque{}
	}
	unused := 64 - 8*size
	return u.unsigned(size) << unused >> unused
}

// text allocates as it reads, since the length may be false.
func (u *unpickler) text(length int) string {
	data, err := io.ReadAll(io.LimitReader(u.in, int64(length)))
	if u.fail(err); len(data) < length {
		u.fail(io.EOF)
	}
	return string(data)
}

func (u *unpickler) line() string {
	line, err := u.in.ReadSlice('\n')
	u.fail(err)
	return strings.TrimSuffix(string(line), "\n")
}

func (u *unpickler) push(value any) { u.stack = append(u.stack, value) }

func (u *unpickler) pushResult(value any, err error) {
	u.fail(err)
	u.push(value)
}

func (u *unpickler) top() any {
	if len(u.stack) == 0 {
		u.fail(errDamaged)
		return nil
	}
	return u.stack[len(u.stack)-1]
}

func (u *unpickler) pop() any {
	defer u.popLast(1)
	return u.top()
}

func (u *unpickler) popLast(n int) []any {
	if n < 0 || n > len(u.stack) {
		u.fail(errDamaged)
		return nil
	}
	values := slices.Clone(u.stack[len(u.stack)-n:])
	u.stack = u.stack[:len(u.stack)-n]
	return values
}

func (u *unpickler) popToMark() []any {
	if len(u.marks) == 0 {
		u.fail(errDamaged)
		return nil
	}
	mark := u.marks[len(u.marks)-1]
	u.marks = u.marks[:len(u.marks)-1]
	return u.popLast(len(u.stack) - mark)
}

func (u *unpickler) recall(index int) {
	value, ok := u.memo[index]
	if u.push(value); !ok {
		u.fail(errDamaged)
	}
}

func (u *unpickler) extend(items []any) {
	if l, ok := u.top().(*list); ok {
		l.items = append(l.items, items...)
	} else {
		u.fail(errDamaged)
	}
}

// setItems takes keys and values in turn.
func (u *unpickler) setItems(items []any) {
	d, ok := u.top().(*dict)
	if !ok || len(items)%2 != 0 {
		u.fail(errDamaged)
		return
	}
	for pair := range slices.Chunk(items, 2) {
		d.keys, d.values = append(d.keys, pair[0]), append(d.values, pair[1])
	}
}
