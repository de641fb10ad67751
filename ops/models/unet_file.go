package models

import (
	"cmp"
	"fmt"
	"io"
	"reflect"
	"slices"

	"kiln/internal/atomicfile"
	"kiln/ops"
	"kiln/ops/internal/binfile"
	"kiln/ops/nn"
)

var unetLoader = loader[UNetConfig, UNet]{build: NewUNet, fromOtherFile: readUNetCU}

// LoadUNet reads a checkpoint of unet.cu, or one written by nn.Save or by a trainer.
func LoadUNet(source string) (*UNet, error) { return unetLoader.load(source) }

func readUNetCU(f *binfile.File) (*UNet, error) {
	file, err := readUNetFile(f, false)
	if err != nil {
		return nil, err
	}
	return file.Model, nil
}

// A UNetFile is a checkpoint in the format of unet.cu.
type UNetFile struct {
	Model *UNet
	// Batch, Height and Width are the sizes that unet.cu trains at (32, 64 and 64).
	Batch, Height, Width int
	// M and V are AdamW's two moments for each of nn.Params(Model), or nil.
	M, V []*ops.Tensor
}

// ReadUNetFile reads a checkpoint of unet.cu with all that it holds, but for the
// states of cuRAND.
func ReadUNetFile(path string) (*UNetFile, error) {
	return binfile.With(path, func(f *binfile.File) (*UNetFile, error) { return readUNetFile(f, true) })
}

func readUNetFile(f *binfile.File, moments bool) (*UNetFile, error) {
	const randomStateBytes = 48
	h, err := f.Header(binfile.UNetCheckpoint)
	if err != nil {
		return nil, err
	}
	file, hasAdamW, hasRandom := &UNetFile{Batch: h[1], Height: h[5], Width: h[6]}, h[8], h[9]
	c, err := UNetConfig{Channels: h[2], Width: h[3], OutChannels: h[4], MaxPeriod: h[7], Groups: 32}.withDefaults()
	if !sizesValid(h[1:8]...) || hasAdamW&^1 != 0 || hasRandom&^1 != 0 || err != nil {
		return nil, f.Errorf("has a damaged header: B, C_in, C_model, C_out, H, W, max_period, has_adamw and has_rng are %v", h[1:10])
	}
	randomStates := float64(hasRandom) * float64(binfile.Product(file.Batch, c.Channels, file.Height, file.Width))
	size := byteSize(4*c.values()*float64(1+2*hasAdamW)+randomStateBytes*randomStates, 1)
	if err := f.NeedExactly(size, fmt.Sprintf("a UNet of %.0f parameters", c.values())); err != nil {
		return nil, err
	}
	if file.Model, err = blank(f, NewUNet, c); err != nil {
		return nil, err
	}
	params := nn.Params(file.Model)
	if moments && hasAdamW == 1 {
		for _, p := range params {
			file.M, file.V = append(file.M, ops.ZerosLike(p)), append(file.V, ops.ZerosLike(p))
		}
	}
	return file, readInto(f, slices.Concat(params, file.M, file.V), ops.Float32, 4)
}

// FitsUNetFile reports whether unet.cu's format can hold a model of this shape:
// one that differs from the default only in its channels, Width and MaxPeriod.
func (c UNetConfig) FitsUNetFile() bool {
	c, err := c.withDefaults()
	plain, _ := UNetConfig{Channels: c.Channels, OutChannels: c.OutChannels, Width: c.Width, MaxPeriod: c.MaxPeriod, Groups: 32}.withDefaults()
	return err == nil && reflect.DeepEqual(c, plain)
}

// Write saves the checkpoint for unet.cu, atomically.
func (u *UNetFile) Write(path string) error {
	return atomicfile.Save(path, func(w io.Writer) error {
		c, params := u.Model.Config, nn.Params(u.Model)
		if !c.FitsUNetFile() {
			return fmt.Errorf("unet.cu's format holds only its own levels, blocks, attention and groups, and no classes, not %+v; use nn.Save", c)
		}
		if count := nn.CountParams(u.Model); float64(count) != c.values() {
			return fmt.Errorf("the model has %d parameters where its Config has %.0f, and unet.cu's format has no place for layers "+
				"that were added, removed or resized; merge any LoRA first, or use nn.Save", count, c.values())
		}
		hasAdamW, sameShape := 0, func(a, b *ops.Tensor) bool { return slices.Equal(a.Shape(), b.Shape()) }
		if u.M != nil || u.V != nil {
			if hasAdamW = 1; !slices.EqualFunc(params, u.M, sameShape) || !slices.EqualFunc(params, u.V, sameShape) {
				return fmt.Errorf("the moments M and V must have the shapes of the model's %d parameters", len(params))
			}
		}
		err := binfile.WriteHeader(w, binfile.UNetCheckpoint,
			cmp.Or(u.Batch, 32), c.Channels, c.Width, c.OutChannels, cmp.Or(u.Height, 64), cmp.Or(u.Width, 64), c.MaxPeriod, hasAdamW, 0)
		if err != nil {
			return err
		}
		return writeAll(w, slices.Concat(params, u.M, u.V), ops.Float32)
	})
}
