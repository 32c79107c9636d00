package bench

import (
	"math"
	"slices"
	"time"
)

// A step is one unit of measured work.
type step func() error

// A side is one contender. Each call runs a round and returns its samples.
type side func() ([]float64, error)

// A series is what one side measured.
type series struct {
	rounds [][]float64
	// cpu is the whole process's, during this side's rounds only.
	cpu, wall time.Duration
}

// alternate warms up each side with one round, and then has them take turns,
// reversing the order each time so that drift favours none. A nil side, which is
// a baseline that the device lacks, gets a nil series.
func (s *session) alternate(rounds int, sides ...side) ([]*series, error) {
	all := make([]*series, len(sides))
	var order []int
	for i, side := range sides {
		if side != nil {
			all[i] = new(series)
			order = append(order, i)
		}
	}
	for round := range 1 + rounds {
		for _, i := range order {
			if err := s.ctx.Err(); err != nil {
				return nil, err
			}
			into := all[i]
			if round == 0 {
				into = new(series)
			}
			if err := into.record(sides[i]); err != nil {
				return nil, err
			}
		}
		slices.Reverse(order)
	}
	return all, nil
}

// compare reports a library side beside its baseline.
func (s *session) compare(key string, u unit, rounds int, library, baseline side) error {
	all, err := s.alternate(rounds, library, baseline)
	if err == nil {
		s.report.addPair(key, u, all[0], all[1])
	}
	return err
}

func (s *series) record(round side) error {
	before, err := processCPU()
	if err != nil {
		return err
	}
	start := time.Now()
	samples, err := round()
	if err != nil {
		return err
	}
	s.wall += time.Since(start)
	after, err := processCPU()
	s.cpu += after - before
	s.rounds = append(s.rounds, samples)
	return err
}

func (s *series) cores() float64 { return s.cpu.Seconds() / max(s.wall, 1).Seconds() }

func (s *series) median() float64 { return quantile(slices.Concat(s.rounds...), 0.5) }

func (s *series) p99() float64 { return quantile(slices.Concat(s.rounds...), 0.99) }

func (s *series) roundMedians() []float64 {
	medians := make([]float64, len(s.rounds))
	for i, samples := range s.rounds {
		medians[i] = quantile(samples, 0.5)
	}
	return medians
}

// quantile is the least sample that a fraction q of the samples do not exceed.
func quantile(samples []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return sorted[int(math.Ceil(q*float64(len(sorted))))-1]
}

// spread is the range of the values, as a fraction of their median.
func spread(values []float64) float64 {
	width := slices.Max(values) - slices.Min(values)
	if width == 0 {
		return 0
	}
	return width / quantile(values, 0.5)
}

// A quota ends a round of steps, at whichever limit comes first.
type quota struct {
	count int
	limit time.Duration // 0 is none
}

// time returns how many microseconds each step took.
func (q quota) time(do step) ([]float64, error) {
	samples := make([]float64, 0, q.count)
	epoch := time.Now()
	for before := time.Since(epoch); len(samples) < q.count; {
		if err := do(); err != nil {
			return nil, err
		}
		after := time.Since(epoch)
		samples = append(samples, microseconds(after-before))
		if before = after; q.limit > 0 && after > q.limit {
			break
		}
	}
	return samples, nil
}

func (q quota) timing(do step) side { return func() ([]float64, error) { return q.time(do) } }

// microseconds is never 0, even from a coarse clock, so that it can divide.
func microseconds(d time.Duration) float64 { return float64(max(d, 1)) / float64(time.Microsecond) }
