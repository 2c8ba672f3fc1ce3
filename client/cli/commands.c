/* The tables that drive parsing, dispatch and help. */
#include "client/cli/command.h"

const struct command *const commands[] = {
    &status_command,      &doctor_command,
    &top_command,         &ls_command,
    &describe_command,    &create_command,
    &drop_command,        &set_command,
    &get_command,         &put_command,
    &push_command,        &delete_command,
    &scan_command,        &follow_command,
    &penalty_command,     &distribution_command,
    &workers_command,     &jobs_command,
    &quota_command,       &save_command,
    &restore_command,     &verify_command,
    &checkpoints_command, &accept_loss_command,
    &export_command,      &import_command,
    &nodes_command,       &scale_command,
    &switchover_command,  &drain_command,
    &compare_command,     &recover_command,
    &rebuild_command,     NULL,
};

const struct flag global_flags[] = {
    {"server", "ADDR", "any node's HOST:PORT,... (default $PARAMD_SERVER, or 127.0.0.1:7470)"},
    {"json", NULL, "print one JSON object, for errors too"},
    {"timeout", "SECONDS", "for each request (default 30, but 2 to connect and for status)"},
    {"ca-file", "FILE", "use TLS, and trust this authority (default $PARAMD_CA_FILE)"},
    {"cert-file", "FILE", "a certificate for mutual TLS (default $PARAMD_CERT_FILE)"},
    {"key-file", "FILE", "its private key (default $PARAMD_KEY_FILE)"},
    {"token-file", "FILE", "send the first token in it (default $PARAMD_TOKEN_FILE)"},
    {"help", NULL, "show help, for the command if there is one"},
    {"version", NULL, "show the version"},
    {NULL},
};
