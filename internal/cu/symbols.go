package cu

// A symbol is an index into symbols.
type symbol int

type symbolInfo struct {
	name     string
	optional bool
}

var symbols []symbolInfo

func declare(name string, optional bool) symbol {
	symbols = append(symbols, symbolInfo{name, optional})
	return symbol(len(symbols) - 1)
}

func required(name string) symbol { return declare(name, false) }

// optional declares a function whose absence makes calls fail with NOT_SUPPORTED.
func optional(name string) symbol { return declare(name, true) }

// Each required name is the one that CUDA 12.0 selects. Later drivers keep it.
var (
	cuDeviceGetName             = required("cuDeviceGetName")
	cuDeviceGetUuid             = required("cuDeviceGetUuid_v2")
	cuDeviceTotalMem            = required("cuDeviceTotalMem_v2")
	cuDeviceGetAttribute        = required("cuDeviceGetAttribute")
	cuDevicePrimaryCtxRetain    = required("cuDevicePrimaryCtxRetain")
	cuDevicePrimaryCtxRelease   = required("cuDevicePrimaryCtxRelease_v2")
	cuCtxGetCurrent             = required("cuCtxGetCurrent")
	cuCtxSetCurrent             = required("cuCtxSetCurrent")
	cuCtxGetStreamPriorityRange = required("cuCtxGetStreamPriorityRange")

	cuStreamCreateWithPriority = required("cuStreamCreateWithPriority")
	cuStreamDestroy            = required("cuStreamDestroy_v2")
	cuStreamQuery              = required("cuStreamQuery")
	cuStreamSynchronize        = required("cuStreamSynchronize")
	cuStreamWaitEvent          = required("cuStreamWaitEvent")
	cuStreamWriteValue64       = optional("cuStreamWriteValue64_v2")
	cuLaunchHostFunc           = required("cuLaunchHostFunc")
	cuEventCreate              = required("cuEventCreate")
	cuEventDestroy             = required("cuEventDestroy_v2")
	cuEventRecord              = required("cuEventRecord")
	cuEventSynchronize         = required("cuEventSynchronize")
	cuEventElapsedTime         = required("cuEventElapsedTime")

	cuMemAlloc                = required("cuMemAlloc_v2")
	cuMemFree                 = required("cuMemFree_v2")
	cuMemHostAlloc            = required("cuMemHostAlloc")
	cuMemHostGetDevicePointer = required("cuMemHostGetDevicePointer_v2")
	cuMemHostRegister         = required("cuMemHostRegister_v2")
	cuMemHostUnregister       = required("cuMemHostUnregister")
	cuMemFreeHost             = required("cuMemFreeHost")
	cuMemPoolCreate           = required("cuMemPoolCreate")
	cuMemPoolDestroy          = required("cuMemPoolDestroy")
	cuMemPoolGetAttribute     = required("cuMemPoolGetAttribute")
	cuMemPoolSetAttribute     = required("cuMemPoolSetAttribute")
	cuMemPoolTrimTo           = required("cuMemPoolTrimTo")
	cuMemAllocFromPoolAsync   = required("cuMemAllocFromPoolAsync")
	cuMemFreeAsync            = required("cuMemFreeAsync")
	cuPointerGetAttribute     = required("cuPointerGetAttribute")

	cuMemcpyAsync      = required("cuMemcpyAsync")
	cuMemcpyHtoD       = required("cuMemcpyHtoD_v2")
	cuMemcpyDtoH       = required("cuMemcpyDtoH_v2")
	cuMemsetD8Async    = required("cuMemsetD8Async")
	cuMemsetD16Async   = required("cuMemsetD16Async")
	cuMemsetD32Async   = required("cuMemsetD32Async")
	cuMemsetD2D8Async  = required("cuMemsetD2D8Async")
	cuMemsetD2D16Async = required("cuMemsetD2D16Async")
	cuMemsetD2D32Async = required("cuMemsetD2D32Async")

	cuModuleLoadDataEx               = required("cuModuleLoadDataEx")
	cuModuleUnload                   = required("cuModuleUnload")
	cuModuleGetFunction              = required("cuModuleGetFunction")
	cuModuleGetGlobal                = required("cuModuleGetGlobal_v2")
	cuFuncGetAttribute               = required("cuFuncGetAttribute")
	cuFuncSetAttribute               = required("cuFuncSetAttribute")
	cuOccupancyMaxPotentialBlockSize = required("cuOccupancyMaxPotentialBlockSize")
	cuLaunchKernel                   = required("cuLaunchKernel")

	// Only relocatable code needs the linker.
	cuLinkCreate   = optional("cuLinkCreate_v2")
	cuLinkAddData  = optional("cuLinkAddData_v2")
	cuLinkAddFile  = optional("cuLinkAddFile_v2")
	cuLinkComplete = optional("cuLinkComplete")
	cuLinkDestroy  = optional("cuLinkDestroy")

	// Since CUDA 12.4.
	cuModuleGetFunctionCount   = optional("cuModuleGetFunctionCount")
	cuModuleEnumerateFunctions = optional("cuModuleEnumerateFunctions")
	cuFuncGetName              = optional("cuFuncGetName")
	cuFuncGetParamInfo         = optional("cuFuncGetParamInfo")
	cuFuncLoad                 = optional("cuFuncLoad")

	cuThreadExchangeStreamCaptureMode = required("cuThreadExchangeStreamCaptureMode")
	cuStreamBeginCapture              = required("cuStreamBeginCapture_v2")
	cuStreamEndCapture                = required("cuStreamEndCapture")
	cuStreamGetCaptureInfo            = required("cuStreamGetCaptureInfo_v2")
	cuGraphCreate                     = required("cuGraphCreate")
	cuGraphDestroy                    = required("cuGraphDestroy")
	cuGraphGetNodes                   = required("cuGraphGetNodes")
	cuGraphAddKernelNode              = required("cuGraphAddKernelNode_v2")
	cuGraphInstantiateWithFlags       = required("cuGraphInstantiateWithFlags")
	cuGraphExecDestroy                = required("cuGraphExecDestroy")
	cuGraphExecKernelNodeSetParams    = required("cuGraphExecKernelNodeSetParams_v2")
	cuGraphUpload                     = required("cuGraphUpload")
	cuGraphLaunch                     = required("cuGraphLaunch")
)
