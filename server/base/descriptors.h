/* Keeps connections from using up the file descriptors, which checkpoints need too. */
#ifndef SERVER_BASE_DESCRIPTORS_H
#define SERVER_BASE_DESCRIPTORS_H

/* Before any thread starts. It raises the soft limit to the hard one. */
void descriptors_init(unsigned shard_count);

/* The soft limit from before that. Other programs may not cope with a higher one. */
int descriptors_given_limit(void);

#endif
