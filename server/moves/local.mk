# Moving partitions between the shards of a managed cluster.
server_libdaemon_la_SOURCES += \
	server/moves/attempt.c server/moves/attempt.h \
	server/moves/census.c server/moves/census.h \
	server/moves/mover.c server/moves/mover.h \
	server/moves/open_calls.c server/moves/open_calls.h \
	server/moves/peers.c server/moves/peers.h \
	server/moves/planner.c server/moves/planner.h \
	server/moves/sender.c server/moves/sender.h \
	server/moves/site.h \
	server/moves/switch.c server/moves/switch.h
