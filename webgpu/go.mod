module github.com/gpuasync/gpuasync/webgpu

go 1.26.0

require (
	github.com/ebitengine/purego v0.11.3
	github.com/gogpu/gputypes v0.5.2
	github.com/gogpu/naga v0.18.0
	github.com/gogpu/wgpu v0.31.5
	github.com/gpuasync/gpuasync v0.0.0-00010101000000-000000000000
	go.uber.org/goleak v1.3.0
)

require (
	github.com/go-webgpu/goffi v0.6.3 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/sys v0.51.0 // indirect
)

// The required version is the lowest there is, so that any commit a user asks for wins.
replace github.com/gpuasync/gpuasync => ../
