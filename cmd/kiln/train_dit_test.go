package main

import (
	"io"
	"strings"
	"testing"

	"kiln/ops"
	"kiln/ops/models"
	"kiln/ops/tensorio"
)

const tinyDiTFlags = "dit --width 8 --layers 1 --patch 8 --batch 2 "

func TestTrainDiTResumesExactly(t *testing.T) {
	for _, flags := range []string{"--classes --logit_normal --shift 3 --ema 0.9", "--schedule edm", "--schedule cosine --timesteps 20 --predict v"} {
		t.Chdir(t.TempDir())
		whole := trainLog(t, tinyDiTFlags+flags+" --steps 4 --rate 0.01 --log_every 1 --save_every 2 --samples 2")
		resumed := trainLog(t, "dit --resume models/dit_2.safetensors")
		if !strings.HasPrefix(resumed, "step    3/4 | loss ") || ops.Device() == "cpu" && !strings.HasSuffix(whole, resumed) {
			t.Errorf("%s logs\n%s\nand resumed\n%s", flags, whole, resumed)
		}
		_, err := models.LoadDiT("models/dit_4.safetensors")
		mustTrain(t, err)
		_, err = tensorio.ReadImage("models/dit_4.png")
		mustTrain(t, err)
	}
}

func TestTrainDiTRefusesFlagsThatClash(t *testing.T) {
	t.Chdir(t.TempDir())
	for flags, want := range map[string]string{
		"--schedule edm --shift 3": "need --schedule flow",
		"--timesteps 50":           "continuous",
		"--predict noise":          "cannot predict noise",
		"--shift -1":               "positive shift",
		"--patch 5":                "multiples of its Patch",
	} {
		if err := trainWith(io.Discard, tinyDiTFlags+"--steps 1 "+flags); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want an error with %q", flags, err, want)
		}
	}
}
