package conformance

func dataChecks() []check { return nil }
