// Package plot draws numbers, images, noise schedules and what goes on inside a model.
//
// A plot shows when it ends a cell or is given to display.Show. [Lines], [Scatter] and [Histogram]
// return a [Figure], and [Images] and [Heatmap] a [Picture]. Both copy their data, and their methods
// return changed copies, so calls chain:
//
//	plot.Lines(train, validation).Names("train", "validation").LogY().Title("Loss")
//
// NaN and Inf are left out, and a note says where. A misused function panics with an *ops.Error.
package plot
