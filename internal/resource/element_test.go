package resource

import (
	"reflect"
	"testing"
)

func TestDeviceAlignmentIsThatOfCUDAsVectors(t *testing.T) {
	type float4 struct{ _, _, _, _ float32 }
	type particle struct {
		_ float4
		_ [8]float32
	}
	type tagged struct {
		_ int32
		_ [4]float32
	}
	for _, c := range []struct {
		value any
		want  uintptr
	}{
		{byte(0), 1}, {float64(0), 8}, {[2]uint16{}, 4}, {complex64(0), 8}, {[3]float32{}, 4}, {[4]float32{}, 16},
		{float4{}, 16}, {[4]float64{}, 16}, {[3]float4{}, 16}, {particle{}, 16}, {tagged{}, 4},
	} {
		if got := deviceAlign(reflect.TypeOf(c.value)); got != c.want {
			t.Errorf("%T is aligned to %d, want %d", c.value, got, c.want)
		}
	}
}
