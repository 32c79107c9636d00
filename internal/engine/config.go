package engine

import (
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/reactor"
)

// Policy is how a device picks among its own lanes.
type Policy int

// The policies.
const (
	LeastLoaded Policy = iota
	RoundRobin
	Single
)

// Config is a device's settings, already checked.
type Config struct {
	Lanes      int // 0: as many as the hardware has queues, up to defaultLanes
	Policy     Policy
	SpinBudget time.Duration
	Callback   bool
	QueueDepth int // driver commands in flight on a lane
	// Backlog, if not 0, is how much work may be ahead of an op when the gate sends it.
	Backlog      time.Duration
	MemoryLimit  int64 // 0: none
	StagingBytes int
	Observers    []Observer
	// SampleInterval is the least time between the ops that are timed for the Observers.
	SampleInterval time.Duration
	Logger         *slog.Logger
	// CompletionChosen says that an option set Callback.
	CompletionChosen bool
	// Reason says why this device was chosen.
	Reason string
	// Reactor completes the device's work, and its goroutine keeps the device's time. A
	// device in a synctest bubble needs one of its own.
	Reactor *reactor.Reactor
	// Collect has the garbage collector free handles that were not dropped.
	Collect bool
}

const (
	defaultLanes = 8
	// MaxSpinBudget keeps a spinning waiter from ignoring its ctx for long.
	MaxSpinBudget = time.Second
	// MaxQueueDepth leaves room under the 1,021 commands at which the driver
	// blocks, for waits and zeroing that are only counted once enqueued.
	MaxQueueDepth = 768
)

// An Option changes a Config.
type Option struct{ apply func(*Config) error }

// NewOption makes an Option. An error from apply says what is wrong with the value.
func NewOption(apply func(*Config) error) Option { return Option{apply} }

// unsetSpinBudget is a value that no option can set.
const unsetSpinBudget = -1

// Configure applies options over the environment over the defaults. A variable
// that an option overrides is not read.
func Configure[O ~struct{ apply func(*Config) error }](options []O) (Config, error) {
	cfg := Config{SpinBudget: unsetSpinBudget, QueueDepth: 512, StagingBytes: 128 << 20, SampleInterval: sampleInterval, Reactor: reactor.Shared, Collect: true}
	for _, o := range options {
		if apply := Option(o).apply; apply != nil {
			if err := apply(&cfg); err != nil {
				return cfg, fmt.Errorf("%w: %w", driver.ErrInvalid, err)
			}
		}
	}
	if cfg.SpinBudget == unsetSpinBudget {
		cfg.SpinBudget = 20 * time.Microsecond
		if text := os.Getenv("GPUASYNC_SPIN_BUDGET"); text != "" {
			budget, err := time.ParseDuration(text)
			if err != nil || budget < 0 || budget > MaxSpinBudget {
				return cfg, fmt.Errorf("%w: GPUASYNC_SPIN_BUDGET=%q: want a duration from 0 to %s, such as 20us",
					driver.ErrInvalid, text, MaxSpinBudget)
			}
			cfg.SpinBudget = budget
		}
	}
	if !cfg.CompletionChosen {
		text := os.Getenv("GPUASYNC_COMPLETION")
		if text != "" && text != "flag" && text != "callback" {
			return cfg, fmt.Errorf(`%w: GPUASYNC_COMPLETION=%q: want "flag" or "callback"`, driver.ErrInvalid, text)
		}
		cfg.Callback = text == "callback"
	}
	return cfg, nil
}
