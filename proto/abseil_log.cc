/* The log functions of grpc_setup.h, for a gRPC that writes its log through Abseil. */
#include "config.h"

#ifdef GRPC_LOGS_THROUGH_ABSEIL
#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink.h>
#include <absl/log/log_sink_registry.h>
#include <string>

#include "proto/grpc_setup.h"

namespace
{
struct Forwarder : absl::LogSink {
    rpc_log_writer *writer = nullptr;

    void Send(const absl::LogEntry &entry) override
    {
        /* A fatal entry comes a second time, with a stack trace. */
        if (entry.stacktrace().empty())
            writer(std::string(entry.text_message()).c_str(),
                   entry.log_severity() == absl::LogSeverity::kFatal);
    }
};
} // namespace

void rpc_log_to(rpc_log_writer *writer)
{
    static auto *forwarder = new Forwarder; /* never freed, since gRPC's threads outlive main */
    bool is_first = !forwarder->writer;
    forwarder->writer = writer;
    if (!is_first)
        return;
    absl::InitializeLog();
    absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kError); /* unless GRPC_VERBOSITY lowers it */
    absl::AddLogSink(forwarder);
}

/*
 * This gRPC prints even when a shard merely stops. A sink cannot keep that from standard error
 * without InitializeLog, which is the program's to call, so this raises Abseil's one level. A
 * program that shares that Abseil can lower it again.
 */
void rpc_log_silence(void)
{
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
}
#endif
