/*
 * Logs each certificate that a handshake finds expired or not valid yet, which gRPC does not tell.
 * That may be the shard's own: OpenSSL verifies it too, to complete its chain.
 */
#ifndef RPC_EXPIRY_LOG_H
#define RPC_EXPIRY_LOG_H

/* From now on, for the whole process. */
void expiry_log_start(void);

#endif
