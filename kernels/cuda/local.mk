CUDA_KERNEL_INCLUDES = \
	kernels/cuda/atomic.cuh \
	kernels/cuda/kernels.cuh \
	kernels/cuda/launch.h \
	kernels/cuda/memory.cuh \
	kernels/cuda/row_facts.cuh \
	kernels/cuda/rows.cuh \
	kernels/cuda/update.cuh \
	kernels/cuda/vector.cuh \
	kernels/cuda/walk.cuh \
	kernels/cuda/wide.cuh

# The CPU's arithmetic: nothing fused, nothing approximate, subnormals flushed.
NVCC_ARITHMETIC = --fmad=false --ftz=true --prec-div=true --prec-sqrt=true

# Beside each object go ptxas's report and the PTX, which tests/unit/compiled_kernels.sh reads.
SUFFIXES = .cu
.cu.o:
	@rm -rf $*.tmp && $(MKDIR_P) $*.tmp
	$(AM_V_GEN)$(NVCC) $(NVCC_BASE_FLAGS) -I$(top_srcdir) $(NVCC_ARITHMETIC) $(NVCCFLAGS) \
		-Xptxas -v --keep --keep-dir $*.tmp -c $< -o $@ 2>$*.report || \
		{ cat $*.report >&2; false; }
	@mv $*.tmp/*.ptx $*.ptx && rm -rf $*.tmp

# Its members change when configure takes CUDA in or leaves it out, though none of them is newer.
EXTRA_server_libgpu_a_DEPENDENCIES = config.status

if HAVE_CUDA
noinst_LIBRARIES += kernels/libcuda.a
kernels_libcuda_a_SOURCES = \
	$(CUDA_KERNEL_INCLUDES) \
	kernels/cuda/launch.c \
	kernels/cuda/sets/atomic_f32.cu kernels/cuda/sets/atomic_f64.cu \
	kernels/cuda/sets/wide_f32.cu kernels/cuda/sets/wide_f64.cu
$(kernels_libcuda_a_OBJECTS): $(CUDA_KERNEL_INCLUDES) $(KERNEL_INCLUDES) kernels/cuda/local.mk
CLEANFILES += kernels/cuda/sets/*.ptx kernels/cuda/sets/*.report
endif
