// Package configfile reads the JSON configurations that come with trained models, so
// that each field is honoured, known not to matter, or refused by name.
//
// A reader says what it does with every field that it knows, and then asks for the errors:
//
//	c.Take("hidden_size", &config.Width)
//	c.Require("hidden_act", "silu", "swish")
//	c.Ignore("initializer_range", "use_cache")
//	err := c.Done()
package configfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"kiln/ops/internal/binfile"
	"kiln/ops/internal/hub"
)

// maxSize is in bytes. The largest tokenizers take about 35 MB.
const maxSize = 256 << 20

// Text returns the content of a text file, in UTF-8 and with no byte order mark.
func Text(path string) ([]byte, error) {
	return binfile.With(path, func(f *binfile.File) ([]byte, error) {
		if f.Size() > maxSize {
			return nil, f.Errorf("has %d bytes; the limit is %d", f.Size(), maxSize)
		}
		if f.Kind() == binfile.WebPage {
			return nil, f.IsNot("the file itself")
		}
		text, err := io.ReadAll(transform.NewReader(f, unicode.BOMOverride(transform.Nop)))
		if err != nil {
			return nil, f.Errorf("%w", err)
		}
		return text, nil
	})
}

// notFinite matches the values that Python writes though JSON has no such numbers.
var notFinite = regexp.MustCompile(`(?m)(: *|^\s*)(-?Infinity|NaN)(,|\s*[\]}]|\r?$)`)

// Unmarshal is json.Unmarshal for what Python writes: Infinity and NaN become strings.
func Unmarshal(text []byte, value any) error {
	err := json.Unmarshal(text, value)
	if _, malformed := errors.AsType[*json.SyntaxError](err); malformed {
		return json.Unmarshal(notFinite.ReplaceAll(text, []byte(`$1"$2"$3`)), value)
	}
	return err
}

// Decode is [Unmarshal] of the file at path.
func Decode(path string, value any) error {
	text, err := Text(path)
	if err != nil {
		return err
	}
	if err := Unmarshal(text, value); err != nil {
		return fmt.Errorf("%s: is not the JSON that was expected: %w", path, err)
	}
	return nil
}

// DecodeIfThere is [Decode] of a file of source. If there is none, it leaves value as it is.
func DecodeIfThere(source *hub.Source, name string, value any) error {
	path, err := source.File(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return Decode(path, value)
}

// A Config is a JSON object whose fields are being dealt with.
type Config struct {
	file, prefix string
	fields       map[string]json.RawMessage
	dealtWith    map[string]bool
	strict       bool
	inner        []*Config
	faults       []string
}

// Read returns the configuration in a file of source. If there is none, the error is an fs.ErrNotExist.
func Read(source *hub.Source, name string) (*Config, error) {
	path, err := source.File(name)
	if err != nil {
		return nil, err
	}
	c := &Config{file: path, dealtWith: map[string]bool{}}
	return c, Decode(path, &c.fields)
}

// Has reports whether the field is there and is not null.
func (c *Config) Has(name string) bool { return c.fields[name] != nil && !c.IsNull(name) }

// IsNull reports whether the field is there as null.
func (c *Config) IsNull(name string) bool { return string(c.fields[name]) == "null" }

// IsObject reports whether the field holds an object.
func (c *Config) IsObject(name string) bool { return bytes.HasPrefix(c.fields[name], []byte("{")) }

// Take honours a field: it decodes it into what target points to, which keeps its
// default if the field is absent or null. It reports whether it set the target.
func (c *Config) Take(name string, target any) bool {
	if c.Ignore(name); !c.Has(name) {
		return false
	}
	err := json.Unmarshal(c.fields[name], target)
	if err != nil {
		c.Refuse(name, "kiln needs a value of type %s", strings.TrimPrefix(fmt.Sprintf("%T", target), "*"))
	}
	return err == nil
}

// TakeSize is Take of a number that must be positive.
func (c *Config) TakeSize(name string, target *int) bool { return takePositive(c, name, target) }

// TakePositive is TakeSize for a number that need not be whole.
func (c *Config) TakePositive(name string, target *float64) bool {
	return takePositive(c, name, target)
}

func takePositive[T int | float64](c *Config, name string, target *T) bool {
	taken := c.Take(name, target)
	if taken && *target <= 0 {
		c.Refuse(name, "it must be positive")
	}
	return taken
}

// TakeList is Take of a field that holds a list, or one value that stands for n alike.
func TakeList[T any](c *Config, name string, n int, target *[]T) bool {
	if bytes.HasPrefix(c.fields[name], []byte("[")) {
		*target = nil
		return c.Take(name, target)
	}
	var one T
	if !c.Take(name, &one) {
		return false
	}
	*target = slices.Repeat([]T{one}, n)
	return true
}

// Require refuses a field unless it is absent, null, or one of the values that kiln implements.
func (c *Config) Require(name string, implemented ...any) {
	var value any
	if !c.Take(name, &value) {
		return
	}
	got, _ := json.Marshal(value)
	var wanted []string
	for _, v := range implemented {
		text, _ := json.Marshal(v)
		wanted = append(wanted, string(text))
	}
	if len(wanted) == 0 {
		c.Refuse(name, "kiln does not implement it")
	} else if !slices.Contains(wanted, string(got)) {
		c.Refuse(name, "kiln implements only %s", strings.Join(wanted, " or "))
	}
}

// Ignore says that fields do not change the arithmetic.
func (c *Config) Ignore(names ...string) {
	for _, name := range names {
		c.dealtWith[name] = true
	}
}

// IgnoreOthers says that no field changes the arithmetic but those that have been dealt with.
func (c *Config) IgnoreOthers() { c.Ignore(slices.Collect(maps.Keys(c.fields))...) }

// RefuseOthers has [Config.Done] refuse every field that nothing deals with, whatever its name.
func (c *Config) RefuseOthers() { c.strict = true }

// Refuse records that kiln cannot honour a field, for a reason that follows "but".
func (c *Config) Refuse(name, format string, args ...any) {
	c.Ignore(name)
	c.faults = append(c.faults, fmt.Sprintf("%s, but %s", c.describe(name), fmt.Sprintf(format, args...)))
}

func (c *Config) describe(name string) string {
	var value bytes.Buffer
	if json.Compact(&value, c.fields[name]) != nil {
		return fmt.Sprintf("%s%s is absent", c.prefix, name)
	}
	return fmt.Sprintf("%s%s is %.120s", c.prefix, name, value.String())
}

// Object returns the object in a field, which has no fields if that is absent. [Config.Done] covers it.
func (c *Config) Object(name string) *Config {
	inner := &Config{file: c.file, prefix: c.prefix + name + ".", dealtWith: map[string]bool{}}
	c.Take(name, &inner.fields)
	c.inner = append(c.inner, inner)
	return inner
}

// Architecture returns the kind of model that transformers, diffusers or timm wrote in the file, or "".
func (c *Config) Architecture() (name string) {
	for _, field := range []string{"architecture", "_class_name", "model_type"} {
		c.Take(field, &name)
	}
	return name
}

var (
	// bookkeeping matches what the libraries write for every model.
	bookkeeping = regexp.MustCompile(`^_|_version$|^(torch_)?dtype$`)
	// arithmetic matches the words that the names of fields which change a result are made of.
	arithmetic = regexp.MustCompile(`(^|[_.])(rope|rotary|alibi|position|attn|attention|heads?|norm|layernorm|eps|act|activation|bias|` +
		`scale|scaling|factor|multiplier|window|quantization|auto_map|clip|logit|softcapping|embed|embedding|embeddings|` +
		`residual|experts|stride|padding|pool|kernel|beta|sigma|shift|type)($|[_.])`)
	switchedOff = []string{"null", "false", "{}", "[]", `""`}
)

// Done returns an error that names each field that was refused. A field that nothing dealt with comes
// from a later library, or is somebody's note. It is refused too if it is set and its name speaks
// of arithmetic, and is otherwise named on standard error.
func (c *Config) Done() error {
	faults, unknown := c.review()
	if len(faults) > 0 {
		return fmt.Errorf("%s: %s", c.file, strings.Join(faults, "; "))
	}
	if len(unknown) > 0 {
		fmt.Fprintf(os.Stderr, "%s: kiln does not know, and so does not use, %s\n", c.file, strings.Join(unknown, ", "))
	}
	return nil
}

func (c *Config) review() (faults, unknown []string) {
	for _, name := range slices.Sorted(maps.Keys(c.fields)) {
		switch value := string(c.fields[name]); {
		case c.dealtWith[name] || bookkeeping.MatchString(name) || value == "null":
		case c.strict || arithmetic.MatchString(c.prefix+name) && !slices.Contains(switchedOff, value):
			c.Refuse(name, "kiln does not implement it")
		default:
			unknown = append(unknown, fmt.Sprintf("%q", c.prefix+name))
		}
	}
	faults = c.faults
	for _, inner := range c.inner {
		innerFaults, innerUnknown := inner.review()
		faults, unknown = append(faults, innerFaults...), append(unknown, innerUnknown...)
	}
	return slices.Compact(slices.Sorted(slices.Values(faults))), unknown
}
