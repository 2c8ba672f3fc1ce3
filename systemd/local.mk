# systemd looks in lib even where libraries go elsewhere.
systemdunitdir = $(prefix)/lib/systemd/system
sysusersdir = $(prefix)/lib/sysusers.d
dist_pkgdata_DATA += systemd/gpu.conf
EXTRA_DIST += systemd/paramd@.service systemd/sysusers.conf

.PHONY: install-units uninstall-units
install-data-local: install-units
install-units:
	$(MKDIR_P) '$(DESTDIR)$(systemdunitdir)' '$(DESTDIR)$(sysusersdir)'
	sed 's|/usr/bin/paramd|$(bindir)/paramd|' $(top_srcdir)/systemd/paramd@.service \
		>'$(DESTDIR)$(systemdunitdir)/paramd@.service'
	chmod 644 '$(DESTDIR)$(systemdunitdir)/paramd@.service'
	$(INSTALL_DATA) $(top_srcdir)/systemd/sysusers.conf '$(DESTDIR)$(sysusersdir)/paramd.conf'

uninstall-local: uninstall-units
uninstall-units:
	rm -f '$(DESTDIR)$(systemdunitdir)/paramd@.service' '$(DESTDIR)$(sysusersdir)/paramd.conf'
