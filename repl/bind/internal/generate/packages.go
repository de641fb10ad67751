package main

import (
	"go/types"
	"regexp"
	"slices"
	"strings"
)

// Packages that cells use with no import. No two share a name.
var (
	kilnPackages = strings.Fields(`
		kiln/ops kiln/ops/nn kiln/ops/optim kiln/ops/diffusion kiln/ops/models kiln/ops/dataset
		kiln/ops/tensorio kiln/ops/train kiln/ops/dist kiln/repl/plot kiln/repl/display kiln/repl/widget`)
	commonPackages = strings.Fields(`
		bufio bytes cmp container/heap container/list context encoding/base64 encoding/binary
		encoding/csv encoding/hex encoding/json errors fmt image image/color image/png io io/fs iter
		log log/slog maps math math/big math/bits math/cmplx math/rand net/http net/url os os/exec
		path path/filepath reflect regexp runtime slices sort strconv strings sync sync/atomic
		text/tabwriter time unicode unicode/utf8`)
)

// Packages that cells must import.
var otherPackages = strings.Fields(`
	archive/tar archive/zip compress/bzip2 compress/flate compress/gzip compress/lzw compress/zlib
	container/ring crypto crypto/aes crypto/cipher crypto/ed25519 crypto/hmac crypto/md5 crypto/rand
	crypto/sha1 crypto/sha256 crypto/sha3 crypto/sha512 crypto/subtle crypto/tls
	database/sql database/sql/driver encoding encoding/ascii85 encoding/base32 encoding/gob
	encoding/pem encoding/xml flag go/ast go/constant go/format go/parser go/printer go/scanner
	go/token hash hash/adler32 hash/crc32 hash/crc64 hash/fnv hash/maphash html html/template
	image/color/palette image/draw image/gif image/jpeg index/suffixarray io/ioutil math/rand/v2
	mime mime/multipart net net/http/httptest net/mail net/netip net/textproto os/signal os/user
	regexp/syntax runtime/debug runtime/metrics runtime/pprof syscall testing testing/fstest
	text/scanner text/template unicode/utf16`)

// cuPackage needs cgo, and is bound only under the build tag cu.
const cuPackage = "gorgonia.org/cu"

var parts = map[string][]string{
	"cu":   {cuPackage},
	"kiln": kilnPackages,
	"std":  slices.Concat(commonPackages, otherPackages),
}

func implicit(path string) bool { return !slices.Contains(otherPackages, path) }

type platform struct{ os, arch string }

// The first platform stands for all, except in the packages whose constants differ.
var (
	platforms         = []platform{{"linux", "amd64"}, {"linux", "arm64"}, {"darwin", "arm64"}}
	platformDependent = []string{"os", "runtime", "syscall"}
)

// Of syscall, only what every platform has and a notebook might want.
var portableSyscall = regexp.MustCompile(`^(Signal|Errno|Rusage|Timeval|WaitStatus|SysProcAttr|Stat_t|` +
	`Kill|Getpid|Getppid|Getrusage|Getenv|Read|Write|Close|Stdin|Stdout|Stderr|RUSAGE_SELF|` +
	`SIG(HUP|INT|QUIT|ABRT|KILL|SEGV|PIPE|ALRM|TERM|USR1|USR2|CHLD|CONT|STOP|WINCH)|` +
	`E(PERM|NOENT|INTR|IO|BADF|AGAIN|NOMEM|ACCES|EXIST|NOTDIR|ISDIR|INVAL|NOSPC|PIPE|CONNREFUSED|CONNRESET))$`)

// offered reports whether cells get a package's member.
func offered(o types.Object) bool {
	return o.Exported() && (o.Pkg().Path() != "syscall" || portableSyscall.MatchString(o.Name()))
}

func isGeneric(o types.Object) bool {
	switch o.(type) {
	case *types.Func, *types.TypeName:
	default:
		return false
	}
	if named, ok := o.Type().(*types.Named); ok && named.TypeArgs().Len() > 0 {
		return false
	}
	t, ok := o.Type().(interface{ TypeParams() *types.TypeParamList })
	return ok && t.TypeParams().Len() > 0 || isConstraint(o)
}

func isConstraint(o types.Object) bool {
	i, ok := o.Type().Underlying().(*types.Interface)
	return ok && !i.IsMethodSet()
}
