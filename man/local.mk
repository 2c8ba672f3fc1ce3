# The pages are made from what the programs print, so a cross build has none.
if !CROSS_COMPILING
nodist_man1_MANS = man/paramd.1 man/paramctl.1
endif
CLEANFILES += man/paramd.1 man/paramctl.1
EXTRA_DIST += man/make_page.sh man/help_to_roff.awk man/paramd.roff man/paramctl.roff

man/paramd.1: paramd man/paramd.roff
man/paramctl.1: paramctl man/paramctl.roff
man/paramd.1 man/paramctl.1: man/make_page.sh man/help_to_roff.awk
	@$(MKDIR_P) man
	$(AM_V_GEN)$(top_srcdir)/man/make_page.sh ./$(basename $(@F)) >$@.tmp && mv $@.tmp $@
