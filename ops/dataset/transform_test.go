package dataset

import (
	"fmt"
	"slices"
	"testing"

	"kiln/ops"
	"kiln/ops/internal/expect"
)

// pictures are 64 equal images of 1 to 12 in rows of 4, labeled with the same numbers as masks.
func pictures(transforms ...Transform) *Loader {
	masks := ops.Arange(12).AddScalar(1).To(ops.Int64).Reshape(1, 3, 4).Expand(64, 3, 4)
	return NewLoader(FromTensors(masks.Unsqueeze(1).To(ops.Float32), masks), 64, Seed(1), Augment(transforms...))
}

// distinct returns the different images of a batch, as text.
func distinct(images *ops.Tensor) (found []string) {
	for i := range images.Dim(0) {
		found = append(found, fmt.Sprint(images.Select(0, i).Ints()))
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func TestFlipsAndCropsMoveImagesWithTheirMasks(t *testing.T) {
	for want, transform := range map[string]Transform{
		"[[1 2 3 4 5 6 7 8 9 10 11 12] [4 3 2 1 8 7 6 5 12 11 10 9]]":                                                                               Flip(),
		"[[1 2 3 4 5 6 7 8 9 10 11 12] [9 10 11 12 5 6 7 8 1 2 3 4]]":                                                                               FlipVertical(),
		"[[1 2 3 5 6 7 9 10 11] [2 3 4 6 7 8 10 11 12]]":                                                                                            Crop(3, 0),
		"[[-1 -1 -1 -1 -1 -1 1 2 3 4 -1 5 6 7 8 -1 9 10 11 12 -1 -1 -1 -1 -1] [-1 -1 -1 -1 -1 1 2 3 4 -1 5 6 7 8 -1 9 10 11 12 -1 -1 -1 -1 -1 -1]]": Crop(5, 1),
	} {
		images, masks := pictures(transform).NextLabeled()
		expect.Equal(t, "the images", distinct(images), want)
		expectInts(t, "the masks", masks.Ints(), ops.ReLU(images).Ints())
	}
	expect.Equal(t, "the erased images", distinct(pictures(Erase(3)).Next()), "[[0 0 0 4 0 0 0 8 0 0 0 12] [1 0 0 0 5 0 0 0 9 0 0 0]]")
}

func TestCropPadsMasksOfFloatsWithZero(t *testing.T) {
	for label, want := range map[float64]string{1: "[0 0 0 0 1 0 0 0 0]", -0.5: "[-1 -1 -1 -1 -0.5 -1 -1 -1 -1]"} {
		set := FromTensors(ops.Ones(1, 1, 1, 1), ops.Full(label, 1, 1, 1, 1))
		images, labels := NewLoader(set, 1, Augment(Crop(3, 1))).NextLabeled()
		expect.Equal(t, "the image", images.Floats(), "[-1 -1 -1 -1 1 -1 -1 -1 -1]")
		expect.Equal(t, "the label", labels.Floats(), want)
	}
}

func TestValidationIsOnlyResized(t *testing.T) {
	noise := TransformFunc(func(x, y *ops.Tensor) (*ops.Tensor, *ops.Tensor) { return x.Add(ops.RandnLike(x)), y })
	for images, masks := range pictures(Flip(), noise, Erase(1), Crop(2, 1)).All() {
		expect.Equal(t, "the batch", append(distinct(images), distinct(masks)...), "[[2 3 6 7] [2 3 6 7]]")
	}
	expect.Precision(t, ops.FP32)
	x := ops.Randn(2, 3, 5, 4)
	for images := range NewLoader(FromTensors(x, nil), 2, Augment(ResizedCrop(9, 0.5))).All() {
		expect.Close(t, "the scaled images", images, ops.ResizeBilinear(x, 9, 9), 1e-5)
	}
}

// In images that are ramps along both axes, the values show which rectangle was cut.
func TestResizedCropCutsTheAreaAskedFor(t *testing.T) {
	expect.Precision(t, ops.FP32)
	ramp := ops.Linspace(0.5, 63.5, 64).Scale(1.0/64).Expand(64, 64)
	set := FromTensors(ops.Stack(0, ramp, ramp.T()).Expand(200, 2, 64, 64), ops.Arange(64).Expand(200, 64, 64))
	images, masks := NewLoader(set, 200, Augment(ResizedCrop(4, 0.25))).NextLabeled()
	across, down := images.Select(1, 0).Select(1, 0), images.Select(1, 1).Select(2, 0)
	length := func(ramp *ops.Tensor) *ops.Tensor { return ramp.Select(1, 2).Sub(ramp.Select(1, 1)).Scale(4) }
	if area := length(across).Mul(length(down)).Stats(); area.Min < 0.24 || area.Min > 0.3 || area.Max < 0.9 || area.Max > 1.01 {
		t.Errorf("the areas are %v", area)
	}
	expect.Close(t, "the masks", masks.Select(1, 0).Slice(1, 1, 3).AddScalar(0.5), across.Slice(1, 1, 3).Scale(64), 0.02)
}

func TestJitterStaysWithinItsAmounts(t *testing.T) {
	colour := ops.New([]float32{0.2, -0.1, 0}, 3, 1, 1).Expand(300, 3, 2, 2)
	jittered := func(j Transform) *ops.Tensor { return NewLoader(FromTensors(colour, nil), 300, Augment(j)).Next() }
	spread := func(x *ops.Tensor) *ops.Tensor { return x.Max(1).Sub(x.Min(1)) }
	for name, factors := range map[string]*ops.Tensor{
		"brightness": jittered(Jitter(0.3, 0, 0)).AddScalar(1).Div(colour.AddScalar(1)),
		"contrast":   spread(jittered(Jitter(0, 0.3, 0))).Div(spread(colour)),
		"saturation": spread(jittered(Jitter(0, 0, 0.3))).Div(spread(colour)),
	} {
		expect.Near(t, "the least "+name, factors.Min().Item(), 0.7, 0.02)
		expect.Near(t, "the most "+name, factors.Max().Item(), 1.3, 0.02)
	}
}

func TestAugmentationIsExactAcrossAResume(t *testing.T) {
	build := func() *Loader { return pictures(Flip(), Crop(3, 1), Jitter(0.1, 0.1, 0.1)) }
	unbroken, resumed, modes := build(), build(), ops.CurrentModes()
	first := unbroken.Next().Floats()
	expect.OK(t, resumed.Seek(unbroken.Position()))
	second := unbroken.Next().Floats()
	if slices.Equal(first, second) || !slices.Equal(resumed.Next().Floats(), second) || ops.CurrentModes() != modes {
		t.Error("a batch's random numbers do not come from its position alone")
	}
	expectPanic(t, "cannot cut 9 by 9", func() { pictures(Crop(9, 1)).Next() })
	expectPanic(t, "needs images", func() { NewLoader(numbered(3), 1, Augment(Flip())).Next() })
}
