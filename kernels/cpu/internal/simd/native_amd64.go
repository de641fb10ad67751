package simd

import "golang.org/x/sys/cpu"

func native() (sets []*Set) {
	if !cpu.X86.HasAVX2 || !cpu.X86.HasFMA {
		return nil
	}
	if cpu.X86.HasAVX512F && cpu.X86.HasAVX512DQ {
		sets = append(sets, &Set{
			Name: "AVX-512", formulas: formulasAVX512, Lanes: 16, Width: 64,
			panels:          []func(*Panel){panel1AVX512, panel2AVX512, panel3AVX512, panel4AVX512},
			transposeBlocks: transposeAVX2,
		})
	}
	return append(sets, &Set{
		Name: "AVX2", formulas: formulasAVX2, Lanes: 8, Width: 16,
		panels: []func(*Panel){panel1AVX2, panel2AVX2}, transposeBlocks: transposeAVX2,
	})
}
