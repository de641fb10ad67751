// Package nn has the layers that models are built from, and the means to look
// inside a model.
//
// A model is any struct with a Forward method. It needs no registration:
// [Params] finds its parameters through its fields, exported or not, and through
// the slices, maps, pointers and interfaces in them. A tensor's name is its
// field path in snake case, such as "down.3.conv1.weight". The tag `nn:"name"`
// renames a field and `nn:"-"` leaves it out. Closures and channels cannot be
// looked into, so keep layers in fields.
//
// Layers have PyTorch's shapes, initialisation and defaults, except that
// convolutions pad to keep the size. Methods such as [GroupNorm.ForwardSiLU] and
// [Conv2D.ForwardAdd] fuse a layer with its neighbours. [ops.Eval] switches
// dropout and batch norms to evaluation.
//
// [Save] and [Load] move weights by name through safetensors files. [Describe],
// [Summary], [Record], [Profile], [CheckGradients] and [DetectNaN] look inside.
// [Intervene] changes a model as it runs, and [Sweep], [LogitLens], [Saliency] and
// [GradCAM] explain it. [Init] and [LoRA] prepare one for training.
package nn
