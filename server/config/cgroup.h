/* What this process's cgroups allow it. `root` is "", or a tree with a proc and a sys. */
#ifndef SERVER_CONFIG_CGROUP_H
#define SERVER_CONFIG_CGROUP_H

/* Each is infinite if there is no limit. */
double cgroup_memory_bytes(const char *root);
double cgroup_cpus(const char *root);

#endif
