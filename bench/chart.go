package bench

import (
	"bytes"
	"fmt"
	"html"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/gpuasync/gpuasync/devctx"
)

// The chart's size, and the edges of its plot.
const (
	chartWidth, chartHeight = 720, 400
	plotLeft, plotRight     = 64, 690
	plotTop, plotBottom     = 84, 348
)

// ink, like each curve's colour, has enough contrast on both white and black.
const ink = "#777f89"

// A curve is a rate at each of sweepGoroutines, as far as it goes.
type curve struct {
	label, colour, dashes string
	rates                 []float64
}

func (r Report) curves() []curve {
	rates := func(kind, side string) (rates []float64) {
		for _, n := range sweepGoroutines {
			rate, ok := r.Results[sideKey(sweepKey(kind, n), side, perSecond.key)]
			if !ok {
				break
			}
			rates = append(rates, rate/perSecond.shown)
		}
		return rates
	}
	return slices.DeleteFunc([]curve{
		{"short ops", "#2f81f7", "none", rates("short", librarySide)},
		{"unmarked ops", "#1f9d55", "none", rates("plain", librarySide)},
		{"a stream and sync each", "#d9730d", "7 4", rates("plain", baselineSide)},
		{"launch ceiling", ink, "2 4", rates("short", baselineSide)},
	}, func(c curve) bool { return len(c.rates) == 0 })
}

// WriteChart writes an SVG of throughput against goroutines, for light and dark
// pages. It fails with devctx.ErrInvalid unless the report has the "sweep" case.
func (r Report) WriteChart(w io.Writer) error {
	curves := r.curves()
	if len(curves) == 0 {
		return fmt.Errorf("%w: a chart needs the results of the sweep case", devctx.ErrInvalid)
	}
	highest := 1.0
	for _, c := range curves {
		highest = max(highest, slices.Max(c.rates))
	}
	tick := roundStep(highest / 6)
	ticks := int(math.Ceil(highest / tick))
	x := func(i int) int { return plotLeft + i*(plotRight-plotLeft)/(len(sweepGoroutines)-1) }
	y := func(rate float64) int { return plotBottom - int(rate/(tick*float64(ticks))*(plotBottom-plotTop)) }

	var svg bytes.Buffer
	add := func(format string, values ...any) { fmt.Fprintf(&svg, format+"\n", values...) }
	text := func(x, y int, anchor, words string) {
		add(`<text x="%d" y="%d" text-anchor="%s">%s</text>`, x, y, anchor, html.EscapeString(words))
	}
	title := "Thousands of launches a second on " + r.Device
	add(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" `+
		`font-family="sans-serif" font-size="14" fill="%s">`, chartWidth, chartHeight, ink)
	add("<title>%s</title>", html.EscapeString(title))
	text(plotLeft, 24, "start", title)
	for i := range ticks + 1 {
		rate := float64(i) * tick
		add(`<path d="M%d %dH%d" stroke="%s" stroke-opacity="0.3"/>`, plotLeft, y(rate), plotRight, ink)
		text(plotLeft-10, y(rate)+5, "end", number(rate))
	}
	for i, n := range sweepGoroutines {
		text(x(i), plotBottom+22, "middle", fmt.Sprint(n))
	}
	text((plotLeft+plotRight)/2, plotBottom+44, "middle", "goroutines, each awaiting one op at a time")

	legendX := plotLeft
	for _, c := range curves {
		points := make([]string, len(c.rates))
		for i, rate := range c.rates {
			points[i] = fmt.Sprintf("%d %d", x(i), y(rate))
		}
		// The path's first stroke is the legend's sample.
		add(`<path d="M%d 52h26M%s" fill="none" stroke="%s" stroke-width="2.5" stroke-linejoin="round" stroke-dasharray="%s"/>`,
			legendX, strings.Join(points, "L"), c.colour, c.dashes)
		text(legendX+32, 57, "start", c.label)
		legendX += 50 + 15*len(c.label)/2
	}
	add("</svg>")
	_, err := svg.WriteTo(w)
	return err
}

// roundStep is the least whole number, at least least, that is 1, 2 or 5 times a power of ten.
func roundStep(least float64) float64 {
	for power := 1.0; ; power *= 10 {
		for _, digit := range []float64{1, 2, 5} {
			if digit*power >= least {
				return digit * power
			}
		}
	}
}
