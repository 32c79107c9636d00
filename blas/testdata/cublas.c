// An imitation of cuBLAS for the stand-in driver, whose device memory is host memory.
// It computes at once, even in a capture. With -DREAL_HEADER, cublas_api.h checks the
// signatures and supplies the constants.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef REAL_HEADER
#include <cublas_v2.h>
#else
typedef int cublasStatus_t, cublasOperation_t, cudaDataType, cublasComputeType_t, cublasGemmAlgo_t, cublasMath_t;
typedef struct cublasContext *cublasHandle_t;
typedef void *cudaStream_t;
enum { CUDA_R_32F = 0, CUDA_R_64F = 1, CUDA_R_16F = 2, CUDA_R_16BF = 14, CUBLAS_COMPUTE_32F = 68, CUBLAS_COMPUTE_64F = 70 };
enum { CUBLAS_COMPUTE_32F_PEDANTIC = 69 };
enum { CUBLAS_OP_T = 1, CUBLAS_GEMM_DEFAULT = -1, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16 };
enum { CUBLAS_STATUS_ALLOC_FAILED = 3, CUBLAS_STATUS_INVALID_VALUE = 7 };
#endif

struct cublasContext { cudaStream_t stream; void *workspace; cublasMath_t mode; };

static int handles, next_status;
static void *last_workspace;

int standin_handles(void) { return handles; }
void *standin_last_workspace(void) { return last_workspace; }
void standin_fail_next(int status) { next_status = status; }

const char *cublasGetStatusName(cublasStatus_t s) {
    return s == CUBLAS_STATUS_ALLOC_FAILED ? "CUBLAS_STATUS_ALLOC_FAILED" : "CUBLAS_STATUS_INVALID_VALUE";
}

static cublasStatus_t injected(void) { return __atomic_exchange_n(&next_status, 0, __ATOMIC_SEQ_CST); }

cublasStatus_t cublasCreate_v2(cublasHandle_t *h) {
    cublasStatus_t status = injected();
    if (!status) *h = calloc(1, sizeof **h), __atomic_add_fetch(&handles, 1, __ATOMIC_SEQ_CST);
    return status;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t h, cudaStream_t s) { h->stream = s, h->workspace = NULL; return 0; }
cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t h, void *w, size_t size) { h->workspace = memset(w, 1, size); return 0; }
cublasStatus_t cublasSetMathMode(cublasHandle_t h, cublasMath_t mode) { h->mode = mode; return 0; }

static double get(const void *p, cudaDataType type, long long i) {
    if (type == CUDA_R_64F) return ((const double *)p)[i];
    if (type == CUDA_R_32F) return ((const float *)p)[i];
    uint32_t bits = ((const uint16_t *)p)[i];
    union { uint32_t bits; float value; } u = {type == CUDA_R_16BF ? bits << 16 : (bits & 0x8000) << 16 | (bits & 0x7fff) << 13};
    return type == CUDA_R_16BF ? u.value : u.value * 0x1p112;
}

static void set(void *p, cudaDataType type, long long i, double value) {
    union { float value; uint32_t bits; } u = {type == CUDA_R_16F ? value * 0x1p-112 : value};
    if (type == CUDA_R_64F) ((double *)p)[i] = value;
    if (type == CUDA_R_32F) ((float *)p)[i] = value;
    if (type == CUDA_R_16BF) ((uint16_t *)p)[i] = (u.bits + 0x8000) >> 16;
    if (type == CUDA_R_16F) ((uint16_t *)p)[i] = (u.bits >> 16 & 0x8000) | ((u.bits + 0x1000) >> 13 & 0x7fff);
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t h, cublasOperation_t opA, cublasOperation_t opB, int m, int n, int k,
        const void *alpha, const void *A, cudaDataType typeA, int lda, long long strideA,
        const void *B, cudaDataType typeB, int ldb, long long strideB,
        const void *beta, void *C, cudaDataType type, int ldc, long long strideC,
        int count, cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
    int transA = opA == CUBLAS_OP_T, transB = opB == CUBLAS_OP_T;
    cudaDataType scalar = type == CUDA_R_64F ? CUDA_R_64F : CUDA_R_32F;
    if (!h->stream || h->mode != CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION || algorithm != CUBLAS_GEMM_DEFAULT ||
        typeA != type || typeB != type || lda < 1 || ldb < 1 ||
        compute != (type == CUDA_R_64F ? CUBLAS_COMPUTE_64F : type == CUDA_R_32F ? CUBLAS_COMPUTE_32F_PEDANTIC : CUBLAS_COMPUTE_32F) ||
        lda < (transA ? k : m) || ldb < (transB ? n : k) || ldc < m)
        return CUBLAS_STATUS_INVALID_VALUE;
    last_workspace = h->workspace;
    for (int b = 0; b < count; b++)
        for (int i = 0; i < m; i++)
            for (int j = 0; j < n; j++) {
                double sum = 0, keep = get(beta, scalar, 0);
                for (int l = 0; l < k; l++)
                    sum += get(A, type, b * strideA + (transA ? l + i * lda : i + l * lda)) *
                           get(B, type, b * strideB + (transB ? j + l * ldb : l + j * ldb));
                long long at = b * strideC + i + j * ldc;
                set(C, type, at, get(alpha, scalar, 0) * sum + (keep ? keep * get(C, type, at) : 0));
            }
    return injected();
}

cublasStatus_t cublasGemmEx(cublasHandle_t h, cublasOperation_t opA, cublasOperation_t opB, int m, int n, int k,
        const void *alpha, const void *A, cudaDataType typeA, int lda, const void *B, cudaDataType typeB, int ldb,
        const void *beta, void *C, cudaDataType type, int ldc, cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
    return cublasGemmStridedBatchedEx(h, opA, opB, m, n, k, alpha, A, typeA, lda, 0, B, typeB, ldb, 0, beta, C, type, ldc, 0, 1, compute, algorithm);
}
