// The driver's types: from cuda.h, which then checks every definition's
// signature, or else the least that will do.
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>

#ifdef REAL_HEADER
#define __CUDA_API_VERSION_INTERNAL // declares each version under its own name
#include <cuda.h>
#else
typedef int CUresult, CUdevice, CUdevice_attribute, CUfunction_attribute, CUpointer_attribute,
    CUmemPool_attribute, CUjit_option, CUstreamCaptureMode, CUstreamCaptureStatus;
typedef uint64_t cuuint64_t;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUmemPoolHandle_st *CUmemoryPool;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUgraphExec_st *CUgraphExec;
typedef void (*CUhostFn)(void *);
typedef size_t (*CUoccupancyB2DSize)(int);
typedef struct { char bytes[16]; } CUuuid;
typedef int CUmemAllocationGranularity_flags;
typedef unsigned long long CUmemGenericAllocationHandle;
typedef struct { int type, requestedHandleTypes; struct { int type, id; } location; } CUmemAllocationProp;
typedef struct { struct { int type, id; } location; int flags; } CUmemAccessDesc;
typedef struct { int allocType, handleTypes; struct { int type, id; } location; } CUmemPoolProps;
typedef struct {
    CUfunction func;
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    void **kernelParams, **extra;
} CUDA_KERNEL_NODE_PARAMS;
#endif

enum {
    INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_FOUND = 500,
    NOT_READY = 600, ILLEGAL_ADDRESS = 700, CAPTURE_UNSUPPORTED = 900,
};

#ifndef VERSION
#ifdef CUDA_12_0
#define VERSION 12000
#else
#define VERSION 13000
#endif
#endif
#ifndef DEVICES
#define DEVICES 2
#endif
#ifndef MAPPING
#define MAPPING 0
#endif
#ifndef POOLS
#define POOLS 1
#endif
#ifndef CONCURRENT
#define CONCURRENT 0
#endif
#ifndef INIT_RESULT
#define INIT_RESULT 0
#endif
