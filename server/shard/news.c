#include "server/shard/news.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/shard/commit.h"
#include "server/store/freeze.h"

static _Thread_local struct news *collected;

/* What does not fit is cut. */
struct words {
    char text[LIMIT_LOG_BYTES];
};

__attribute__((format(printf, 2, 3))) static void append(struct words *words, const char *format,
                                                         ...)
{
    size_t length = strlen(words->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words->text + length, sizeof words->text - length, format, arguments);
    va_end(arguments);
}

void news_collect(struct news *news)
{
    collected = news;
}

void news_add(enum news_kind kind, const char *format, ...)
{
    struct news *news = collected;
    if (!news)
        return;
    struct words words;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words.text, sizeof words.text, format, arguments);
    va_end(arguments);
    size_t bytes = strlen(words.text) + 1;
    struct news_item *item = malloc(sizeof *item + bytes);
    if (!item) {
        news->lost++;
        return;
    }
    item->next = NULL;
    item->kind = kind;
    memcpy(item->text, words.text, bytes);
    *(news->last ? &news->last->next : &news->first) = item;
    news->last = item;
}

static void read_creation(const struct definition *definition)
{
    struct words shape = {""};
    for (size_t axis = 0; axis < definition->rank; axis++)
        append(&shape, "%s%" PRId64, axis ? ", " : "", definition->shape[axis]);
    const struct rule *rule = definition->optimizer.rule;
    news_add(NEWS_CREATE, "created variable '%s': %s [%s], %s", definition->name,
             dtype_name(definition->dtype), shape.text, rule ? rule->name : "no rule");
}

static void read_drop(const struct variable *variable)
{
    if (variable->hold.state == VARIABLE_READY)
        news_add(NEWS_DROP, "dropped variable '%s'", variable->definition.name);
    else
        news_add(NEWS_DISCARD, "dropped unfinished variable '%s'", variable->definition.name);
}

static void append_value(struct words *words, const char *before, struct named_option option)
{
    if (option.text)
        append(words, "%s%s", before, option.text);
    else
        append(words, "%s%.15g", before, option.number);
}

/* Only those that differ, since shards other than 0 are sent all of the options. */
static void read_options(const struct variable *variable, const struct optimizer *after)
{
    const struct optimizer *before = &variable->progress.optimizer;
    struct words changes = {""};
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        double old = before->option[id], fresh = after->option[id];
        if (old == fresh || (isnan(old) && isnan(fresh)))
            continue;
        struct named_option option = optimizer_option(after, id);
        append(&changes, "%s%s", changes.text[0] ? ", " : "", option.name);
        append_value(&changes, " from ", optimizer_option(before, id));
        append_value(&changes, " to ", option);
    }
    if (changes.text[0])
        news_add(NEWS_OPTIONS, "changed variable '%s': %s", variable->definition.name,
                 changes.text);
}

static void read_alteration(const struct alteration *alteration)
{
    struct progress before = variable_progress(alteration->variable);
    const struct progress *after = alteration->progress;
    const struct rule *old = before.optimizer.rule, *fresh = after->optimizer.rule;
    if (alteration->definition || before.step != after->step)
        news_add(NEWS_OPTIONS,
                 "changed variable '%s': from %s at step %" PRIu64 " to %s at step %" PRIu64,
                 alteration->variable->definition.name, old ? old->name : "no rule", before.step,
                 fresh ? fresh->name : "no rule", after->step);
}

static void read_edit(struct variable *variable)
{
    const struct definition *definition = &variable->definition;
    struct edit edit = variable_pending(variable).edit;
    if (edit.kind == EDIT_GROW && edit.rows != definition->rows)
        news_add(NEWS_OPTIONS, "grew variable '%s' from %" PRIu64 " to %" PRIu64 " rows",
                 definition->name, definition->rows, edit.rows);
    else if (edit.kind == EDIT_RENAME && strcmp(edit.name, definition->name) != 0)
        news_add(NEWS_DROP, "renamed variable '%s' to '%s'", definition->name, edit.name);
}

static void read_member(const struct group *group, uint32_t rank, const struct member *before)
{
    const struct member *after = &group->members[rank];
    bool is_replaced = member_is_present(before) && after->id != before->id;
    bool is_overdue = after->state != before->state &&
                      (after->state == MEMBER_EXPIRED || after->state == MEMBER_STALLED);
    if (!is_replaced && !is_overdue)
        return;
    struct words why = {""};
    if (is_replaced)
        append(&why, "process '%s' took over the rank", after->process);
    else if (after->state == MEMBER_EXPIRED)
        append(&why, "it did not renew its lease of %g s", group->settings.lease_ms * 1e-3);
    else
        append(&why, "%s the step_timeout of %g s",
               before->id ? "others waited for it past" : "it did not join within",
               group->settings.step_timeout_ms * 1e-3);
    struct words process = {""};
    if (before->process[0])
        append(&process, ", process '%s'", before->process);
    news_add(is_replaced ? NEWS_TAKEOVER : NEWS_OVERDUE,
             "dropped worker %" PRIu32 " of group '%s'%s: %s", rank, group->name, process.text,
             why.text);
}

/* A group that is new or has a new size has dropped nobody yet. */
static void read_group(const struct group *before, const struct group *after)
{
    if (!before || before->decision.instance != after->decision.instance ||
        before->settings.size != after->settings.size)
        return;
    for (uint32_t rank = 0; rank < after->settings.size; rank++)
        if (before->members[rank].state != after->members[rank].state ||
            before->members[rank].id != after->members[rank].id)
            read_member(after, rank, &before->members[rank]);
}

static void read_record(struct shard *shard, const struct record *record)
{
    if (!collected)
        return;
    if (record->kind == RECORD_HOLD && record->hold.hold.state == VARIABLE_READY)
        read_creation(&record->hold.variable->definition);
    else if (record->kind == RECORD_DROP)
        read_drop(record->variable);
    else if (record->kind == RECORD_OPTIONS &&
             record->options.variable->hold.state == VARIABLE_READY)
        read_options(record->options.variable, record->options.optimizer);
    else if (record->kind == RECORD_ALTER)
        read_alteration(record->alteration);
    else if (record->kind == RECORD_GROW || record->kind == RECORD_RENAME)
        read_edit(record->variable);
    else if (record->kind == RECORD_GROUP)
        read_group(shard->coordinator.groups[record->group.place], record->group.draft);
}

void news_watch(struct shard *shard)
{
    if (!shard->on_commit)
        shard->on_commit = read_record;
}
