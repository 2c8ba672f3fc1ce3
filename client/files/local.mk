# Rows between files and variables, for both libparamd and paramctl.
noinst_LTLIBRARIES += client/files/libfiles.la
client_files_libfiles_la_SOURCES = \
	client/files/array.c client/files/array.h \
	client/files/blocks.c client/files/blocks.h \
	client/files/key_spool.c client/files/key_spool.h \
	client/files/keys_tensor.h \
	client/files/listing.c client/files/listing.h \
	client/files/mapped_file.c client/files/mapped_file.h \
	client/files/phrase.c client/files/phrase.h \
	client/files/replacement.c client/files/replacement.h \
	client/files/selection.c client/files/selection.h \
	client/files/task.c client/files/task.h
