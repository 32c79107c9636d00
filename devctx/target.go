package devctx

import "github.com/gpuasync/gpuasync/internal/engine"

// A Target is where an op runs: a *Device, a *Share, a *Stream or a *Context, or a type that embeds one.
type Target interface{ engine.AnyTarget }
