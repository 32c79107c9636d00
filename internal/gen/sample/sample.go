// Package sample is generated code for each kind of parameter, which its tests run.
package sample

//go:generate go run ../../../cmd/gpuasync gen -kernel lib::scaled<float,2> -kernel "Halves=lib::scaled<__half, 3>" -param Store.value -signal Announce.told sample.cu
