package conformance

import "github.com/gpuasync/gpuasync/devctx"

func coreChecks() []check {
	byFlag := func(v variant) bool { return v.mode == devctx.Flag }
	byCallback := func(v variant) bool { return v.mode == devctx.Callback && v.spin }
	eachMode := func(v variant) bool { return v.spin && !v.oneProc }
	justOnce := func(v variant) bool { return v.isDefault() && !v.oneProc }
	return []check{
		{name: "AwaitShowsAllTheData", run: awaitShowsAllTheData},
		{name: "NoPrematureResult", run: noPrematureResult},
		{name: "WaitersComeAndGo", run: waitersComeAndGo},
		{name: "CancelsRecycleSlots", run: cancelsRecycleSlots},
		{name: "IdleGapsLoseNoWakeUp", run: idleGapsLoseNoWakeUp},
		{name: "ManyCallbacks", run: manyCallbacks, only: byCallback},
		{name: "RunAllocatesNothing", run: runAllocatesNothing, only: byFlag},
		{name: "StatsAddUp", run: statsAddUp},

		{name: "PinnedContextsShareTheReactor", run: pinnedContextsShareTheReactor},
		{name: "PinnedContextRules", run: pinnedContextRules, once: true},
		{name: "GoroutinesMoveBetweenThreads", run: goroutinesMoveBetweenThreads},
		{name: "SeveralDevicesAtOnce", run: severalDevicesAtOnce, once: true},

		{name: "StreamsKeepOrder", run: streamsKeepOrder},
		{name: "StreamPriorities", run: streamPriorities, once: true},
		{name: "PolicySingle", run: policySingle, once: true},
		{name: "PolicyRoundRobin", run: policyRoundRobin, once: true},
		{name: "PolicyLeastLoaded", run: policyLeastLoaded, once: true},
		{name: "WritersReturnToTheirLane", run: writersReturnToTheirLane, once: true},

		{name: "AdmissionIsFIFO", run: admissionIsFIFO},
		{name: "CancelledInTheQueueNeverRuns", run: cancelledInTheQueueNeverRuns},
		{name: "CrowdsOnSharedContextsAreCancelledApart", run: crowdsOnSharedContextsAreCancelledApart, once: true},
		{name: "AdmissionStopsBeforeTheDriverBlocks", run: admissionStopsBeforeTheDriverBlocks, only: eachMode},
		{name: "TooLargeOpRunsAlone", run: tooLargeOpRunsAlone},
		{name: "RefusedOpChangesNothing", run: refusedOpChangesNothing, once: true},
		{name: "OutOfMemoryRecovers", run: outOfMemoryRecovers, once: true},

		{name: "LongSeqIsFused", run: longSeqIsFused},
		{name: "ContendedShortOpsAddUp", run: contendedShortOpsAddUp},
		{name: "FusedOpsKeepOrderUnderCancels", run: fusedOpsKeepOrderUnderCancels},
		{name: "FusedKernelsOnOneBufferKeepOrder", run: fusedKernelsOnOneBufferKeepOrder, once: true},
		{name: "OpThatTakesASignalSharesNoCompletion", run: opThatTakesASignalSharesNoCompletion},
		{name: "QueuedRunsEndAheadOfLaterPlugs", run: queuedRunsEndAheadOfLaterPlugs},

		{name: "CloseWakesAndDrains", run: closeWakesAndDrains},
		{name: "NoGoroutineAfterClose", run: noGoroutineAfterClose},
		{name: "ShutdownKeepsItsDeadline", run: shutdownKeepsItsDeadline, only: justOnce},
		{name: "ExitWithWorkInFlight", run: exitWithWorkInFlight, only: justOnce},
		{name: "FaultFailsEverything", run: faultFailsEverything},
		{name: "SilentFaultIsFound", run: silentFaultIsFound, only: eachMode},
	}
}
