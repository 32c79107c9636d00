package admit

import (
	"fmt"
	"slices"
	"testing"
)

// The exploration steps a real Lane through every order of its calls. Each call is atomic,
// as it is under the engine's lock. A wake is a step of its own, as it is sent after unlocking.

const (
	exploredDepth = 4
	mostOps       = 4
)

var exploredBatch = Load{Commands: 3, Launches: 3, Signals: 2}

// A script is one submitter.
type script struct {
	cost, extra           int
	short                 bool
	alone, tried, cancels bool
	patient               bool
}

type stage uint8

const (
	unborn   stage = iota
	waiting        // in the queue, or offered the lead without knowing yet
	woken          // has received the offer
	draining       // withdrew from an offer, whose wake it must still receive
	leading
	carried // in another's batch
	flying
	finished
	turnedAway
)

type actor struct {
	stage           stage
	turn            Turn
	arrival         int
	inPost, inBox   bool // its wake has been returned by the Lane; and has been sent
	triedToWithdraw bool
}

type world struct {
	scripts   []script
	lane      Lane[int] // IDs count from 1
	actors    [mostOps + 1]actor
	batch     []int
	stream    []int // in flight, oldest first
	arrivals  int
	mayRefuse bool
}

func (w *world) clone() *world {
	c := *w
	c.lane.queue.entries = slices.Clone(w.lane.queue.entries)
	c.batch, c.stream = slices.Clone(w.batch), slices.Clone(w.stream)
	return &c
}

func (w *world) op(id int) Op[int] {
	s := w.scripts[id-1]
	op := Op[int]{ID: id, Cost: s.cost, Alone: s.alone, Tried: s.tried, Patient: s.patient, Load: Load{Commands: 1, Launches: 1}}
	if !s.short {
		op.Load.Signals = 1
	}
	return op
}

func must(holds bool, format string, args ...any) {
	if !holds {
		panic(fmt.Sprintf(format, args...))
	}
}

func (w *world) post(id int) {
	if id != 0 {
		a := &w.actors[id]
		must(a.stage == waiting && !a.inPost && !a.inBox, "op %d is offered the lead in stage %d, or twice", id, a.stage)
		a.inPost = true
	}
}

func (w *world) takeBatch(batch []int) {
	must(len(w.batch) == 0, "%v and %v are led at once", w.batch, batch)
	var load Load
	for i, id := range batch {
		a := &w.actors[id]
		for other := range w.scripts {
			if b := w.actors[other+1]; b.stage == waiting && other+1 != id {
				must(b.arrival > a.arrival, "op %d overtakes op %d", id, other+1)
			}
		}
		must(i == 0 || (a.stage == waiting && !a.inPost && !a.inBox), "op %d is taken along in stage %d", id, a.stage)
		must(len(batch) == 1 || !w.op(id).Alone, "op %d is not alone in %v", id, batch)
		a.stage, load = carried, load.plus(w.op(id).Load)
	}
	must(load.within(exploredBatch), "the batch %v is too large", batch)
	w.actors[batch[0]].stage, w.batch = leading, batch
}

type move struct {
	name string
	make func(*world)
}

func (w *world) submitterMoves(id int) (moves []move) {
	add := func(possible bool, name string, make func(*world, *actor)) {
		if possible {
			moves = append(moves, move{fmt.Sprint(name, " ", id), func(w *world) { make(w, &w.actors[id]) }})
		}
	}
	now, s := w.actors[id], w.scripts[id-1]
	add(now.stage == unborn, "join", func(w *world, a *actor) {
		w.arrivals++
		a.stage, a.arrival = waiting, w.arrivals
		var verdict Verdict
		var wake int
		verdict, a.turn, wake = w.lane.Join(w.op(id))
		w.post(wake)
		switch verdict {
		case Leads:
			w.takeBatch([]int{id})
		case Busy, Refused:
			must(verdict == Refused || s.tried, "op %d is told Busy", id)
			a.stage = turnedAway
		}
	})
	add(now.inPost, "wake", func(_ *world, a *actor) { a.inPost, a.inBox = false, true })
	add(now.inBox && now.stage == waiting, "receive", func(_ *world, a *actor) { a.inBox, a.stage = false, woken })
	add(now.inBox && now.stage == draining, "drain", func(_ *world, a *actor) { a.inBox, a.stage = false, turnedAway })
	add(now.stage == woken, "gather", func(w *world, _ *actor) {
		batch := w.lane.Gather(nil)
		must(batch[0] == id, "op %d leads %v", id, batch)
		w.takeBatch(batch)
	})
	// The batch can end before its leader has resigned.
	add(now.stage == leading, "publish", func(w *world, _ *actor) {
		for _, member := range w.batch {
			w.actors[member].stage = flying
		}
		w.stream = append(w.stream, w.batch...)
	})
	add(len(w.batch) > 0 && w.batch[0] == id && now.stage != leading, "resign", func(w *world, _ *actor) {
		extra := 0
		for _, member := range w.batch {
			extra += w.scripts[member-1].extra
		}
		w.batch = nil
		w.post(w.lane.Resign(extra))
	})
	mayWithdraw := now.stage == waiting || now.stage == carried || now.stage == flying || (now.stage == turnedAway && now.turn != 0)
	add(s.cancels && !now.triedToWithdraw && mayWithdraw, "withdraw", func(w *world, a *actor) {
		a.triedToWithdraw = true
		from, wake := w.lane.Withdraw(id, a.turn)
		must((from == TooLate) == (a.stage != waiting), "op %d in stage %d withdraws with %d", id, a.stage, from)
		must((from == FromOffer) == (a.inPost || a.inBox), "op %d would misjudge whether a wake is coming", id)
		switch from {
		case FromQueue:
			a.stage = turnedAway
		case FromOffer:
			a.stage = draining
		}
		w.post(wake)
	})
	return moves
}

func (w *world) moves() (moves []move) {
	for id := 1; id <= len(w.scripts); id++ {
		moves = append(moves, w.submitterMoves(id)...)
	}
	if len(w.stream) > 0 {
		moves = append(moves, move{"retire", func(w *world) {
			id := w.stream[0]
			w.stream, w.actors[id].stage = w.stream[1:], finished
			w.post(w.lane.Vacate(w.scripts[id-1].cost + w.scripts[id-1].extra))
		}})
	}
	if w.mayRefuse {
		moves = append(moves, move{"refuse", func(w *world) {
			w.mayRefuse = false
			for _, id := range w.lane.Refuse() {
				a := &w.actors[id]
				must(a.stage == waiting && !a.inPost && !a.inBox, "op %d is refused in stage %d", id, a.stage)
				a.stage = turnedAway
			}
		}})
	}
	return moves
}

// check holds the invariants against a state, given the moves that it allows.
func (w *world) check(moves []move) {
	leadUnderWay, bounded := len(w.batch) > 0, true
	for id, s := range w.scripts {
		a := w.actors[id+1]
		leadUnderWay = leadUnderWay || a.stage == woken || (a.stage == waiting && (a.inPost || a.inBox))
		bounded = bounded && !s.tried && s.extra == 0 && s.cost <= exploredDepth
	}
	must(!bounded || w.lane.InFlight() <= exploredDepth, "%d is in flight", w.lane.InFlight())
	for id, s := range w.scripts {
		a := w.actors[id+1]
		if a.stage == waiting && !leadUnderWay {
			must(!s.tried, "tried op %d waits for room", id+1)
			must(len(w.stream) > 0, "op %d waits for an idle lane", id+1)
		}
		must(len(moves) > 0 || a.stage == finished || a.stage == turnedAway, "op %d is stuck in stage %d", id+1, a.stage)
	}
	must(len(moves) > 0 || (w.lane.InFlight() == 0 && w.lane.Queued() == 0 && !w.lane.led()), "the lane ends as %+v", w.lane)
}

func explore(t *testing.T, start *world) (states int) {
	var path []string
	defer func() {
		if violation := recover(); violation != nil {
			t.Errorf("%v, after %q", violation, path)
		}
	}()
	seen := map[string]bool{}
	var visit func(w *world)
	visit = func(w *world) {
		key := fmt.Sprint(w.lane, w.actors, w.batch, w.stream, w.mayRefuse)
		if seen[key] {
			return
		}
		seen[key] = true
		moves := w.moves()
		w.check(moves)
		for _, m := range moves {
			next := w.clone()
			path = append(path, m.name)
			m.make(next)
			visit(next)
			path = path[:len(path)-1]
		}
	}
	visit(start)
	return len(seen)
}

func TestEveryInterleaving(t *testing.T) {
	small, half, huge := script{cost: 1, short: true}, script{cost: 2}, script{cost: 9}
	cancels := func(s script) script { s.cancels = true; return s }
	patient := script{cost: 1, short: true, patient: true}
	total := 0
	for name, c := range map[string]struct {
		scripts []script
		refuse  bool
	}{
		"hand-over":          {scripts: []script{small, small, half, half}},
		"withdrawals":        {scripts: []script{cancels(half), cancels(half), cancels(script{cost: 3})}},
		"withdrawn heads":    {scripts: []script{cancels(huge), half, small, cancels(small)}},
		"gathering":          {scripts: []script{patient, cancels(patient), patient, small}},
		"gathering ends":     {scripts: []script{half, cancels(patient), {cost: 1, tried: true}}, refuse: true},
		"refusal":            {scripts: []script{cancels(half), huge, cancels(small)}, refuse: true},
		"alone":              {scripts: []script{{cost: 1, alone: true, cancels: true}, small, small}, refuse: true},
		"tried":              {scripts: []script{{cost: 2, extra: 2}, small, {cost: 1, tried: true}, {cost: 9, tried: true}}},
		"tried and withdrew": {scripts: []script{{cost: 1, extra: 3}, cancels(half), {cost: 1, tried: true, cancels: true}}, refuse: true},
	} {
		t.Run(name, func(t *testing.T) {
			total += explore(t, &world{scripts: c.scripts, mayRefuse: c.refuse, lane: NewLane[int](exploredDepth, exploredBatch)})
		})
	}
	t.Logf("%d states", total)
}
