package admit

import (
	"testing"
	"time"

	"github.com/gpuasync/gpuasync/internal/estimate"
)

func TestOnlyAnOpThatDoesNextToNothingIsQuick(t *testing.T) {
	learned := func(took time.Duration) estimate.Forecast {
		return estimate.Forecast{Duration: estimate.Duration{Mean: int64(took)}, Trusted: true}
	}
	unknown := estimate.Forecast{Duration: estimate.Duration{Mean: estimate.Assumed}}
	for name, c := range map[string]struct {
		need Need
		want bool
	}{
		"a trivial kernel":                 {Need{Forecast: learned(10 * time.Microsecond), Bytes: 2 << 10}, true},
		"a trivial kernel with big copies": {Need{Forecast: learned(10 * time.Microsecond), Bytes: 256 << 10}, false},
		"a new kernel":                     {Need{Forecast: unknown}, false},
		"a new kernel that is marked":      {Need{Forecast: unknown, Short: true}, true},
		"a marked kernel that proved slow": {Need{Forecast: learned(100 * time.Microsecond), Short: true}, false},
	} {
		c.need.Abreast = MostAbreast
		if cost := Price(c.need); cost.Quick() != c.want {
			t.Errorf("%s costs %+v, and Quick is %v", name, cost, cost.Quick())
		}
	}
}
