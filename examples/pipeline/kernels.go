package main

import "github.com/gpuasync/gpuasync/ops"

//go:generate go run github.com/gpuasync/gpuasync/cmd/gpuasync gen kernels.cu

// A pixel is red, green, blue and alpha: CUDA's uchar4.
type pixel = [4]uint8

// goForms are the kernels of kernels.cu again, for the cpu device.
var goForms = KernelsGo{Blur: blur, Gray: gray, Edges: edges, Ink: ink}

func nearest(x, y, w, h int32) int32 { return min(max(y, 0), h-1)*w + min(max(x, 0), w-1) }

func blur(_ ops.Grid, src, dst []pixel, w, h int32) {
	for i := range w * h {
		x, y := i%w, i/w
		var r, g, b int
		for d := range int32(9) {
			p := src[nearest(x+d%3-1, y+d/3-1, w, h)]
			r, g, b = r+int(p[0]), g+int(p[1]), b+int(p[2])
		}
		dst[i] = pixel{uint8(r / 9), uint8(g / 9), uint8(b / 9), 255}
	}
}

func gray(_ ops.Grid, src []pixel, dst []uint8, _, _ int32) {
	for i, p := range src {
		dst[i] = uint8((77*int(p[0]) + 150*int(p[1]) + 29*int(p[2])) >> 8)
	}
}

func edges(_ ops.Grid, src, dst []uint8, w, h int32) {
	at := func(x, y int32) int32 { return int32(src[nearest(x, y, w, h)]) }
	for i := range w * h {
		x, y := i%w, i/w
		var gx, gy int32
		for d := int32(-1); d <= 1; d++ {
			gx += (2 - d*d) * (at(x+1, y+d) - at(x-1, y+d))
			gy += (2 - d*d) * (at(x+d, y+1) - at(x+d, y-1))
		}
		dst[i] = uint8(min(max(gx, -gx)+max(gy, -gy), 255))
	}
}

func ink(_ ops.Grid, src []pixel, edge []uint8, dst []pixel, _, _ int32) {
	for i, p := range src {
		keep := 255 - int(edge[i])
		dst[i] = pixel{uint8(int(p[0]) * keep / 255), uint8(int(p[1]) * keep / 255), uint8(int(p[2]) * keep / 255), 255}
	}
}
