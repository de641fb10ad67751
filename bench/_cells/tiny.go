// %% One tiny op from a cell. Each sum is needed for the next, so none is dead.
%load timing.go
ones := ops.Ones(16)
sum := ones
ms := medianMS(20000, func() { sum = sum.Add(ones) })
if got := sum.At(0); got != 5*20000+1 {
	panic(got)
}
fmt.Printf(`{"case": "one tiny op from a cell", "us": %.2f}`+"\n", 1e3*ms)
