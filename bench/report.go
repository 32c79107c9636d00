package bench

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// A Report is what Run measured. As JSON it is an object with "device" and "results".
type Report struct {
	// Device is the name that opens the device, and then its model.
	Device string `json:"device"`
	// Results maps each key to its number.
	Results map[string]float64 `json:"results"`

	setting string
	rows    []row
}

// A row is a line of the table. Its value, if it has one, is in Results.
type row struct {
	key               string
	spread            string
	library, baseline string
}

// A unit is what a series counts in.
type unit struct {
	key, label string
	shown      float64 // how many make one of label
	isLatency  bool    // each sample is one op's time, so p99 is taken over all rounds together
}

var (
	micros    = unit{key: "us", label: "µs", shown: 1, isLatency: true}
	nanos     = unit{key: "ns", label: "ns", shown: 1}
	perSecond = unit{key: "per_s", label: "k/s", shown: 1000}
	gigabytes = unit{key: "gb_per_s", label: "GB/s", shown: 1}
)

const (
	librarySide  = "library"
	baselineSide = "baseline"
	// noSide fills the median, p99, CPU and cores columns.
	noSide = "\t\t\t"
)

func sideKey(key, side, figure string) string { return key + "_" + side + "_" + figure }

func (r *Report) addValue(key string, value float64) {
	r.Results[key] = value
	r.rows = append(r.rows, row{key: key, library: noSide, baseline: noSide})
}

func (r *Report) clone() Report {
	other := *r
	other.Results, other.rows = maps.Clone(r.Results), slices.Clone(r.rows)
	return other
}

// summary gives the rows from first on in one line. Keys that continue the last whole
// key show only their ending, and rows of a baseline alone only their median.
func (r *Report) summary(first int) string {
	var parts []string
	stem := ""
	for _, row := range r.rows[first:] {
		words := []string{row.key}
		if ending, ok := strings.CutPrefix(row.key, stem+"_"); ok {
			words[0] = "_" + ending
		} else {
			stem = row.key
		}
		if value, ok := r.Results[row.key]; ok {
			words = append(words, number(value))
			if goal, ok := targets[row.key]; ok {
				words = append(words, fmt.Sprintf("(%s %s)", goal, goal.verdict(value)))
			}
		}
		if row.library != noSide {
			words = append(words, sideSummary(row.library))
		}
		switch median, _, _ := strings.Cut(row.baseline, "\t"); {
		case row.baseline == noSide:
		case row.library == noSide:
			words = append(words, median)
		default:
			words = append(words, "÷", sideSummary(row.baseline))
		}
		parts = append(parts, strings.Join(words, " "))
	}
	return strings.Join(parts, "; ")
}

// sideSummary names the columns that addSide has filled.
func sideSummary(columns string) string {
	names := []string{"", "p99 ", "CPU ", "cores "}
	var filled []string
	for i, column := range strings.Split(columns, "\t") {
		if column != "" {
			filled = append(filled, names[i]+column)
		}
	}
	return "[" + strings.Join(filled, ", ") + "]"
}

func (r *Report) hasRow(key string) bool {
	return slices.ContainsFunc(r.rows, func(row row) bool { return row.key == key })
}

// addPair records each side that is not nil, and the ratio if there are both.
func (r *Report) addPair(key string, u unit, library, baseline *series) {
	var byRound []float64
	switch {
	case library != nil && baseline != nil:
		r.Results[key] = library.median() / baseline.median()
		byRound = library.roundMedians()
		for i, median := range baseline.roundMedians() {
			byRound[i] /= median
		}
	case library != nil:
		byRound = library.roundMedians()
	case baseline != nil:
		byRound = baseline.roundMedians()
	default:
		return
	}
	r.rows = append(r.rows, row{
		key:      key,
		spread:   fmt.Sprintf("%.1f%%", 100*spread(byRound)),
		library:  r.addSide(key, librarySide, u, library),
		baseline: r.addSide(key, baselineSide, u, baseline),
	})
}

// addSide records a side's figures and returns their columns.
func (r *Report) addSide(key, side string, u unit, s *series) string {
	if s == nil {
		return noSide
	}
	optional := func(figure string, value float64) string {
		if value == 0 {
			return ""
		}
		r.Results[sideKey(key, side, figure)] = value
		return number(value)
	}
	median, p99 := s.median(), s.stepP99()
	if u.isLatency {
		p99 = s.p99()
	}
	r.Results[sideKey(key, side, u.key)] = median
	return fmt.Sprintf("%s %s\t%s\t%s\t%.2f",
		number(median/u.shown), u.label, optional("p99_us", p99), optional("cpu_us", s.cpuPerOp()), s.cores())
}

// number has four significant digits, or is whole, and has no exponent.
func number(v float64) string {
	if v == math.Trunc(v) {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'f', max(0, 3-int(math.Floor(math.Log10(math.Abs(v))))), 64)
}

const tableLegend = `
Where a row has both sides, value is library ÷ baseline. Each side shows its median, the p99 of what
a caller waits for, the process's CPU time for each thing counted, and the cores that it used meanwhile.
Spread is the range between rounds, over their median.
`

// WriteTable writes the figures of a report that Run returned as aligned text,
// those with a target first.
func (r Report) WriteTable(w io.Writer) error {
	var targeted, others []string
	met := 0
	for _, row := range r.rows {
		value, hasValue := r.Results[row.key]
		shown := ""
		if hasValue {
			shown = number(value)
		}
		line := func(goal string) string {
			return strings.Join([]string{row.key, shown, goal, row.spread, row.library, row.baseline}, "\t") + "\n"
		}
		goal, ok := targets[row.key]
		if !ok || !hasValue {
			others = append(others, line("\t"))
			continue
		}
		targeted = append(targeted, line(goal.String()+"\t"+goal.verdict(value)))
		if goal.metBy(value) {
			met++
		}
	}

	var aligned bytes.Buffer
	table := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "key\tvalue\ttarget\t\tspread\tlibrary\tp99 µs\tCPU µs\tcores\tbaseline\tp99 µs\tCPU µs\tcores\n", strings.Join(targeted, ""))
	if len(targeted) > 0 && len(others) > 0 {
		fmt.Fprintln(table, strings.Repeat("\t", 12))
	}
	fmt.Fprint(table, strings.Join(others, ""))
	if err := table.Flush(); err != nil {
		return err
	}

	var out bytes.Buffer
	fmt.Fprintf(&out, "%s\n%s\n\n", r.Device, r.setting)
	for line := range strings.Lines(aligned.String()) {
		fmt.Fprintln(&out, strings.TrimRight(line, " \n"))
	}
	fmt.Fprint(&out, tableLegend)
	if len(targeted) > 0 {
		fmt.Fprintf(&out, "%d of %d targets met.\n", met, len(targeted))
	}
	_, err := out.WriteTo(w)
	return err
}
