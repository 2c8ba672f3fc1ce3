AC_PREREQ([2.69])
AC_INIT([paramd], [0.2.0])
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
dnl An older gRPC does not say why a connection failed, and one before 1.45 lacks calls that we make.
dnl grpc.pc gives the version of the core library. Only grpc++.pc, if it is there, gives the release.
AS_IF([! $PKG_CONFIG --atleast-version=26 grpc], [
    grpc_found="core library $($PKG_CONFIG --modversion grpc)"
    grpc_release=$($PKG_CONFIG --modversion grpc++ 2>/dev/null) &&
        grpc_found="$grpc_release, $grpc_found"
    AC_MSG_ERROR([this gRPC ($grpc_found) is too old. paramd needs 1.48 (core library 26.0.0) or later])
])
dnl Its headers would not pass our warnings.
GRPC_CFLAGS=$(echo " $GRPC_CFLAGS" | sed 's/ -I/ -isystem /g')
PARAMD_NEED([PROTOBUF_C], [libprotobuf-c], [libprotobuf-c-dev])
PARAMD_NEED([JANSSON], [jansson], [libjansson-dev])
PARAMD_NEED([XXHASH], [libxxhash], [libxxhash-dev])
PARAMD_NEED([OPENSSL], [libcrypto], [libssl-dev])
PARAMD_NEED([SYSTEMD], [libsystemd], [libsystemd-dev])
PARAMD_NEED([HTTPD], [libmicrohttpd gnutls], [libmicrohttpd-dev libgnutls28-dev])
PARAMD_NEED([CHECK], [check], [check])
AC_CHECK_HEADER([Random123/philox.h], [], [PARAMD_MISSING([Random123], [librandom123-dev])])
AC_CHECK_HEADER([unistr.h], [], [PARAMD_MISSING([libunistring], [libunistring-dev])])

dnl protobuf-c is a plugin of protoc. Its older releases also have a compiler of their own.
AC_ARG_VAR([PROTOC_C], [the command that compiles .proto files to C (default: protoc or protoc-c)])
AC_MSG_CHECKING([for a compiler of .proto files to C])
echo 'syntax = "proto3";' >conftest.proto
for candidate in protoc protoc-c; do
    test -z "$PROTOC_C" && $candidate --c_out=. conftest.proto >&AS_MESSAGE_LOG_FD 2>&1 &&
        PROTOC_C=$candidate
done
rm -f conftest.proto conftest.pb-c.c conftest.pb-c.h
AC_MSG_RESULT([${PROTOC_C:-none}])
AS_IF([test -z "$PROTOC_C"],
      [PARAMD_MISSING([protoc with protoc-gen-c], [protobuf-compiler protobuf-c-compiler])])

AC_ARG_WITH([cuda],
            [AS_HELP_STRING([--with-cuda], [insist on GPU shards (default: if nvcc works)])])
AC_ARG_VAR([NVCC], [the CUDA compiler])
AC_ARG_VAR([NVCCFLAGS], [more flags for it])
AC_ARG_VAR([CUDA_ARCHS], [the GPUs to build for, oldest first (default: 80 90)])
AS_IF([test "$with_cuda" = no], [NVCC=],
      [AC_PATH_PROG([NVCC], [nvcc], [], [$PATH:/usr/local/cuda/bin])])
AS_IF([test -n "$NVCC"], [
    dnl One PTX, for the oldest. ptxas builds it for each, and the driver for any later GPU.
    : "${CUDA_ARCHS:=80 90}"
    cuda_ptx=compute_${CUDA_ARCHS%% *}
    cuda_gencode="arch=$cuda_ptx,code=@<:@$(printf 'sm_%s,' $CUDA_ARCHS)$cuda_ptx@:>@"
    dnl Warning 177 is for the rules' descriptions, which only the host uses.
    dnl Left to itself, nvcc compresses the PTX but not the machine code, which is most of the size.
    NVCC_BASE_FLAGS="-std=c++17 -gencode '$cuda_gencode' --diag-suppress 177"
    NVCC_BASE_FLAGS="$NVCC_BASE_FLAGS -Xcompiler -fPIC -Xfatbin -compress-all"
    cuda_root=$(dirname "$(dirname "$(readlink -f "$NVCC")")")
    test "$cuda_root" = /usr || CUDA_CFLAGS="-isystem $cuda_root/include"
    CUDA_LIBS="-L$cuda_root/lib64 -L$cuda_root/lib -lcudart_static -lstdc++ -ldl -lrt"

    dnl Each nvcc takes only some host compilers and some GPUs, so build a kernel as make will.
    AC_MSG_CHECKING([whether $NVCC works])
    echo '__global__ void kernel() {} extern "C" void launch() { kernel<<<1, 1>>>(); }' >conftest.cu
    printf '%s\n' '#include <cuda_runtime_api.h>' 'void launch(void);' \
        'int main(void) { launch(); return cudaGetLastError(); }' >conftest.c
    AS_IF([{ eval "$NVCC $NVCC_BASE_FLAGS $NVCCFLAGS -c conftest.cu -o conftest.o" &&
             eval "$CC -pthread $CUDA_CFLAGS $LDFLAGS conftest.c conftest.o $CUDA_LIBS -o conftest"
           } >conftest.err 2>&1], [AC_MSG_RESULT([yes])], [
        AC_MSG_RESULT([no])
        cat conftest.err >&AS_MESSAGE_LOG_FD
        cuda_problem="$NVCC cannot build a kernel (config.log has all that it said):
$({ grep -i -e error -e fatal conftest.err || cat conftest.err; } | sed 1q)"
        AS_IF([test "$with_cuda" = yes], [AC_MSG_ERROR([$cuda_problem])])
        AC_MSG_WARN([building without GPU shards, since $cuda_problem])
        NVCC= CUDA_CFLAGS= CUDA_LIBS=
    ])
    rm -f conftest conftest.c conftest.cu conftest.o conftest.err
], [test "$with_cuda" = yes], [PARAMD_MISSING([nvcc], [nvidia-cuda-toolkit])])
AM_CONDITIONAL([HAVE_CUDA], [test -n "$NVCC"])
AC_SUBST([NVCC_BASE_FLAGS])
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
    dnl Only gRPC's own parts are static: Debian's archives of Abseil are not position-independent.
    dnl What they call stays shared, and brings its own dependencies, which --static would list too.
    grpc_calls=$($PKG_CONFIG --print-requires-private grpc gpr | cut -d ' ' -f 1)
    grpc_search=$($PKG_CONFIG --libs-only-L grpc $grpc_calls)
    grpc_shared=$($PKG_CONFIG --libs-only-l grpc $grpc_calls)
    GRPC_LIBS=$grpc_search
    for library in $($PKG_CONFIG --static --libs-only-l grpc); do
        AS_CASE([$library],
                [-lgrpc|-lgpr|-lupb*|-lutf8_range*|-laddress_sorting],
                [GRPC_LIBS="$GRPC_LIBS -l:lib${library@%:@-l}.a"],
                [AS_CASE([" $grpc_shared "], [*" $library "*], [GRPC_LIBS="$GRPC_LIBS $library"])])
    done
    GRPC_LIBS="$GRPC_LIBS -lstdc++ -lm"
    AC_DEFINE([PRIVATE_GRPC], [1], [Define if each binary has its own copy of gRPC.])
])

dnl A later gRPC writes its log through Abseil, which only C++ can direct.
AS_IF([$PKG_CONFIG --print-requires gpr | grep -q '^absl_log_globals'], [
    grpc_logs_through_abseil=yes
    GRPC_LIBS="$GRPC_LIBS $($PKG_CONFIG --libs absl_log_initialize absl_log_sink_registry) -lstdc++"
    AC_DEFINE([GRPC_LOGS_THROUGH_ABSEIL], [1], [Define if gRPC writes its log through Abseil.])
])
AM_CONDITIONAL([GRPC_LOGS_THROUGH_ABSEIL], [test "$grpc_logs_through_abseil" = yes])

AC_MSG_CHECKING([whether a program links with gRPC])
saved_libs=$LIBS LIBS="$GRPC_LIBS -pthread"
AC_LINK_IFELSE([AC_LANG_CALL([], [grpc_init])], [AC_MSG_RESULT([yes])],
               [AC_MSG_ERROR([gRPC is installed, but does not link. config.log says why])])
LIBS=$saved_libs

dnl Debian builds Abseil with its deadlock detector on, which takes a stack trace for many a lock.
dnl The function that turns it off has a C++ name, and that has Abseil's version in it.
abseil_library=$($PKG_CONFIG --variable=libdir absl_synchronization)/libabsl_synchronization.so
abseil_switch=$(nm -D "$abseil_library" 2>/dev/null | grep -o '_ZN.*SetMutexDeadlockDetectionMode.*')
AS_IF([test -n "$abseil_switch" && test "$with_shared_grpc" != yes],
      [AC_DEFINE_UNQUOTED([DEADLOCK_DETECTION_SWITCH], ["$abseil_switch"],
                          [The symbol of absl::SetMutexDeadlockDetectionMode.])])

AC_CONFIG_FILES([Makefile client/lib/paramd.pc])
AC_OUTPUT
