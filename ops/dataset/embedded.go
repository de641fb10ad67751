package dataset

import (
	"embed"
	"sync"

	"kiln/ops/internal/binfile"
)

//go:generate go run ./internal/generate

//go:embed embedded/*.gz
var embedded embed.FS

// FashionMNIST returns 2,000 grey pictures of clothes, 200 of each of 10 classes, padded to (1, 32, 32).
// They are built into kiln. [IDX] and [Open] read the whole set of 60,000.
//
// Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland Vollgraf, © 2017 Zalando SE, under the MIT licence.
func FashionMNIST() *Set { return fashionMNIST() }

var fashionMNIST = sync.OnceValue(func() *Set {
	set := must(idxImages(openEmbedded("fashion-images-idx3-ubyte.gz")))
	if err := set.addIDXLabels(openEmbedded("fashion-labels-idx1-ubyte.gz")); err != nil {
		panic(err)
	}
	set.name = "Fashion-MNIST"
	set.inputs.pad(32)
	set.classes = []string{"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"}
	return set
})

// Opticks returns Isaac Newton's Opticks (1730), half a megabyte of English that is in the public
// domain and built into kiln.
func Opticks() string { return must(readText(openEmbedded("opticks.txt.gz"))) }

func openEmbedded(name string) *binfile.File {
	return must(binfile.FromBytes(name, must(embedded.ReadFile("embedded/"+name))))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
