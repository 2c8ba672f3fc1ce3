# Targets agree bit for bit only if the compiler never fuses a multiplication with an addition.
# Vectorizing is left to the targets' headers, so that the scalar build really is scalar.
KERNEL_FLAGS = -ffp-contract=off -fno-math-errno -fno-tree-vectorize -fno-tree-slp-vectorize

# What every target compiles.
KERNEL_INCLUDES = \
	kernels/half.h \
	kernels/half_bits.h \
	kernels/initializer.h \
	kernels/inline.h \
	kernels/kernels.h \
	kernels/options.h \
	kernels/real.h \
	kernels/rule.h \
	kernels/rules/adadelta.h \
	kernels/rules/adagrad.h \
	kernels/rules/adam.h \
	kernels/rules/adamax.h \
	kernels/rules/all.h \
	kernels/rules/amsgrad.h \
	kernels/rules/formula.h \
	kernels/rules/ftrl.h \
	kernels/rules/initial.h \
	kernels/rules/lion.h \
	kernels/rules/momentum.h \
	kernels/rules/nadam.h \
	kernels/rules/nesterov.h \
	kernels/rules/partial_rowwise_adam.h \
	kernels/rules/penalty.h \
	kernels/rules/portable.h \
	kernels/rules/radam.h \
	kernels/rules/random.h \
	kernels/rules/rmsprop.h \
	kernels/rules/rowwise_adagrad.h \
	kernels/rules/sgd.h \
	kernels/rules/sign.h \
	kernels/rules/stages.h \
	kernels/rules/variational_sgd.h \
	kernels/rules/writes.h

# By themselves, since the client uses them too. They reach programs through common/libcommon.la.
noinst_LTLIBRARIES += kernels/libhalf.la kernels/libinitial.la
kernels_libhalf_la_CFLAGS = $(AM_CFLAGS) -ftree-vectorize
kernels_libhalf_la_SOURCES = kernels/half.c
kernels_libinitial_la_CFLAGS = $(AM_CFLAGS) $(KERNEL_FLAGS) -ftree-vectorize -fno-trapping-math
kernels_libinitial_la_LIBADD = -lm
kernels_libinitial_la_SOURCES = kernels/cpu/scope.c kernels/initial_row.c kernels/initial_row.h \
	kernels/initializer.c

noinst_LTLIBRARIES += kernels/libkernels.la
kernels_libkernels_la_CFLAGS = $(AM_CFLAGS) $(KERNEL_FLAGS)
kernels_libkernels_la_LIBADD = -lm
kernels_libkernels_la_SOURCES = \
	$(KERNEL_INCLUDES) \
	kernels/cpu/atomic.h \
	kernels/cpu/dispatch.c \
	kernels/cpu/elements.h \
	kernels/cpu/gather.h \
	kernels/cpu/loops.h \
	kernels/cpu/plain.h \
	kernels/cpu/scalar.h \
	kernels/cpu/sets/atomic_f32.c kernels/cpu/sets/atomic_f64.c \
	kernels/cpu/sets/scalar_f32.c kernels/cpu/sets/scalar_f64.c \
	kernels/cpu/staged.h \
	kernels/cpu/vector.h \
	kernels/options.c \
	kernels/projection.c kernels/projection.h \
	kernels/rule.c \
	kernels/schedule.c kernels/schedule.h

if HOST_X86_64
noinst_LTLIBRARIES += kernels/libavx2.la kernels/libavx512.la
kernels_libkernels_la_LIBADD += kernels/libavx2.la kernels/libavx512.la
kernels_libavx2_la_CFLAGS = $(AM_CFLAGS) $(KERNEL_FLAGS) -mavx2
kernels_libavx2_la_SOURCES = \
	kernels/cpu/avx2.h kernels/cpu/sets/avx2_f32.c kernels/cpu/sets/avx2_f64.c
kernels_libavx512_la_CFLAGS = $(AM_CFLAGS) $(KERNEL_FLAGS) -mavx512f
kernels_libavx512_la_SOURCES = \
	kernels/cpu/avx512.h kernels/cpu/sets/avx512_f32.c kernels/cpu/sets/avx512_f64.c
else
kernels_libkernels_la_SOURCES += \
	kernels/cpu/neon.h kernels/cpu/sets/neon_f32.c kernels/cpu/sets/neon_f64.c
endif

include kernels/cuda/local.mk
