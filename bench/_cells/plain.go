// %% Plain Go in cells. Each case prints its name, its answer and its CPU seconds; peer/plain_python.py is its twin.
import (
	"container/heap"
	"syscall"
)

// cpuSeconds counts every thread, and so the collector too.
func cpuSeconds() float64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

func timed(name string, f func() int) {
	start := cpuSeconds()
	answer := f()
	fmt.Println(name, answer, cpuSeconds()-start)
}

func fib(n int) int {
	if n < 2 {
		return n
	}
	return fib(n-1) + fib(n-2)
}

type Shape interface{ Area() int }
type Square struct{ side int }

func (s *Square) Area() int { return s.side * s.side }

type Node struct {
	key         int
	left, right *Node
}

func (n *Node) insert(key int) *Node {
	switch {
	case n == nil:
		return &Node{key: key}
	case key < n.key:
		n.left = n.left.insert(key)
	default:
		n.right = n.right.insert(key)
	}
	return n
}

func (n *Node) height() int {
	if n == nil {
		return 0
	}
	return 1 + max(n.left.height(), n.right.height())
}

type Point struct{ x, y int }

type Vec struct{ x, y, z float64 }

func (a Vec) plus(b Vec) Vec      { return Vec{a.x + b.x, a.y + b.y, a.z + b.z} }
func (a Vec) times(k float64) Vec { return Vec{a.x * k, a.y * k, a.z * k} }
func (a Vec) norm() float64       { return math.Sqrt(a.x*a.x + a.y*a.y + a.z*a.z) }

type Queue []int

func (q Queue) Len() int           { return len(q) }
func (q Queue) Less(i, j int) bool { return q[i] < q[j] }
func (q Queue) Swap(i, j int)      { q[i], q[j] = q[j], q[i] }
func (q *Queue) Push(x any)        { *q = append(*q, x.(int)) }

func (q *Queue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}

func evens(n int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := 0; i < n && yield(i); i += 2 {
		}
	}
}

// %%
timed("arithmetic", func() (sum int) {
	for i := range 3000000 {
		sum += i * i % 7
	}
	return
})
timed("calls", func() int { return fib(28) })
timed("methods", func() (sum int) {
	shapes := []Shape{&Square{2}, &Square{3}}
	for i := range 1000000 {
		sum += shapes[i%2].Area()
	}
	return
})
timed("slices", func() int {
	a, sum := make([][]float64, 130), 0.0
	for i := range a {
		for j := range 130 {
			a[i] = append(a[i], float64(i+j))
		}
	}
	for i := range a {
		for j := range a {
			for k := range a {
				sum += a[i][k] * a[k][j]
			}
		}
	}
	return int(sum)
})
timed("maps", func() int {
	text, counts := strings.Repeat("the quick brown fox ", 50000), map[string]int{}
	for i := range len(text) - 1 {
		counts[text[i:i+2]]++
	}
	return counts["th"]
})
timed("parsing", func() int {
	sum := 0.0
	for range 100000 {
		for _, field := range strings.Split("1.5,2,3.25,4,5,6,7,8.25", ",") {
			v, _ := strconv.ParseFloat(field, 64)
			sum += v
		}
	}
	return int(sum)
})
timed("callbacks", func() int {
	values := make([]int, 100000)
	for i := range values {
		values[i] = i * 7919 % 100003
	}
	sort.Slice(values, func(i, j int) bool { return values[i] < values[j] })
	return values[500]
})
timed("trees", func() int {
	var root *Node
	for i := range 100000 {
		root = root.insert(i * 7919 % 100003)
	}
	return root.height()
})
timed("struct-keys", func() int {
	visits, at := map[Point]int{}, Point{}
	for i := range 500000 {
		at = Point{(at.x + i) % 97, (at.y + i/3) % 89}
		visits[at]++
	}
	return len(visits)
})
timed("edit-distance", func() int {
	a, b := strings.Repeat("kitten", 150), strings.Repeat("sitting", 130)
	above := make([]int, len(b)+1)
	for j := range above {
		above[j] = j
	}
	for i := 1; i <= len(a); i++ {
		row := make([]int, len(b)+1)
		row[0] = i
		for j := 1; j <= len(b); j++ {
			cost := 1
			if a[i-1] == b[j-1] {
				cost = 0
			}
			row[j] = min(above[j]+1, row[j-1]+1, above[j-1]+cost)
		}
		above = row
	}
	return above[len(b)]
})
timed("structs", func() int {
	at, speed, path := Vec{}, Vec{1, 2, 2}, 0.0
	for range 300000 {
		at = at.plus(speed.times(0.5))
		path += at.norm()
	}
	return int(path)
})
timed("closures", func() (sum int) {
	for i := range 500000 {
		add := func(n int) int { return n + i }
		sum = add(sum) % 1000003
	}
	return
})
timed("iterators", func() (sum int) {
	for i := range evens(3000000) {
		sum += i
	}
	return
})
timed("text", func() int {
	var out strings.Builder
	for _, r := range strings.Repeat("Größe matters. ", 80000) {
		if unicode.IsLetter(r) {
			out.WriteRune(unicode.ToUpper(r))
		}
	}
	return strings.Count(out.String(), "T")
})
timed("sorting", func() int {
	points := make([]Point, 100000)
	for i := range points {
		points[i] = Point{i * 7919 % 100003, i}
	}
	slices.SortFunc(points, func(a, b Point) int { return a.x - b.x })
	return points[500].y
})
timed("heap", func() (sum int) {
	q := new(Queue)
	for i := range 30000 {
		heap.Push(q, i*7919%100003)
	}
	for q.Len() > 0 {
		sum = (sum*3 + heap.Pop(q).(int)) % 1000003
	}
	return
})

// %% Variables at the top level, which every later cell can see.
start := cpuSeconds()
composite, primes := make([]bool, 1000000), 0
for i := 2; i < len(composite); i++ {
	if !composite[i] {
		primes++
		for j := 2 * i; j < len(composite); j += i {
			composite[j] = true
		}
	}
}
fmt.Println("top-level", primes, cpuSeconds()-start)
