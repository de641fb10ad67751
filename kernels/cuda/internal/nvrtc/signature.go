package nvrtc

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ianlancetaylor/demangle"
)

// A Kernel is a __global__ function.
type Kernel struct {
	// Name is as in the source, and Symbol as in the cubin.
	Name, Symbol string
	// Params are C types with typedefs resolved, such as "const float *".
	Params []string
	// NeedsShared is set if it uses an extern __shared__ array, whose size a launch gives.
	NeedsShared bool
}

var entry = regexp.MustCompile(`(?m)^[.\w ]*\.entry\s+([\w$]+)`)

func entrySymbols(ptx string) []string {
	var symbols []string
	for _, match := range entry.FindAllStringSubmatch(ptx, -1) {
		symbols = append(symbols, match[1])
	}
	return symbols
}

var externShared = regexp.MustCompile(`(?m)^\.extern \.shared .* ([\w$]+)\[\];`)

// needsShared reports whether a kernel has an extern __shared__ array as an operand.
func needsShared(ptx, symbol string) bool {
	_, body, _ := strings.Cut(ptx, ".entry "+symbol+"(")
	body, _, _ = strings.Cut(body, "\n}\n")
	return slices.ContainsFunc(externShared.FindAllStringSubmatch(ptx, -1), func(array []string) bool {
		return regexp.MustCompile(`[ \[]` + regexp.QuoteMeta(array[1]) + `[;+\]]`).MatchString(body)
	})
}

func isMangled(symbol string) bool { return strings.HasPrefix(symbol, "_Z") }

// signatureExpression names an instance of the prelude's template for an extern "C" kernel.
func signatureExpression(symbol string) string { return "kiln_signature<decltype(" + symbol + ")>" }

// describe reads a kernel's name and types from its symbol or, if that is not
// mangled, from the symbol of its signatureExpression.
func describe(symbol, signature string) (Kernel, error) {
	k := Kernel{Name: symbol, Symbol: symbol}
	if isMangled(symbol) {
		signature = symbol
	}
	tree, err := demangle.ToAST(signature)
	typed, ok := tree.(*demangle.Typed)
	if err != nil || !ok {
		return k, fmt.Errorf("cannot tell the parameters of kernel %s", symbol)
	}
	kind := typed.Type
	if isMangled(symbol) {
		k.Name = strings.ReplaceAll(demangle.ASTToString(typed.Name), "(anonymous namespace)::", "")
	} else if instance, ok := typed.Name.(*demangle.Template); ok {
		kind = instance.Args[0]
	}
	function, ok := kind.(*demangle.FunctionType)
	if !ok {
		return k, fmt.Errorf("cannot tell the parameters of kernel %s", k.Name)
	}
	for _, param := range function.Args {
		k.Params = append(k.Params, respell(demangle.ASTToString(param)))
	}
	return k, nil
}

// respell turns "float const*" into "const float *".
func respell(param string) string {
	pointee, rest, pointer := strings.Cut(param, "*")
	if !pointer {
		return param
	}
	if base, constant := strings.CutSuffix(pointee, " const"); constant {
		pointee = "const " + base
	}
	return pointee + " *" + rest
}
