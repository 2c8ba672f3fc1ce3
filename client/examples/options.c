#include "options.h"

#include <err.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_USAGE = 2, LARGEST_NUMBER = 1000000000 };

static const char help[] =
    "Usage: classifier train|evaluate FILE [FLAG]...\n"
    "A text classifier whose weights live in paramd.\n\n"
    "FILE has one label<TAB>text a line, in UTF-8, with no header. Every tenth line is held out.\n"
    "Give the same file to every process.\n\n"
    "  train             be one worker; a model that is already there is trained further\n"
    "  evaluate          print the model's accuracy on the held-out lines\n\n"
    "  --server ADDR     any shard of the cluster (127.0.0.1:7470)\n"
    "  --worker I        which worker this is, from 0 (0)\n"
    "  --workers N       how many workers share the training lines (1)\n"
    "  --epochs N        passes over the training lines (3)\n"
    "  --batch N         lines a step (256)\n"
    "  --lr RATE         the learning rate (0.01)\n"
    "  --seed N          for initial weights and shuffling; the same in all workers (0)\n"
    "  --pause SECONDS   report each step that waits longer than this for the shards (never)\n\n"
    "Example, with paramd running:\n"
    "  classifier train reviews.tsv --worker 0 --workers 2 &\n"
    "  classifier train reviews.tsv --worker 1 --workers 2\n"
    "  wait $! && classifier evaluate reviews.tsv";

static const struct option flags[] = {
    {"server", required_argument, NULL, 's'},  {"worker", required_argument, NULL, 'i'},
    {"workers", required_argument, NULL, 'n'}, {"epochs", required_argument, NULL, 'e'},
    {"batch", required_argument, NULL, 'b'},   {"lr", required_argument, NULL, 'l'},
    {"seed", required_argument, NULL, 'r'},    {"pause", required_argument, NULL, 'p'},
    {"help", no_argument, NULL, 'h'},          {0},
};

static size_t parse_whole(const char *flag, const char *text, long least)
{
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < least || value > LARGEST_NUMBER)
        errx(EXIT_USAGE, "%s: '%s' is not a whole number from %ld to %d", flag, text, least,
             LARGEST_NUMBER);
    return (size_t)value;
}

static double parse_positive(const char *flag, const char *text)
{
    char *end;
    double value = strtod(text, &end);
    if (*end || !isfinite(value) || value <= 0)
        errx(EXIT_USAGE, "%s: '%s' is not a positive number", flag, text);
    return value;
}

static void take_flag(struct options *options, int flag, const char *value)
{
    switch (flag) {
    case 's':
        options->server = value;
        break;
    case 'i':
        options->worker = parse_whole("--worker", value, 0);
        break;
    case 'n':
        options->workers = parse_whole("--workers", value, 1);
        break;
    case 'e':
        options->epochs = parse_whole("--epochs", value, 1);
        break;
    case 'b':
        options->batch_size = parse_whole("--batch", value, 1);
        break;
    case 'l':
        options->lr = parse_positive("--lr", value);
        break;
    case 'r':
        options->seed = parse_whole("--seed", value, 0);
        break;
    case 'p':
        options->pause_seconds = parse_positive("--pause", value);
        break;
    case 'h':
        puts(help);
        exit(EXIT_SUCCESS);
    default:
        errx(EXIT_USAGE, "see 'classifier --help'");
    }
}

struct options options_parse(int argc, char **argv)
{
    struct options options = {
        .workers = 1, .epochs = 3, .batch_size = 256, .lr = 0.01, .pause_seconds = INFINITY};
    for (int flag; (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1;)
        take_flag(&options, flag, optarg);
    const char *command = argc - optind == 2 ? argv[optind] : "";
    options.evaluate = strcmp(command, "evaluate") == 0;
    if (!options.evaluate && strcmp(command, "train") != 0)
        errx(EXIT_USAGE, "expected 'train FILE' or 'evaluate FILE'; see 'classifier --help'");
    options.path = argv[optind + 1];
    if (options.worker >= options.workers)
        errx(EXIT_USAGE, "--worker counts from 0, so it must be below --workers (%zu)",
             options.workers);
    return options;
}
