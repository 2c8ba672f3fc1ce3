# What `make install` adds to the programs and the library. The Debian package holds the same.
dist_doc_DATA = conf/paramd.conf $(MANUAL)
MANUAL = $(subst $(top_srcdir)/,,$(wildcard $(top_srcdir)/docs/*.md))
dist_pkgdata_DATA += conf/alerts.yml conf/dashboard.json

include man/local.mk
include systemd/local.mk

# Bash loads a completion by its command's name.
completiondir = $(datadir)/bash-completion/completions
.PHONY: install-completion uninstall-completion
install-data-local: install-completion
install-completion:
	$(MKDIR_P) '$(DESTDIR)$(completiondir)'
	$(INSTALL_DATA) $(top_srcdir)/packaging/completion.sh '$(DESTDIR)$(completiondir)/paramd'
	ln -sf paramd '$(DESTDIR)$(completiondir)/paramctl'

uninstall-local: uninstall-completion
uninstall-completion:
	rm -f '$(DESTDIR)$(completiondir)/paramd' '$(DESTDIR)$(completiondir)/paramctl'

PACKAGING_TESTS = tests/packaging/completion_test.sh tests/packaging/man_test.sh \
	tests/packaging/unit_test.sh
TESTS += $(PACKAGING_TESTS)
EXTRA_DIST += $(PACKAGING_TESTS) packaging/completion.sh packaging/deb.sh packaging/debian \
	packaging/clean_root.sh packaging/try_deb.sh packaging/try_service.sh \
	packaging/wheel_licenses.py .dockerignore Dockerfile packaging/image packaging/helm \
	packaging/slurm tests/kubernetes tests/slurm
