/* One line an event, on standard error. */
#ifndef SERVER_LOG_H
#define SERVER_LOG_H

__attribute__((format(printf, 2, 3))) void log_line(const char *level, const char *format, ...);

#define log_info(...) log_line("info", __VA_ARGS__)
#define log_warning(...) log_line("warning", __VA_ARGS__)
#define log_error(...) log_line("error", __VA_ARGS__)

#endif
