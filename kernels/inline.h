/* How to declare what both the C compiler and nvcc compile. */
#ifndef KERNELS_INLINE_H
#define KERNELS_INLINE_H

#ifdef __CUDACC__
#define KERNEL_INLINE static __device__ __forceinline__
#define KERNEL_FUNCTION static __device__ inline
#define UNROLLED _Pragma("unroll")
#else
#define KERNEL_INLINE static inline __attribute__((always_inline))
#define KERNEL_FUNCTION static inline /* the compiler decides */
#define UNROLLED _Pragma("GCC unroll 32")
#endif

/*
 * For a host function whose loops the compiler vectorizes: it is compiled for AVX2 too, and the
 * loader chooses. The sanitizers are not ready that early.
 */
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__) && \
    !defined(__SANITIZE_ADDRESS__)
#define WIDE_CLONES __attribute__((target_clones("avx2", "default"), flatten))
#else
#define WIDE_CLONES
#endif

#endif
