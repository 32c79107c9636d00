module github.com/gpuasync/gpuasync

go 1.26.0

require (
	github.com/ebitengine/purego v0.11.3 // indirect
	go.uber.org/goleak v1.3.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/sys v0.51.0 // indirect
	pgregory.net/rapid v1.3.0 // indirect
)
