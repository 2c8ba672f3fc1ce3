# `make python` puts the compiled parts of the Python package in PYTHON_PACKAGE: by default beside
# its sources, which can then be imported in place. Nothing else needs Python.
PYTHON = python3
PYTHON_PACKAGE = $(top_srcdir)/client/python/paramd

EXTRA_LTLIBRARIES = client/python/native.la
client_python_native_la_CPPFLAGS = $(AM_CPPFLAGS) -isystem "$$(cat client/python/headers)"
client_python_native_la_LIBADD = libparamd.la -lm
client_python_native_la_LDFLAGS = -module -avoid-version -rpath $(libdir)
client_python_native_la_SOURCES = \
	client/python/native/batch.c \
	client/python/native/boundary.c \
	client/python/native/catalog.c \
	client/python/native/checkpoints.c \
	client/python/native/client.c \
	client/python/native/files.c \
	client/python/native/follower.c \
	client/python/native/group.c \
	client/python/native/jobs.c \
	client/python/native/keys.c \
	client/python/native/managed.c \
	client/python/native/module.c \
	client/python/native/native.h \
	client/python/native/replica.c \
	client/python/native/reports.c \
	client/python/native/ticket.c

# Where PYTHON's headers are. The file changes only if that does, and then all is compiled again.
$(client_python_native_la_OBJECTS): client/python/headers
client/python/headers: ask-python
	@$(MKDIR_P) $(@D) && $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))' >$@.new
	@if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi

EXTRA_PROGRAMS = client/python/tether
client_python_tether_LDADD =
CLEANFILES += client/python/headers client/python/native.la client/python/tether

.PHONY: ask-python compiled-in python python-parts
python: $(BUILT_SOURCES)
	$(MAKE) $(AM_MAKEFLAGS) python-parts

python-parts: paramd paramctl client/python/native.la client/python/tether
	install --strip -D -t '$(PYTHON_PACKAGE)/_bin' \
		paramd .libs/paramctl .libs/libparamd.so.0 client/python/tether
	install --strip client/python/.libs/native.so '$(PYTHON_PACKAGE)/_native.abi3.so'
	patchelf --set-rpath '$$ORIGIN' '$(PYTHON_PACKAGE)/_bin/paramctl'
	patchelf --set-rpath '$$ORIGIN/_bin' '$(PYTHON_PACKAGE)/_native.abi3.so'

# For the wheel's licences: the archives that the linker reads for the daemon, which holds the client
# too, and the one library that is all headers.
compiled-in: paramd
	@$(LINK) -o client/python/traced $(paramd_OBJECTS) $(paramd_LDADD) -Wl,--trace >$@.trace
	@grep '^/.*\.a$$' $@.trace && rm client/python/traced $@.trace
	@$(COMPILE) -M -include Random123/philox.h -xc /dev/null | grep -o '[^ ]*/philox\.h'

# By pattern, since the package's directory also holds what was compiled.
EXTRA_DIST += pyproject.toml
dist-hook:
	cd $(top_srcdir) && find client/python \( -name '*.py' -o -name '*.pyi' -o -name '*.sh' -o -name py.typed \) \
		-exec cp --parents -t '$(abspath $(distdir))' {} +
