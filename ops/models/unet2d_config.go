package models

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// UNet2DConfig is the shape of a UNet2D. Lists go by level, from the full resolution
// down, and in Blocks, Heads and Depths one entry stands for all levels.
type UNet2DConfig struct {
	// Channels is the number of the input's channels (3), and OutChannels of the output's (the same).
	Channels, OutChannels int
	// SampleHeight and SampleWidth are the size that the model is trained at, and that a pipeline draws (32).
	SampleHeight, SampleWidth int
	// Widths gives each level's channels (128, 256, 256, 256).
	Widths []int
	// Blocks gives the residual blocks of each level on the way down (2). The way up has one more.
	Blocks []int
	// DownAttention and UpAttention list the levels, from 0, that have attention on each way (none).
	DownAttention, UpAttention []int
	// Heads gives each level's attention heads (1). The middle has those of the last.
	Heads []int

	// TextWidth is the number of features of the text that the model attends to (none).
	// With a text, each attention is a transformer of Depths blocks (1).
	TextWidth int
	Depths    []int
	// LinearProjection enters and leaves a transformer by Linear layers, not by 1×1 convolutions.
	LinearProjection bool
	// Classes is the number of classes that the model is conditioned on (none).
	Classes int

	// TimeWidth is the number of features of the timestep's embedding (4 times the first width).
	TimeWidth int
	// SinesFirst and FrequencyShift vary the timestep's sinusoids, as diffusers' flip_sin_to_cos: false and freq_shift do.
	SinesFirst     bool
	FrequencyShift float64
	// LearnedTimesteps, if not 0, replaces the sinusoids by a table with a row for each of so many timesteps.
	LearnedTimesteps int
	// ScaleShift makes the embedding scale and shift a block's second norm, in place of being added before it.
	ScaleShift bool

	// Groups (32) and Eps (1e-5) are those of the norms.
	Groups  int
	Eps     float64
	Dropout float64
	// CenterInput maps the input from [0, 1] to [-1, 1].
	CenterInput bool
	// PadAfter pads only the right and the bottom for a strided convolution.
	PadAfter bool
	// ResnetDown and ResnetUp make levels with attention change resolution by a residual block, not a convolution.
	ResnetDown, ResnetUp bool

	// NoMiddle leaves out the middle block, and NoMiddleAttention its attention.
	NoMiddle, NoMiddleAttention bool
	// MiddleScale divides the output of the middle's layers (1).
	MiddleScale float64
	// MiddleGroups is the groups of the middle attention's norm (Groups, or with ScaleShift no norm).
	MiddleGroups int
}

func (c UNet2DConfig) withDefaults() (UNet2DConfig, error) {
	if c.Widths = slices.Clone(c.Widths); len(c.Widths) == 0 {
		c.Widths = []int{128, 256, 256, 256}
	}
	levels := len(c.Widths)
	if levels > maxLevels {
		return c, fmt.Errorf("needs at most %d levels, got %d", maxLevels, levels)
	}
	c.Channels, c.SampleHeight, c.Groups = cmp.Or(c.Channels, 3), cmp.Or(c.SampleHeight, 32), cmp.Or(c.Groups, 32)
	c.OutChannels, c.SampleWidth = cmp.Or(c.OutChannels, c.Channels), cmp.Or(c.SampleWidth, c.SampleHeight)
	c.TimeWidth, c.Eps, c.MiddleScale = cmp.Or(c.TimeWidth, 4*c.Widths[0]), cmp.Or(c.Eps, 1e-5), cmp.Or(c.MiddleScale, 1)
	c.Blocks, c.Heads, c.Depths = byLevel(c.Blocks, levels, 2), byLevel(c.Heads, levels, 1), byLevel(c.Depths, levels, 1)
	c.DownAttention, c.UpAttention = slices.Clone(c.DownAttention), slices.Clone(c.UpAttention)
	if !c.ScaleShift {
		c.MiddleGroups = cmp.Or(c.MiddleGroups, c.Groups)
	}
	return c, c.check()
}

// byLevel returns a copy of list, in which a single entry, or usual if there is none, is repeated for all levels.
func byLevel(list []int, levels, usual int) []int {
	switch len(list) {
	case 0:
		return slices.Repeat([]int{usual}, levels)
	case 1:
		return slices.Repeat(list, levels)
	}
	return slices.Clone(list)
}

func (c UNet2DConfig) check() error {
	levels := len(c.Widths)
	sizes := []int{c.Channels, c.OutChannels, c.SampleHeight, c.SampleWidth, c.TimeWidth, c.Groups,
		c.TextWidth + 1, c.Classes + 1, c.LearnedTimesteps + 1, c.MiddleGroups + 1}
	switch {
	case len(c.Blocks) != levels || len(c.Heads) != levels || len(c.Depths) != levels:
		return fmt.Errorf("needs Blocks, Heads and Depths for each of %d levels, got %v, %v and %v", levels, c.Blocks, c.Heads, c.Depths)
	case !sizesValid(slices.Concat(sizes, c.Widths, c.Blocks, c.Heads, c.Depths)...) || slices.Max(slices.Concat(c.Blocks, c.Depths)) > maxLevelLayers:
		return fmt.Errorf("needs sizes from 1 to %d, and at most %d layers in a level, got %+v", maxSize, maxLevelLayers, c)
	case slices.ContainsFunc(slices.Concat(c.DownAttention, c.UpAttention), func(level int) bool { return level < 0 || level >= levels }):
		return fmt.Errorf("needs attention at levels from 0 to %d, got %v and %v", levels-1, c.DownAttention, c.UpAttention)
	case !(c.Eps > 0 && c.MiddleScale > 0 && c.Dropout >= 0 && c.Dropout < 1):
		return errors.New("needs a positive Eps and MiddleScale, and a Dropout from 0 to below 1")
	case !(c.FrequencyShift >= 0 && c.FrequencyShift < float64(c.Widths[0]/2)):
		return fmt.Errorf("needs a FrequencyShift from 0 to below half the first width, %d, got %v", c.Widths[0], c.FrequencyShift)
	case c.Widths[levels-1]%max(c.MiddleGroups, 1) != 0:
		return fmt.Errorf("needs a last width that %d groups divide, got %v", c.MiddleGroups, c.Widths)
	}
	for level, width := range c.Widths {
		if width%c.Groups != 0 || c.attends(level) && width%c.Heads[level] != 0 {
			return fmt.Errorf("needs widths that %d groups and each level's heads %v divide, got %v", c.Groups, c.Heads, c.Widths)
		}
	}
	return nil
}

// attends reports whether a level has attention on the way down, on the way up or in the middle.
func (c UNet2DConfig) attends(level int) bool {
	inMiddle := level == len(c.Widths)-1 && !c.NoMiddle && !c.NoMiddleAttention
	return inMiddle || slices.Contains(c.DownAttention, level) || slices.Contains(c.UpAttention, level)
}
