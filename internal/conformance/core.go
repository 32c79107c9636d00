package conformance

func coreChecks() []check { return nil }
