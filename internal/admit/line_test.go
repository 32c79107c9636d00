package admit

import "testing"

func TestALineKeepsNoOpThatHasLeftIt(t *testing.T) {
	var g Gate[int]
	g.Init(Config{Horizon: 10, Lanes: 1, Bytes: 1})
	tenant := &Share{Weight: 1}
	jobs := make([]Job[int], 2)
	for i := range jobs {
		jobs[i] = Job[int]{Cost: Cost{Class: Narrow, Takes: 100}, Deadline: Never, Tenant: tenant}
		g.Enter(&jobs[i], 0)
	}
	if sent := g.Next(0); sent != nil || !g.Withdraw(&jobs[1]) {
		t.Fatalf("the second op was not held: sent %v", sent)
	}
	if kept := g.lines[0].next; kept != nil {
		t.Errorf("the line keeps %v", kept)
	}
}
