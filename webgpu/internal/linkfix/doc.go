// Package linkfix lets a program that holds both purego and the WebGPU library
// link when cgo is enabled. Without cgo it is empty.
package linkfix
