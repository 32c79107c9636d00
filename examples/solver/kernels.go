package main

import "github.com/gpuasync/gpuasync/ops"

//go:generate go run github.com/gpuasync/gpuasync/cmd/gpuasync gen -param Sweep.weight kernels.cu

// goForms are the kernels of kernels.cu again, for the cpu device.
var goForms = KernelsGo{
	Sweep: func(_ ops.Grid, heat, u, older []float64, weight float64, w, h int32) {
		for i := range w * h {
			older[i] += weight * ((heat[i]+neighbours(u, i, w, h))/4 - older[i])
		}
	},
	Residual: func(_ ops.Grid, heat, u, sum []float64, w, h int32) {
		for i := range w * h {
			r := heat[i] + neighbours(u, i, w, h) - 4*u[i]
			sum[0] += r * r
		}
	},
}

func neighbours(u []float64, i, w, h int32) (sum float64) {
	x, y := i%w, i/w
	if x > 0 {
		sum += u[i-1]
	}
	if x < w-1 {
		sum += u[i+1]
	}
	if y > 0 {
		sum += u[i-w]
	}
	if y < h-1 {
		sum += u[i+w]
	}
	return sum
}
