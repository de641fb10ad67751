package models

import (
	"encoding/json"
	"fmt"
	"strconv"

	"kiln/ops"
	"kiln/ops/internal/checkpoint"
	"kiln/ops/internal/layer"
	"kiln/ops/internal/table"
	"kiln/ops/nn"
)

// ImageTask is what an image classifier needs beside its weights. ResNet and ViT embed it, and their checkpoints carry it.
type ImageTask struct {
	// Labels name the classes, in the order of the logits. A model may have none.
	Labels []string
	// Preprocessing is what the model was trained with.
	Preprocessing Preprocessing
}

// Preprocess maps an image (C, H, W) or a batch in [-1, 1] to the pixels that Forward takes. See Preprocessing.Apply.
func (t *ImageTask) Preprocess(images *ops.Tensor) *ops.Tensor { return t.Preprocessing.Apply(images) }

// A Prediction is a class, and the probability that a model gives it.
type Prediction struct {
	Class       int
	Label       string
	Probability float64
}

// Predictions are in falling order of probability.
type Predictions []Prediction

// String returns a table.
func (p Predictions) String() string {
	rows := [][]string{{"label", "class", "probability"}}
	for _, one := range p {
		rows = append(rows, []string{one.Label, strconv.Itoa(one.Class), fmt.Sprintf("%.1f%%", 100*one.Probability)})
	}
	return table.Format(1, rows)
}

func (t *ImageTask) classify(model nn.Layer, head *nn.Linear, image *ops.Tensor, count int) (best Predictions) {
	const op = "models.Classify"
	if head == nil {
		panic(ops.Errorf(op, "the model has no head, and so gives features; add one with SetClasses and train it"))
	}
	if count < 1 || image.Rank() == 4 && image.Dim(0) != 1 {
		panic(ops.Errorf(op, "needs one image and a count of at least 1, got shape %v and %d", image.Shape(), count))
	}
	layer.Infer(func() {
		all := ops.Softmax(model.Forward(t.Preprocess(image)).To(ops.Float32), 1)
		top, classes := all.TopK(min(count, all.Len()), 1)
		probabilities := top.Floats()
		for i, class := range classes.Ints() {
			best = append(best, Prediction{Class: class, Probability: float64(probabilities[i])})
			if len(t.Labels) == all.Len() { // not if the head was replaced
				best[i].Label = t.Labels[class]
			}
		}
	})
	return best
}

func requirePixels(op string, pixels *ops.Tensor, channels int) {
	if pixels.Rank() != 4 || pixels.Dim(1) != channels {
		panic(ops.Errorf(op, "needs pixels (B, %d, H, W), got %v; Preprocess makes them from an image", channels, pixels.Shape()))
	}
}

const imageTaskKey = checkpoint.Prefix + "image_task"

// The saved configuration describes the head as it is, since fine-tuning often replaces that field.
func init() {
	checkpoint.Register(func(r *ResNet) map[string]string {
		c := r.Config
		c.Classes, c.Headless = classesOf(r.FC), r.FC == nil
		return withConfig(r.metadata(), c)
	})
	checkpoint.Register(func(v *ViT) map[string]string {
		c := v.Config
		c.Classes, c.Headless = classesOf(v.Head), v.Head == nil
		return withConfig(v.metadata(), c)
	})
}

func classesOf(head *nn.Linear) int {
	if head == nil {
		return 0
	}
	return head.Weight.Dim(0)
}

func (t *ImageTask) metadata() map[string]string {
	text, err := json.Marshal(t)
	if err != nil { // a Mean or Std that is not finite, and so of no use
		text, _ = json.Marshal(ImageTask{Labels: t.Labels})
	}
	return map[string]string{imageTaskKey: string(text)}
}

func (t *ImageTask) restore(metadata map[string]string) error {
	if err := json.Unmarshal([]byte(metadata[imageTaskKey]), t); err != nil {
		return fmt.Errorf("has damaged labels or preprocessing: %w", err)
	}
	return nil
}
