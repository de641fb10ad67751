package simulator

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A module is PTX text, cut into functions. A kernel is compiled when it is looked up.
type module struct {
	functions map[string]function
	// variables are the declarations outside functions, by name.
	variables map[string]variable
}

type function struct {
	results, parameters []variable
	// directives stand between the parameters and the body.
	directives, body string
}

// A variable is a declaration in one of the state spaces.
type variable struct {
	space, name, values string
	align, size         int
	// dynamic is set for an array with no size.
	dynamic bool
}

var (
	comment      = regexp.MustCompile(`//.*`)
	header       = regexp.MustCompile(`\.version (\S+)\s+\.target sm_(\d+)`)
	functionHead = regexp.MustCompile(`^\.(?:entry|func)\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?([^{;]*)([{;])`)
	declaration  = regexp.MustCompile(`\.(param|shared|local|global|const)\s+(?:\.align (\d+)\s+)?\.[a-z]+(\d+)\s+([\w$]+)(\[\d*\])?(?:\s*=\s*\{([^}]*)\})?`)
)

func parseModule(text string) *module {
	text = comment.ReplaceAllString(text, "")
	if h := header.FindStringSubmatch(text); h == nil {
		fail(invalidPTX, "the simulator runs only PTX")
	} else if h[1] > newestPTX || number(h[2]) > capability {
		fail(unsupportedPTX, "the driver takes PTX up to %s for sm_%d, got %s for sm_%s", newestPTX, capability, h[1], h[2])
	}
	m := &module{map[string]function{}, map[string]variable{}}
	for text != "" {
		start := len(text)
		for _, keyword := range []string{".entry", ".func"} {
			if i := strings.Index(text[:start], keyword); i >= 0 {
				start = i
			}
		}
		for _, v := range variablesIn(text[:start]) {
			m.variables[v.name] = v
		}
		head := functionHead.FindStringSubmatch(text[start:])
		if head == nil {
			break
		}
		if text = text[start+len(head[0]):]; head[5] == "{" {
			end := closingBrace(text)
			m.functions[head[2]], text = function{variablesIn(head[1]), variablesIn(head[3]), head[4], text[:end]}, text[end:]
		}
	}
	return m
}

// closingBrace finds the end of a block, given the text after its opening brace.
func closingBrace(text string) int {
	depth := 0
	for i := range len(text) {
		switch text[i] {
		case '{':
			depth++
		case '}':
			if depth--; depth < 0 {
				return i
			}
		}
	}
	fail(invalidPTX, "a brace is not closed")
	return 0
}

func variablesIn(text string) (all []variable) {
	for _, d := range declaration.FindAllStringSubmatch(text, -1) {
		v := variable{space: d[1], name: d[4], values: d[6], size: int(number(d[3])) / 8, dynamic: d[5] == "[]"}
		if v.align = v.size; d[2] != "" {
			v.align = int(number(d[2]))
		}
		if count := strings.Trim(d[5], "[]"); count != "" {
			v.size *= int(number(count))
		}
		all = append(all, v)
	}
	return all
}

// number returns the bits of a literal.
func number(text string) uint64 {
	text = strings.TrimSuffix(strings.TrimSpace(text), "U")
	if len(text) > 2 && text[0] == '0' && strings.ContainsRune("fFdD", rune(text[1])) {
		text = "0x" + text[2:]
	}
	digits, negative := strings.CutPrefix(text, "-")
	value, err := strconv.ParseUint(digits, 0, 64)
	if err != nil {
		fail(invalidPTX, "%q is neither declared nor a number", text)
	}
	if negative {
		return -value
	}
	return value
}

// A kernel is an entry, compiled. The functions that it calls are inlined.
type kernel struct {
	name string
	code []instruction
	// registers counts those that code uses. constants gives the registers that hold its literals.
	registers int
	constants map[uint64]int

	parameters                  []struct{ offset, size int }
	parameterBytes, localBytes  int
	staticShared, allowedShared int
	// dynamicShared is the register that holds where dynamic shared memory starts.
	dynamicShared, mostThreads int
}

// specials are the first registers of every kernel, in this order.
var specials = strings.Fields(`%tid.x %tid.y %tid.z %ntid.x %ntid.y %ntid.z %ctaid.x %ctaid.y %ctaid.z
	%nctaid.x %nctaid.y %nctaid.z %laneid _`)

// A compiler builds a kernel.
type compiler struct {
	*kernel
	*module
	memory *memory
	// scopes give the register of each name, innermost last. That of a variable holds its address.
	scopes []map[string]int
	// labels are those of the function being compiled.
	labels map[string]*int
}

var threadLimit = regexp.MustCompile(`\.(?:max|req)ntid (\d+)`)

func (m *module) compile(name string, global *memory) *kernel {
	f, ok := m.functions[name]
	if !ok {
		fail(notFound, "the module has no kernel %s", name)
	}
	k := &kernel{name: name, constants: map[uint64]int{}, mostThreads: mostThreads}
	c := &compiler{kernel: k, module: m, memory: global, scopes: []map[string]int{{}}}
	for _, special := range specials {
		c.scopes[0][special] = c.newRegister()
	}
	k.dynamicShared = c.newRegister()
	for _, p := range f.parameters {
		offset := place(&k.parameterBytes, p)
		k.parameters = append(k.parameters, struct{ offset, size int }{offset, p.size})
		c.scopes[0][p.name] = c.constant(uint64(parameterBase + offset))
	}
	if limit := threadLimit.FindStringSubmatch(f.directives); limit != nil {
		k.mostThreads = int(number(limit[1]))
	}
	c.body(f.body, map[string]int{})
	k.code = append(k.code, instruction{flow: exits, guard: -1})
	if k.allowedShared = defaultSharedBytes - k.staticShared; k.allowedShared < 0 || k.parameterBytes > mostParameterBytes {
		fail(invalidPTX, "%s has %d bytes of parameters and %d of static shared memory", name, k.parameterBytes, k.staticShared)
	}
	return k
}

// place makes room for v after the used bytes, and returns its offset.
func place(used *int, v variable) int {
	offset := (*used + v.align - 1) / v.align * v.align
	*used = offset + v.size
	return offset
}

func (c *compiler) newRegister() int {
	c.registers++
	return c.registers - 1
}

func (c *compiler) constant(bits uint64) int {
	if _, known := c.constants[bits]; !known {
		c.constants[bits] = c.newRegister()
	}
	return c.constants[bits]
}

// declare makes room for v, and returns the register that holds its address.
func (c *compiler) declare(v variable) int {
	switch {
	case v.dynamic:
		return c.dynamicShared
	case v.space == "shared":
		return c.constant(uint64(sharedBase + place(&c.staticShared, v)))
	case v.space == "local" || v.space == "param":
		return c.constant(uint64(localBase + place(&c.localBytes, v)))
	}
	table := c.memory.allocate(v.size) // nvcc gives the values of every table as bytes.
	clear(table.data)
	for i, value := range splitOperands(v.values) {
		table.data[i] = byte(number(value))
	}
	return c.constant(table.start)
}

// operand returns the register that holds a name's value, or a literal.
func (c *compiler) operand(name string) int {
	numbered := strings.TrimRight(name, "0123456789") + "<"
	for _, scope := range slices.Backward(c.scopes) {
		if r, ok := scope[name]; ok {
			return r
		}
		if _, ok := scope[numbered]; ok { // Of a range such as %r<900>, only those in use get room.
			scope[name] = c.newRegister()
			return scope[name]
		}
	}
	if v, ok := c.variables[name]; ok {
		c.scopes[0][name] = c.declare(v)
		return c.scopes[0][name]
	}
	return c.constant(number(name))
}

// label returns where the position of a label will be, once it has been met.
func (c *compiler) label(name string) *int {
	if c.labels[name] == nil {
		c.labels[name] = new(math.MaxInt)
	}
	return c.labels[name]
}

// returnLabel stands for the end of a function.
const returnLabel = ""

// body compiles a function, given the registers that hold the addresses of its parameters.
func (c *compiler) body(text string, parameters map[string]int) {
	outerScopes, outerLabels := c.scopes, c.labels
	c.scopes, c.labels = []map[string]int{c.scopes[0], parameters}, map[string]*int{}
	for text = strings.TrimSpace(text); text != ""; text = strings.TrimSpace(text) {
		end := strings.IndexByte(text, ';')
		word := text[:max(0, strings.IndexAny(text, ": \t\n"))]
		switch {
		case text[0] == '{':
			c.scopes, end = append(c.scopes, map[string]int{}), 0
		case text[0] == '}':
			c.scopes, end = c.scopes[:len(c.scopes)-1], 0
		case text[len(word)] == ':' && !strings.Contains(word, "."):
			*c.label(word), end = len(c.code), len(word)
		case end < 0:
			fail(invalidPTX, "%q has no semicolon", text)
		default:
			c.statement(text[:end])
		}
		text = text[end+1:]
	}
	*c.label(returnLabel) = len(c.code)
	for name, position := range c.labels {
		if *position == math.MaxInt {
			fail(invalidPTX, "the label %s is not defined", name)
		}
	}
	c.scopes, c.labels = outerScopes, outerLabels
}

// cutWord splits text at its first space.
func cutWord(text string) (word, rest string) {
	if i := strings.IndexAny(text, " \t\n"); i >= 0 {
		return text[:i], strings.TrimSpace(text[i:])
	}
	return text, ""
}

func (c *compiler) statement(text string) {
	scope, in := c.scopes[len(c.scopes)-1], instruction{text: text, guard: -1}
	word, rest := cutWord(text)
	if guard, ok := strings.CutPrefix(word, "@"); ok {
		guard, in.negated = strings.CutPrefix(guard, "!")
		in.guard = c.operand(guard)
		word, rest = cutWord(rest)
	}
	switch {
	case word == ".reg":
		_, rest = cutWord(rest)
		for _, name := range splitOperands(rest) {
			if prefix, _, isRange := strings.Cut(name, "<"); isRange {
				name = prefix + "<"
			}
			scope[name] = c.newRegister()
		}
	case word[0] == '.':
		for _, v := range variablesIn(text) {
			scope[v.name] = c.declare(v)
		}
	case strings.HasPrefix(word, "call"):
		c.inline(splitOperands(rest))
	default:
		c.decode(&in, strings.Split(word, "."), splitOperands(rest))
		c.code = append(c.code, in)
	}
}

// inline compiles a call, whose operands are its results if it has any, its function and its arguments.
func (c *compiler) inline(operands []string) {
	var actuals []string
	var callee function
	for _, operand := range operands {
		if operand[0] == '(' {
			actuals = append(actuals, splitOperands(strings.Trim(operand, "()"))...)
		} else if callee = c.functions[operand]; callee.body == "" {
			fail(invalidPTX, "the function %s is not defined", operand)
		}
	}
	parameters := map[string]int{}
	for i, formal := range slices.Concat(callee.results, callee.parameters) {
		parameters[formal.name] = c.operand(actuals[i])
	}
	c.body(callee.body, parameters)
}

// splitOperands cuts at the commas that are outside brackets.
func splitOperands(text string) (operands []string) {
	depth, start := 0, 0
	for i, r := range text + "," {
		switch {
		case r == '{' || r == '(':
			depth++
		case r == '}' || r == ')':
			depth--
		case r == ',' && depth == 0:
			if operand := strings.TrimSpace(text[start:i]); operand != "" {
				operands = append(operands, operand)
			}
			start = i + 1
		}
	}
	return operands
}
