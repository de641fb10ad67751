package ptx

import "kiln/kernels"

// widestAccess is the most bytes that one instruction moves.
const widestAccess = 16

// together returns how many elements of a pack one instruction can move.
func (w *writer) together(a kernels.Array, v variation) int {
	n := min(w.pack, widestAccess/a.DType.Size())
	if !v.pack || !wholePacks(a.Strides, n) || a.Alignment%(n*a.DType.Size()) != 0 {
		return 1
	}
	return n
}

// wholePacks reports whether the last stride is 1, and the others are multiples of n.
func wholePacks(strides []int, n int) bool {
	last := len(strides) - 1
	for _, stride := range strides[:last] {
		if stride%n != 0 {
			return false
		}
	}
	return strides[last] == 1
}

// eachAccess calls move with the address of each run of elements that one instruction moves.
func (w *writer) eachAccess(i int, move func(address string, run []element)) {
	in, v := &w.Code[i], w.values[i].varies
	a := w.Arrays[in.Array]
	elements, n := w.elements(v), w.together(a, v)
	for ; len(elements) > 0; elements = elements[n:] {
		address := w.emit(double, "mad.wide.u32", w.offset(a.Strides, v, elements[0]), literal(a.DType.Size()), w.address(in.Array))
		move("["+address+"]", elements[:n])
	}
}

// units returns the kind, the name and the number of the registers that hold so many elements in memory.
func units(dtype kernels.DType, elements int) (c class, name string, count int) {
	switch bytes := elements * dtype.Size(); {
	case dtype == kernels.Int64:
		return double, ".b64", elements
	case bytes < 4:
		return word, ".u" + literal(8*bytes), 1
	default:
		return word, ".b32", bytes / 4
	}
}

func (w *writer) load(i int) {
	dtype := w.Code[i].DType
	w.eachAccess(i, func(address string, run []element) {
		c, name, count := units(dtype, len(run))
		loaded := make([]string, count)
		for j := range loaded {
			loaded[j] = w.register(c)
		}
		suffix, operand := vector(loaded)
		w.line("ld.global"+suffix+name, operand, address)
		for j, e := range run {
			w.values[i].registers[e] = w.unpack(dtype, loaded, j)
		}
	})
}

// floatOne is the bits of 1.0.
const floatOne = "0x3f800000"

func (w *writer) unpack(dtype kernels.DType, loaded []string, j int) string {
	switch {
	case dtype == kernels.Bool:
		return w.emit(word, "mul.lo.u32", w.emit(word, "bfe.u32", loaded[j/4], literal(j%4*8), "8"), floatOne)
	case dtype != kernels.BFloat16:
		return loaded[j]
	case j%2 == 0:
		return w.emit(word, "shl.b32", loaded[j/2], "16")
	}
	return w.emit(word, "and.b32", loaded[j/2], "0xffff0000")
}

func (w *writer) store(i int) {
	in := &w.Code[i]
	source := &w.values[in.Args[0]]
	w.eachAccess(i, func(address string, run []element) {
		_, name, count := units(in.DType, len(run))
		packed, each := make([]string, count), len(run)/count
		for j := range packed {
			packed[j] = w.packUp(in.DType, source, run[j*each:][:each])
		}
		condition := w.valid(run[0])
		if !w.values[i].varies.chunks {
			leads := w.once(func() string { return w.emit(predicate, "setp.eq.u32", w.place.lane, "0") }, "first lane")
			condition = w.both(condition, leads)
		}
		suffix, operand := vector(packed)
		w.line(guarded(condition, "st.global"+suffix+name), address, operand)
	})
}

// packUp returns a register with the elements as they lie in memory.
func (w *writer) packUp(dtype kernels.DType, v *value, run []element) string {
	switch dtype {
	case kernels.BFloat16:
		exact := func(e element) string {
			if register, ok := v.unrounded[v.varies.first(e)]; ok {
				return register
			}
			return v.at(e)
		}
		return w.emit(word, "cvt.rn.bf16x2.f32", exact(run[len(run)-1]), exact(run[0]))
	case kernels.Bool:
		packed := "0"
		for j, e := range run {
			packed = w.emit(word, "mad.lo.u32", w.emit(word, "shr.u32", v.at(e), "29"), literal(1<<(8*j)), packed)
		}
		return packed
	}
	return v.at(run[0])
}
