package ptx

import (
	"regexp"
	"strings"
)

// Formulas holds the PTX that nvcc made of src/formulas.cu, so that a fused op is the very
// code that the op runs alone.
type Formulas struct {
	// bodies are the short functions, which are pasted in, by name.
	bodies map[string]string
	// long are the functions that those call, each with the tables that it needs.
	long []function
	// tables are the constants of the long functions.
	tables string
}

type function struct{ name, text string }

var (
	functionText = regexp.MustCompile(`(?ms)^\.func\s+\([^)]*\) (\w+)\([^)]*\)\n(\{\n.*?^\})`)
	tableText    = regexp.MustCompile(`(?m)^\.global .*\n`)
	readArgument = regexp.MustCompile(`ld\.param\.\w(\d+)\s+(%\w+), \[\w+_param_(\d)\]`)
	writeResult  = regexp.MustCompile(`st\.param\.\w(\d+)\s+\[func_retval0(?:\+0)?\]`)
	remark       = regexp.MustCompile(`\s*//.*|\n\s*ret;`)
)

// ParseFormulas takes the text of the compiled file.
func ParseFormulas(text string) *Formulas {
	f := &Formulas{bodies: map[string]string{}, tables: strings.Join(tableText.FindAllString(text, -1), "")}
	for _, match := range functionText.FindAllStringSubmatch(text, -1) {
		name, body := match[1], match[2]
		if strings.HasPrefix(name, "long_") {
			f.long = append(f.long, function{name, match[0] + "\n"})
			continue
		}
		body = readArgument.ReplaceAllString(remark.ReplaceAllString(body, ""), "mov.b$1 $2, #$3")
		f.bodies[name] = writeResult.ReplaceAllString(body, "mov.b$1 #result") + "\n"
	}
	return f
}

// paste returns a block that sets result to the named function of a, b, c, alpha and beta.
// Its labels end in the result's name, which no other block has.
func (f *Formulas) paste(name, result string, arguments [5]string) string {
	body := strings.ReplaceAll(f.bodies[name], "$L__", "$L_"+result[1:]+"_")
	for i, argument := range arguments {
		body = strings.ReplaceAll(body, "#"+literal(i), argument)
	}
	return strings.ReplaceAll(body, "#result", result)
}

// definitions returns the long functions that code calls.
func (f *Formulas) definitions(code string) (text string) {
	for _, long := range f.long {
		if strings.Contains(code, long.name) {
			text += long.text
		}
	}
	if text == "" {
		return ""
	}
	return f.tables + text
}
