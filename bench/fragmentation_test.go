package bench

import "testing"

func TestAChurnCountsWhatDoesNotFit(t *testing.T) {
	const room = 1 << 30
	for _, c := range []churn{smallLasting, mediumLasting} {
		for capacity, mustFail := range map[int]bool{room / 10 * 7: false, room / 2: true} {
			used := 0
			failed, largest, err := c.play(churnAllocs, room, func(size int) (func() error, error) {
				if used+size > capacity {
					return nil, nil
				}
				used += size
				return func() error { used -= size; return nil }, nil
			})
			if err != nil || (failed > 0) != mustFail || largest > capacity || largest < capacity-room/8 || used != 0 {
				t.Errorf("%+v in %d bytes: %d failed, the largest was %d, and %d bytes leaked: %v", c, capacity, failed, largest, used, err)
			}
		}
	}
}
