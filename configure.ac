AC_PREREQ([2.69])
AC_INIT([paramd], [0.1.0])
AC_CONFIG_SRCDIR([proto/paramd.proto])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_HEADERS([config.h])
AC_CANONICAL_HOST
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_CXX
AC_SUBST([ARFLAGS], [cr])
AM_PROG_AR
LT_INIT([disable-static pic-only])

AS_CASE([$host_cpu], [x86_64|aarch64], [],
        [AC_MSG_ERROR([paramd runs on x86_64 and aarch64, not on $host_cpu])])
AM_CONDITIONAL([HOST_X86_64], [test "$host_cpu" = x86_64])
AM_CONDITIONAL([CROSS_COMPILING], [test "$cross_compiling" = yes])

dnl PARAMD_MISSING(what, Debian package)
AC_DEFUN([PARAMD_MISSING],
         [AC_MSG_ERROR([$1 is missing. On Debian or Ubuntu: apt-get install $2])])
dnl PARAMD_NEED(variable prefix, pkg-config module, Debian packages)
AC_DEFUN([PARAMD_NEED], [PKG_CHECK_MODULES([$1], [$2], [], [PARAMD_MISSING([$2], [$3])])])

m4_ifndef([PKG_PROG_PKG_CONFIG], [m4_fatal([pkg-config is missing: apt-get install pkg-config])])
PKG_PROG_PKG_CONFIG
AS_IF([test -z "$PKG_CONFIG"], [PARAMD_MISSING([pkg-config], [pkg-config])])
PKG_INSTALLDIR

PARAMD_NEED([GRPC], [grpc], [libgrpc-dev libc-ares-dev libre2-dev libssl-dev zlib1g-dev])
PARAMD_NEED([PROTOBUF_C], [libprotobuf-c], [libprotobuf-c-dev])
PARAMD_NEED([INIH], [inih], [libinih-dev])
PARAMD_NEED([JANSSON], [jansson], [libjansson-dev])
PARAMD_NEED([XXHASH], [libxxhash], [libxxhash-dev])
PARAMD_NEED([OPENSSL], [libcrypto], [libssl-dev])
PARAMD_NEED([SYSTEMD], [libsystemd], [libsystemd-dev])
PARAMD_NEED([HTTPD], [libmicrohttpd gnutls], [libmicrohttpd-dev libgnutls28-dev])
PARAMD_NEED([CHECK], [check], [check])
AC_CHECK_HEADER([Random123/philox.h], [], [PARAMD_MISSING([Random123], [librandom123-dev])])
AC_CHECK_HEADER([unistr.h], [], [PARAMD_MISSING([libunistring], [libunistring-dev])])
AC_CHECK_PROG([PROTOC_C], [protoc-c], [protoc-c])
AS_IF([test -z "$PROTOC_C"], [PARAMD_MISSING([protoc-c], [protobuf-c-compiler])])

AC_ARG_WITH([cuda],
            [AS_HELP_STRING([--with-cuda], [insist on GPU shards (default: if nvcc is found)])])
AC_ARG_VAR([NVCC], [the CUDA compiler])
AC_ARG_VAR([NVCCFLAGS], [more flags for it])
AC_ARG_VAR([CUDA_ARCHS], [the GPUs to build for, oldest first (default: 80 90)])
AS_IF([test "$with_cuda" = no], [NVCC=],
      [AC_PATH_PROG([NVCC], [nvcc], [], [$PATH:/usr/local/cuda/bin])])
AS_IF([test -n "$NVCC"], [
    dnl One PTX, for the oldest. ptxas builds it for each, and the driver for any later GPU.
    : "${CUDA_ARCHS:=80 90}"
    cuda_ptx=compute_${CUDA_ARCHS%% *}
    CUDA_GENCODE="arch=$cuda_ptx,code=@<:@$(printf 'sm_%s,' $CUDA_ARCHS)$cuda_ptx@:>@"
    cuda_root=$(dirname "$(dirname "$(readlink -f "$NVCC")")")
    test "$cuda_root" = /usr || CUDA_CFLAGS="-isystem $cuda_root/include"
    CUDA_LIBS="-L$cuda_root/lib64 -L$cuda_root/lib -lcudart_static -lstdc++ -ldl -lrt"
], [test "$with_cuda" = yes], [PARAMD_MISSING([nvcc], [nvidia-cuda-toolkit])])
AM_CONDITIONAL([HAVE_CUDA], [test -n "$NVCC"])
AC_SUBST([CUDA_GENCODE])
AC_SUBST([CUDA_CFLAGS])
AC_SUBST([CUDA_LIBS])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [CHECKING_CFLAGS="-Werror"])

AC_ARG_WITH([sanitizer],
            [AS_HELP_STRING([--with-sanitizer=LIST], [build with -fsanitize=LIST])])
AS_IF([test -n "$with_sanitizer"],
      [CHECKING_CFLAGS="$CHECKING_CFLAGS -fsanitize=$with_sanitizer -fno-sanitize-recover=all"],
      dnl A sanitizer brings its own allocator.
      [PARAMD_NEED([JEMALLOC], [jemalloc], [libjemalloc-dev])])
AC_SUBST([CHECKING_CFLAGS])

dnl A library that loads libgrpc.so crashes a process that has another gRPC, as Python does with
dnl grpcio or TensorFlow. So each binary gets a private copy. A sanitizer has to tell gRPC's code from
dnl ours, which it does by library.
AC_ARG_WITH([shared-grpc],
            [AS_HELP_STRING([--with-shared-grpc],
                            [link libgrpc.so, which is unsafe in a process with another gRPC])],
            [], [with_shared_grpc=${with_sanitizer:+yes}])
grpc_search=$($PKG_CONFIG --libs-only-L grpc)
AS_IF([test "$with_shared_grpc" = yes], [
    dnl grpc.pc also lists a hundred libraries that only libgrpc itself calls.
    GRPC_LIBS="$grpc_search -lgrpc -lgpr"
], [
    AS_IF([test ! -f "$($PKG_CONFIG --variable=libdir grpc)/libgrpc.a" &&
           test ! -f "$($CC -print-file-name=libgrpc.a)"],
          [AC_MSG_ERROR([libgrpc.a is missing. Install it, or give --with-shared-grpc])])
    dnl The rest stay shared: Debian's archives of Abseil are not position-independent.
    GRPC_LIBS=$grpc_search
    for library in $($PKG_CONFIG --static --libs-only-l grpc) -lstdc++ -lm; do
        AS_CASE([$library],
                [-lgrpc|-lgpr|-lupb*|-laddress_sorting], [library=-l:lib${library@%:@-l}.a])
        GRPC_LIBS="$GRPC_LIBS $library"
    done
    AC_DEFINE([PRIVATE_GRPC], [1], [Define if each binary has its own copy of gRPC.])
])

dnl Debian builds Abseil with its deadlock detector on, which takes a stack trace for many a lock.
dnl The function that turns it off has a C++ name, and that has Abseil's version in it.
abseil_library=$($CC -print-file-name=libabsl_synchronization.so)
abseil_switch=$(nm -D "$abseil_library" 2>/dev/null | grep -o '_ZN.*SetMutexDeadlockDetectionMode.*')
AS_IF([test -n "$abseil_switch" && test "$with_shared_grpc" != yes],
      [AC_DEFINE_UNQUOTED([DEADLOCK_DETECTION_SWITCH], ["$abseil_switch"],
                          [The symbol of absl::SetMutexDeadlockDetectionMode.])])

AC_CONFIG_FILES([Makefile client/lib/paramd.pc])
AC_OUTPUT
