/* Keeps connections from using up the file descriptors, which checkpoints need too. */
#ifndef SERVER_BASE_DESCRIPTORS_H
#define SERVER_BASE_DESCRIPTORS_H

/* Before any thread starts. It raises the soft limit to the hard one. */
void descriptors_init(void);

#endif
