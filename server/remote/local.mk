# The copies of checkpoints on `checkpoint-remote`.
server_libdaemon_la_SOURCES += \
	server/remote/choice.c server/remote/choice.h \
	server/remote/lead.c server/remote/lead.h \
	server/remote/rclone.c server/remote/rclone.h \
	server/remote/remote.c server/remote/remote.h \
	server/remote/removal.c server/remote/removal.h \
	server/remote/round.h \
	server/remote/site.h \
	server/remote/supply.c server/remote/supply.h \
	server/remote/survey.c server/remote/survey.h
