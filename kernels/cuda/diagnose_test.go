package cuda

import (
	"fmt"
	"strings"
	"testing"

	"kiln/kernels/cuda/internal/driver"
)

func TestOldHardwareAndDriversGetAdvice(t *testing.T) {
	for _, c := range []struct {
		capability, version int
		want                string
	}{
		{90, 13000, "<nil>"}, {86, 12000, "<nil>"}, {120, 12080, "<nil>"},
		{75, 13000, "sm_80 or later"}, {80, 11080, "driver 525"},
	} {
		err := supported(driver.Properties{Name: "card", Capability: c.capability, Version: c.version})
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("sm_%d with CUDA %d: got %v, want %s", c.capability, c.version, err, c.want)
		}
	}
}

func TestDiagnoseAdvisesOnWhatItMisses(t *testing.T) {
	findings := Diagnose(0)
	if _, err := openShared(); findings[0].OK != (err == nil) {
		t.Errorf("found %+v, and Open gave %v", findings[0], err)
	}
	for _, f := range findings {
		t.Logf("%+v", f)
		if f.Detail == "" || f.OK != (f.Advice == "") {
			t.Errorf("incomplete: %+v", f)
		}
	}
}
