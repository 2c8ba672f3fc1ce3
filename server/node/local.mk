# A node of a managed cluster, and that cluster's map in etcd.
server_libdaemon_la_SOURCES += \
	server/map/etcd.c server/map/etcd.h \
	server/map/plan.c server/map/plan.h \
	server/map/roster.c server/map/roster.h \
	server/map/view.c server/map/view.h \
	server/node/candidate.c server/node/candidate.h \
	server/node/comparing.c server/node/comparing.h \
	server/node/crew.c server/node/crew.h \
	server/node/dialer.c server/node/dialer.h \
	server/node/duty.c server/node/duty.h \
	server/node/feed.c server/node/feed.h \
	server/node/inspection.c server/node/inspection.h \
	server/node/janitor.c server/node/janitor.h \
	server/node/keeper.h \
	server/node/manage.c server/node/manage.h \
	server/node/node.c server/node/node.h \
	server/node/office.c server/node/office.h \
	server/node/opener.c server/node/opener.h \
	server/node/report.h \
	server/node/resuming.c server/node/resuming.h \
	server/node/saves.c server/node/saves.h \
	server/node/shard_clock.c server/node/shard_clock.h \
	server/node/silence.h \
	server/node/standby.c server/node/standby.h \
	server/node/stop.c server/node/stop.h \
	server/node/storage.c server/node/storage.h \
	server/node/volume.c server/node/volume.h

NODE_MESSAGES = server/map/etcd.pb-c.c server/map/etcd.pb-c.h \
	server/node/peer.pb-c.c server/node/peer.pb-c.h
nodist_server_libdaemon_la_SOURCES += $(NODE_MESSAGES)
EXTRA_DIST += server/map/etcd.proto server/node/peer.proto
