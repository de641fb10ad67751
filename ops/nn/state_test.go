package nn_test

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"kiln/ops"
	"kiln/ops/internal/expect"
	"kiln/ops/nn"
	"kiln/ops/tensorio"
)

type state = map[string]*ops.Tensor

func writeState(t *testing.T, path string, tensors state) string {
	expect.OK(t, tensorio.WriteSafetensors(path, tensors, nil))
	return path
}

func TestLoadShards(t *testing.T) {
	folder, saved, loaded := t.TempDir(), nn.NewLinear(2, 3), nn.NewLinear(2, 3)
	writeState(t, filepath.Join(folder, "1.safetensors"), state{"weight": saved.Weight})
	writeState(t, filepath.Join(folder, "2.safetensors"), state{"bias": saved.Bias.To(ops.BFloat16)})
	writeState(t, filepath.Join(folder, "both.safetensors"), nn.State(saved))
	expect.Error(t, nn.Load(folder, loaded), folder, "has no model.safetensors or", "give the path of the file")
	index := filepath.Join(folder, "model.safetensors.index.json")
	load := func(source, shardOfBias string) error {
		expect.OK(t, os.WriteFile(index, fmt.Appendf(nil, `{"weight_map": {"weight": "1.safetensors", "bias": %q}}`, shardOfBias), 0o666))
		return nn.Load(source, loaded)
	}
	expect.Error(t, load(folder, "3.safetensors"), `lists the shard "3.safetensors"`, "no such file")
	expect.Error(t, load(folder, "../2.safetensors"), "leads out")
	expect.Error(t, load(folder, "both.safetensors"), `holds the tensor "weight", and so does`)
	for _, source := range []string{folder, index} {
		loaded = nn.NewLinear(2, 3)
		expect.OK(t, load(source, "2.safetensors"))
		expect.Close(t, "the weight", loaded.Weight, saved.Weight, 0)
		expect.Close(t, "the bias", loaded.Bias, saved.Bias.To(ops.BFloat16), 0)
	}
}

func TestLoadPyTorchFiles(t *testing.T) {
	const folder = "../tensorio/testdata/torch/"
	want := expect.Arrays(t, folder+"values.safetensors")
	for _, file := range []string{"zip.pt", "legacy.pt"} {
		model := state{}
		for name, tensor := range want {
			model[name] = ops.ZerosLike(tensor)
		}
		expect.OK(t, nn.Load(folder+file, model))
		for name, tensor := range want {
			expect.Close(t, name, model[name], tensor, 0)
		}
	}
}

func TestSaveGivesBackTheNamesThatWereLoaded(t *testing.T) {
	type net struct {
		Embed, LMHead, Added *ops.Tensor
		OutNorm              *nn.RMSNorm
	}
	table, path := ops.Zeros(3).RequireGrad(), filepath.Join(t.TempDir(), "m.safetensors")
	model := &net{Embed: table, LMHead: table, OutNorm: nn.NewRMSNorm(3)}
	saved := func(model any) []string {
		expect.OK(t, nn.Save(path, model))
		return slices.Sorted(maps.Keys(expect.Arrays(t, path)))
	}
	expect.Equal(t, "the names before a load", saved(model), "[embed out_norm.weight]")
	for _, names := range [][]string{{"lm_head", "outNorm.weight"}, {"module.embed", "module.lm_head", "module.outnorm.weight"}} {
		file := state{}
		for _, name := range names {
			file[name] = ops.Ones(3)
		}
		expect.OK(t, nn.Load(writeState(t, path, file), model))
		expect.Equal(t, "the names", saved(model), fmt.Sprint(names))
	}
	expect.Equal(t, "the names of a layer alone", saved(model.OutNorm), "[weight]")
	model.LMHead, model.Added = ops.Zeros(3).RequireGrad(), ops.Zeros(1)
	expect.Equal(t, "the names after the model changed", saved(model), "[added lm_head module.embed module.outnorm.weight]")
	expect.OK(t, nn.Load(path, model))
}

func TestAFaultLateInAFileChangesNothing(t *testing.T) {
	header := `{"bias":{"dtype":"F64","shape":[1],"data_offsets":[4,12]},"weight":{"dtype":"F32","shape":[1,1],"data_offsets":[0,4]}}`
	data := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header+"\x00\x00\x00\x00"...)
	path, model := filepath.Join(t.TempDir(), "m.safetensors"), nn.NewLinear(1, 1)
	expect.OK(t, os.WriteFile(path, binary.LittleEndian.AppendUint64(data, math.Float64bits(1e300)), 0o666))
	before := model.Weight.Item()
	expect.Error(t, nn.Load(path, model), `"bias"`, "too large for float32")
	expect.Near(t, "the weight", model.Weight.Item(), before, 0)
}

func TestLoadStreams(t *testing.T) {
	const rows, columns = 4099, 4001
	saved, loaded := nn.NewEmbedding(rows, columns), nn.NewEmbedding(rows, columns)
	path := writeState(t, filepath.Join(t.TempDir(), "m.safetensors"), nn.State(saved))
	before := ops.MemoryInUse()
	ops.ResetPeakMemory()
	expect.OK(t, nn.Load(path, loaded))
	if extra := ops.Memory().Peak - before; extra > rows*columns {
		t.Errorf("the load took %d bytes more, over a quarter of the model", extra)
	}
	expect.Near(t, "the number of values that differ", loaded.Weight.Ne(saved.Weight).Sum().Item(), 0, 0)
	runtime.KeepAlive(saved)
}
