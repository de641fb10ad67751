package main

import "testing"

func TestItLearns(t *testing.T) {
	if accuracy := fit(100); accuracy < 0.7 {
		t.Errorf("the accuracy is %.2f", accuracy)
	}
}
