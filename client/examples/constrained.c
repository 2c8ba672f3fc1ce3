/*
 * constrained [ADDRESS]: trains under constraints, with weights and multipliers on the server.
 *
 *     minimize    |w - (2, 2)|^2 / 2
 *     subject to  |w|^2 <= 1,  w0 <= 0.6,  w0 + w1 >= 1
 *
 * The optimum is 1.7, at w = (0.6, 0.8), where the first two constraints bind.
 *
 * It is a game, as in the proxy-Lagrangian method of Cotter, Jiang and Sridharan. One player moves
 * the weights down a mix of the objective and the constraints. The other chooses that mix, and
 * moves it toward the constraints that are violated. Both are plain sgd variables: a projection
 * makes the second player what it is.
 */
#include <math.h>
#include <stdio.h>

#include "client/examples/must.h"

/* Term 0 is the objective. The others are the constraints, each of which holds where it is <= 0. */
enum { DIMENSIONS = 2, TERMS = 4, CONSTRAINTS = TERMS - 1, STEPS = 1000 };

struct term {
    double value;
    double gradient[DIMENSIONS];
};

static void evaluate(const double *w, struct term *terms)
{
    double dx = w[0] - 2, dy = w[1] - 2;
    terms[0] = (struct term){(dx * dx + dy * dy) / 2, {dx, dy}};
    terms[1] = (struct term){w[0] * w[0] + w[1] * w[1] - 1, {2 * w[0], 2 * w[1]}};
    terms[2] = (struct term){w[0] - 0.6, {1, 0}};
    terms[3] = (struct term){1 - w[0] - w[1], {-1, -1}};
}

/*
 * With external regret the server keeps a Lagrange multiplier for each constraint. With swap regret
 * it keeps a TERMS x TERMS stochastic matrix, whose stationary distribution is the mix.
 */
static const struct method {
    const char *name;
    bool swaps;
    double start;
    struct paramd_option options[3];
} methods[] = {
    {"external", false, 0, {{"projection", .text = "capped_simplex"}, {"lr", 0.2}, {"radius", 10}}},
    {"additive_swap", true, 1.0 / TERMS, {{"projection", .text = "simplex_columns"}, {"lr", 0.2}}},
    {"multiplicative_swap", true, 0, {{"projection", .text = "log_simplex_columns"}, {"lr", 1}}},
};

struct game {
    const struct method *method;
    paramd_client *client;
    paramd_variable *weights;
    paramd_variable *multipliers;
};

/* Each method starts afresh, whatever the one before it left. */
static paramd_variable *recreate(paramd_client *client, struct paramd_definition definition)
{
    struct paramd_error error;
    enum paramd_code dropped = paramd_drop(client, definition.name, &error);
    if (dropped != PARAMD_NOT_FOUND)
        must(dropped, &error);
    definition.dtype = PARAMD_FLOAT64;
    definition.rule = "sgd";
    paramd_variable *variable;
    must(paramd_create(client, &definition, &variable, &error), &error);
    return variable;
}

static struct game new_game(paramd_client *client, const struct method *method)
{
    struct paramd_definition weights = {
        .name = "constrained/weights",
        .shape = (int64_t[]){DIMENSIONS},
        .rank = 1,
        .options = (struct paramd_option[]){{"lr", 0.2}, {"average", 0.99}},
        .option_count = 2,
    };
    struct paramd_definition multipliers = {
        .name = "constrained/multipliers",
        .shape = method->swaps ? (int64_t[]){TERMS, TERMS} : (int64_t[]){CONSTRAINTS},
        .rank = method->swaps ? 2 : 1,
        .init = {.value = method->start},
        .options = method->options,
        .option_count = method->options[2].name ? 3 : 2,
    };
    return (struct game){method, client, recreate(client, weights), recreate(client, multipliers)};
}

static void pull(const struct game *game, const paramd_variable *variable, const char *slot,
                 double *values)
{
    struct paramd_pull_item item = {variable, .values = values,
                                    .count = paramd_variable_rows(variable),
                                    .dtype = PARAMD_FLOAT64, .slot = slot};
    struct paramd_error error;
    must(paramd_pull(game->client, &item, 1, &error), &error);
}

static void pull_mix(const struct game *game, double *mix)
{
    struct paramd_error error;
    if (game->method->swaps) {
        must(paramd_distribution(game->client, game->multipliers, mix, TERMS, &error), &error);
    } else {
        mix[0] = 1;
        pull(game, game->multipliers, NULL, mix + 1);
    }
}

/* Negated, since this player ascends. The objective earns it nothing. Returns the count. */
static size_t multipliers_gradient(const struct method *method, const struct term *terms,
                                   const double *mix, double *gradient)
{
    if (!method->swaps) {
        for (size_t i = 0; i < CONSTRAINTS; i++)
            gradient[i] = -terms[1 + i].value;
        return CONSTRAINTS;
    }
    for (size_t to = 0; to < TERMS; to++)
        for (size_t from = 0; from < TERMS; from++)
            gradient[to * TERMS + from] = to ? -terms[to].value * mix[from] : 0;
    return TERMS * TERMS;
}

static void play_round(const struct game *game)
{
    double w[DIMENSIONS], mix[TERMS];
    struct term terms[TERMS];
    pull(game, game->weights, NULL, w);
    pull_mix(game, mix);
    evaluate(w, terms);

    double for_weights[DIMENSIONS] = {0}, for_multipliers[TERMS * TERMS];
    for (size_t i = 0; i < TERMS; i++)
        for (size_t d = 0; d < DIMENSIONS; d++)
            for_weights[d] += mix[i] * terms[i].gradient[d];
    size_t count = multipliers_gradient(game->method, terms, mix, for_multipliers);
    struct paramd_push_item pushes[] = {
        {game->weights, .gradient = for_weights, .count = DIMENSIONS, .dtype = PARAMD_FLOAT64},
        {game->multipliers, .gradient = for_multipliers, .count = count, .dtype = PARAMD_FLOAT64},
    };
    struct paramd_error error;
    must(paramd_push(game->client, pushes, 2, &error), &error);
}

/* The players circle the optimum as they near it, so the answer is the weights' average. */
static void report(const struct game *game)
{
    double w[DIMENSIONS], violation = 0;
    struct term terms[TERMS];
    pull(game, game->weights, "average", w);
    evaluate(w, terms);
    for (size_t i = 1; i < TERMS; i++)
        violation = fmax(violation, terms[i].value);
    printf("%-20s objective %.6f  worst violation %.6f  at (%.6f, %.6f)\n", game->method->name,
           terms[0].value, violation, w[0], w[1]);
}

int main(int argc, char **argv)
{
    if (argc > 2 || (argc == 2 && argv[1][0] == '-'))
        errx(2, "usage: constrained [HOST:PORT]");
    paramd_client *client;
    struct paramd_error error;
    must(paramd_connect(argc > 1 ? argv[1] : NULL, NULL, &client, &error), &error);
    for (size_t i = 0; i < sizeof methods / sizeof *methods; i++) {
        struct game game = new_game(client, &methods[i]);
        for (int step = 0; step < STEPS; step++)
            play_round(&game);
        report(&game);
    }
    paramd_close(client);
    return EXIT_SUCCESS;
}
