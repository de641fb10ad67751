// Command generate writes the data that package dataset embeds. It needs Debian's package
// dataset-fashion-mnist, or the same files in the folder that -fashion names.
package main

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"flag"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

const (
	classes  = 10
	perClass = 200
	side     = 28
)

func main() {
	dir := flag.String("fashion", "/usr/share/datasets/fashion-mnist", "the folder of Fashion-MNIST's files")
	flag.Parse()
	if err := errors.Join(writeFashion(*dir), writeOpticks()); err != nil {
		log.Fatal(err)
	}
}

// writeFashion keeps the first training images of each class, in their order.
func writeFashion(dir string) error {
	allImages, imagesErr := unpack(filepath.Join(dir, "train-images-idx3-ubyte.gz"))
	allLabels, labelsErr := unpack(filepath.Join(dir, "train-labels-idx1-ubyte.gz"))
	if err := errors.Join(imagesErr, labelsErr); err != nil {
		return err
	}
	images, labels := idxHeader(classes*perClass, side, side), idxHeader(classes*perClass)
	allImages, allLabels = allImages[len(images):], allLabels[len(labels):]
	var kept [classes]int
	for i, label := range allLabels {
		if kept[label] < perClass {
			kept[label]++
			images, labels = append(images, allImages[i*side*side:][:side*side]...), append(labels, label)
		}
	}
	return errors.Join(pack("fashion-images-idx3-ubyte.gz", images), pack("fashion-labels-idx1-ubyte.gz", labels))
}

func idxHeader(shape ...uint32) []byte {
	header := []byte{0, 0, 8, byte(len(shape))}
	for _, size := range shape {
		header = binary.BigEndian.AppendUint32(header, size)
	}
	return header
}

// writeOpticks takes the book from Go's distribution, from its title on.
func writeOpticks() error {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return err
	}
	text, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(root)), "src", "testdata", "Isaac.Newton-Opticks.txt"))
	if err != nil {
		return err
	}
	return pack("opticks.txt.gz", text[bytes.Index(text, []byte("OPTICKS:")):])
}

func unpack(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

func pack(name string, data []byte) error {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(data)
	if err := errors.Join(err, w.Close()); err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join("embedded", name), packed.Bytes(), 0o644)
}
