package main

import (
	"fmt"
	"image"
	"image/color"
)

// draw makes frame n: a disc that moves over a chequered gradient.
func draw(pixels []pixel, size image.Point, n int) {
	centre, radius := image.Pt((size.X/4+9*n)%size.X, size.Y/2), size.Y/4
	for i := range pixels {
		x, y := i%size.X, i/size.X
		pixels[i] = pixel{uint8(255 * x / size.X), uint8(255 * y / size.Y), uint8(90 + 150*(((x+n)/40+y/40)%2)), 255}
		if dx, dy := x-centre.X, y-centre.Y; dx*dx+dy*dy < radius*radius {
			pixels[i] = pixel{255, 220, uint8(x * y), 255}
		}
	}
}

var (
	sobelX = [3][3]int{{-1, 0, 1}, {-2, 0, 2}, {-1, 0, 1}}
	sobelY = [3][3]int{{-1, -2, -1}, {0, 0, 0}, {1, 2, 1}}
)

// check compares got with frame n worked out in one pass, without the kernels.
func check(got *image.RGBA, n int) error {
	size := got.Rect.Size()
	frame := make([]pixel, size.X*size.Y)
	draw(frame, size, n)
	for y := range size.Y {
		for x := range size.X {
			if got, want := got.RGBAAt(x, y), expected(frame, size, x, y); got != want {
				return fmt.Errorf("frame %d: pixel (%d, %d) is %v, want %v", n, x, y, got, want)
			}
		}
	}
	return nil
}

func expected(frame []pixel, size image.Point, x, y int) color.RGBA {
	var red, green, blue, gx, gy int
	for j, row := range [3]int{max(y-1, 0), y, min(y+1, size.Y-1)} {
		for i, column := range [3]int{max(x-1, 0), x, min(x+1, size.X-1)} {
			p := frame[row*size.X+column]
			r, g, b := int(p[0]), int(p[1]), int(p[2])
			red, green, blue = red+r, green+g, blue+b
			luma := (77*r + 150*g + 29*b) / 256
			gx, gy = gx+sobelX[j][i]*luma, gy+sobelY[j][i]*luma
		}
	}
	light := max(255-max(gx, -gx)-max(gy, -gy), 0)
	shade := func(sum int) uint8 { return uint8(sum / 9 * light / 255) }
	return color.RGBA{shade(red), shade(green), shade(blue), 255}
}
