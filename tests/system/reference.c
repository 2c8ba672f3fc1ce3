#include "tests/system/reference.h"

#include <math.h>
#include <stdlib.h>

#include "tests/support/suite.h"

struct reference_rule {
    const char *name;
    double default_lr;
    void (*add_slots)(struct reference *r);
    void (*before)(struct reference *r);           /* what comes before any element's step */
    double (*step)(struct reference *r, size_t i); /* may update the slots of element i */
    bool every_row; /* takes part in a sparse push, unless the name has lazy_ before it */
};

/* ---- Options and slots */

static const struct paramd_option *find_option(const struct reference *r, const char *name)
{
    for (size_t i = r->option_count; i-- > 0;)
        if (strcmp(r->options[i].name, name) == 0)
            return &r->options[i];
    return NULL;
}

static double option(const struct reference *r, const char *name, double otherwise)
{
    const struct paramd_option *found = find_option(r, name);
    return found ? found->number : otherwise;
}

static double required(const struct reference *r, const char *name)
{
    return option(r, name, NAN);
}

static bool is_on(const struct reference *r, const char *name)
{
    return option(r, name, 0) != 0;
}

static bool option_is(const struct reference *r, const char *name, const char *choice)
{
    const struct paramd_option *found = find_option(r, name);
    return found && strcmp(found->text, choice) == 0;
}

static bool is_pytorch(const struct reference *r)
{
    return option_is(r, "convention", "pytorch");
}

static size_t size_of(const struct reference *r)
{
    return r->rows * r->width;
}

static bool is_named(const struct reference *r, size_t element)
{
    return r->named[element / r->width];
}

static double *filled(size_t count, double value)
{
    double *values = calloc(count + 1, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = value;
    return values;
}

static void add_slot(struct reference *r, const char *name, double initial)
{
    r->slots[r->slot_count++] =
        (struct reference_slot){name, r->width, filled(size_of(r), initial)};
}

static void add_row_slot(struct reference *r, const char *name)
{
    r->slots[r->slot_count++] = (struct reference_slot){name, 1, filled(r->rows, 0)};
}

static double *slot(const struct reference *r, const char *name)
{
    for (size_t i = 0; i < r->slot_count; i++)
        if (strcmp(r->slots[i].name, name) == 0)
            return r->slots[i].values;
    abort();
}

/* ---- Rules */

static double sgn(double value)
{
    return (value > 0) - (value < 0);
}

static double ratio(double numerator, double denominator)
{
    return denominator == 0 ? 0 : numerator / denominator;
}

static double move_toward(double *average, double value, double decay)
{
    return *average -= (1 - decay) * (*average - value);
}

static double sgd_step(struct reference *r, size_t i)
{
    return r->lr * r->gradient[i];
}

static void momentum_slots(struct reference *r)
{
    add_slot(r, "a", 0);
}

static double momentum_step(struct reference *r, size_t i)
{
    double g = r->gradient[i], mu = option(r, "momentum", 0.9), *a = &slot(r, "a")[i];
    *a = mu * *a + g;
    return r->lr * (is_on(r, "nesterov") ? g + mu * *a : *a);
}

static void adagrad_slots(struct reference *r)
{
    add_slot(r, "a", option(r, "initial_accumulator", 0.1));
}

static double adagrad_step(struct reference *r, size_t i)
{
    double g = r->gradient[i], *a = &slot(r, "a")[i];
    *a += g * g;
    return ratio(r->lr * g, sqrt(*a) + option(r, "eps", 0));
}

static void rowwise_slots(struct reference *r)
{
    add_row_slot(r, "h");
}

static double mean_square_of_row(const struct reference *r, size_t row)
{
    double sum = 0;
    for (size_t i = row * r->width; i < (row + 1) * r->width; i++)
        sum += r->gradient[i] * r->gradient[i];
    return sum / (double)r->width;
}

static void rowwise_accumulate(struct reference *r)
{
    for (size_t row = 0; row < r->rows; row++)
        slot(r, "h")[row] += mean_square_of_row(r, row);
}

static double rowwise_step(struct reference *r, size_t i)
{
    return ratio(r->lr * r->gradient[i], sqrt(slot(r, "h")[i / r->width]) + option(r, "eps", 1e-8));
}

static void rmsprop_slots(struct reference *r)
{
    add_slot(r, "v", is_pytorch(r) ? 0 : 1);
    add_slot(r, "u", 0);
    if (is_on(r, "centered"))
        add_slot(r, "c", 0);
}

static double rmsprop_step(struct reference *r, size_t i)
{
    double g = r->gradient[i], rho = option(r, "rho", 0.9), eps = option(r, "eps", 1e-10);
    double v = move_toward(&slot(r, "v")[i], g * g, rho);
    double c = is_on(r, "centered") ? move_toward(&slot(r, "c")[i], g, rho) : 0;
    double variance = fmax(v - c * c, 0), *u = &slot(r, "u")[i];
    *u *= option(r, "momentum", 0);
    if (is_pytorch(r)) {
        *u += ratio(g, sqrt(variance) + eps);
        return r->lr * *u;
    }
    *u += ratio(r->lr * g, sqrt(variance + eps));
    return *u;
}

static void adam_slots(struct reference *r)
{
    add_slot(r, "m", 0);
    add_slot(r, "v", 0);
}

static void update_moments(struct reference *r, size_t i)
{
    double g = r->gradient[i];
    move_toward(&slot(r, "m")[i], g, option(r, "beta1", 0.9));
    move_toward(&slot(r, "v")[i], g * g, option(r, "beta2", 0.999));
}

static double bias_corrected_step(const struct reference *r, double m, double v)
{
    double root = sqrt(1 - pow(option(r, "beta2", 0.999), r->t));
    double lr = r->lr * root / (1 - pow(option(r, "beta1", 0.9), r->t));
    return ratio(lr * m, sqrt(v) + option(r, "eps", 1e-8) * (is_pytorch(r) ? root : 1));
}

static double adam_step(struct reference *r, size_t i)
{
    update_moments(r, i);
    return bias_corrected_step(r, slot(r, "m")[i], slot(r, "v")[i]);
}

static void amsgrad_slots(struct reference *r)
{
    adam_slots(r);
    add_slot(r, "v_max", 0);
}

static double amsgrad_step(struct reference *r, size_t i)
{
    update_moments(r, i);
    double m = slot(r, "m")[i], *v_max = &slot(r, "v_max")[i];
    *v_max = fmax(*v_max, slot(r, "v")[i]);
    if (is_on(r, "bias_correction"))
        return bias_corrected_step(r, m, *v_max);
    return ratio(r->lr * m, sqrt(*v_max) + option(r, "eps", 1e-8));
}

static void only_m_slot(struct reference *r)
{
    add_slot(r, "m", 0);
}

static double bias(const struct reference *r, const char *beta, double otherwise)
{
    return 1 - pow(option(r, beta, otherwise), r->t);
}

static void adadelta_slots(struct reference *r)
{
    add_slot(r, "v", 0);
    add_slot(r, "d", 0);
}

static double adadelta_step(struct reference *r, size_t i)
{
    double g = r->gradient[i], rho = option(r, "rho", 0.9), eps = option(r, "eps", 1e-6);
    double v = move_toward(&slot(r, "v")[i], g * g, rho), *d = &slot(r, "d")[i];
    double delta = ratio(g * sqrt(*d + eps), sqrt(v + eps));
    move_toward(d, delta * delta, rho);
    return r->lr * delta;
}

static void adamax_slots(struct reference *r)
{
    add_slot(r, "m", 0);
    add_slot(r, "g_max", 0);
}

static double adamax_step(struct reference *r, size_t i)
{
    double g = r->gradient[i], eps = option(r, "eps", 1e-8), *g_max = &slot(r, "g_max")[i];
    double m = move_toward(&slot(r, "m")[i], g, option(r, "beta1", 0.9));
    *g_max = fmax(option(r, "beta2", 0.999) * *g_max, fabs(g) + (is_pytorch(r) ? eps : 0));
    return ratio(r->lr * m / bias(r, "beta1", 0.9), *g_max + (is_pytorch(r) ? 0 : eps));
}

static double over_corrected_root(const struct reference *r, double numerator, double v)
{
    return ratio(numerator, sqrt(v / bias(r, "beta2", 0.999)) + option(r, "eps", 1e-8));
}

static double nadam_momentum_at(const struct reference *r, double t)
{
    return option(r, "beta1", 0.9) * (1 - 0.5 * pow(0.96, t * option(r, "momentum_decay", 0.004)));
}

static void extend_nadam_product(struct reference *r)
{
    r->momentum_product *= nadam_momentum_at(r, r->t);
}

static double look_ahead(const struct reference *r, size_t i, double now, double next)
{
    double m = slot(r, "m")[i], product = r->momentum_product;
    return r->lr * (next * m / (1 - next * product) + (1 - now) * r->gradient[i] / (1 - product));
}

static double nadam_step(struct reference *r, size_t i)
{
    update_moments(r, i);
    double ahead = look_ahead(r, i, nadam_momentum_at(r, r->t), nadam_momentum_at(r, r->t + 1));
    return over_corrected_root(r, ahead, slot(r, "v")[i]);
}

static double radam_step(struct reference *r, size_t i)
{
    update_moments(r, i);
    double correction = bias(r, "beta2", 0.999), limit = 2 / (1 - option(r, "beta2", 0.999)) - 1;
    double length = limit - 2 * r->t * (1 - correction) / correction;
    double step = r->lr * slot(r, "m")[i] / bias(r, "beta1", 0.9);
    if (length <= 5)
        return step;
    step *= sqrt((length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length));
    return ratio(step * sqrt(correction), sqrt(slot(r, "v")[i]) + option(r, "eps", 1e-8));
}

static double lion_step(struct reference *r, size_t i)
{
    double g = r->gradient[i], *m = &slot(r, "m")[i], blend = *m;
    move_toward(m, g, option(r, "beta2", 0.99));
    return r->lr * sgn(move_toward(&blend, g, option(r, "beta1", 0.9)));
}

static void partial_rowwise_slots(struct reference *r)
{
    add_slot(r, "m", 0);
    add_row_slot(r, "v_row");
}

static void update_row_moments(struct reference *r)
{
    for (size_t row = 0; row < r->rows; row++)
        if (r->named[row])
            move_toward(&slot(r, "v_row")[row], mean_square_of_row(r, row),
                        option(r, "beta2", 0.999));
}

static double partial_rowwise_step(struct reference *r, size_t i)
{
    double m = move_toward(&slot(r, "m")[i], r->gradient[i], option(r, "beta1", 0.9));
    return over_corrected_root(r, r->lr * m / bias(r, "beta1", 0.9),
                               slot(r, "v_row")[i / r->width]);
}

static double momentum_at(const struct reference *r, double t)
{
    double remaining = pow(option(r, "momentum_warmup_decay", 0.96),
                           (t - 1) / option(r, "momentum_warmup_steps", 250));
    return option(r, "momentum", 0.9) * (1 - option(r, "momentum_warmup", 0) * remaining);
}

static void extend_momentum_product(struct reference *r)
{
    r->momentum_product *= momentum_at(r, r->t);
}

static double nesterov_step(struct reference *r, size_t i)
{
    move_toward(&slot(r, "m")[i], r->gradient[i], momentum_at(r, r->t));
    return look_ahead(r, i, momentum_at(r, r->t), momentum_at(r, r->t + 1));
}

static void update_m_in_every_row(struct reference *r)
{
    for (size_t i = 0; i < size_of(r); i++)
        move_toward(&slot(r, "m")[i], r->gradient[i], option(r, "beta", 0.9));
}

static double sign_decay(const struct reference *r)
{
    double k = r->t - 1, steps = required(r, "sign_decay_steps"), kappa = fmin(k, steps);
    if (option_is(r, "sign_decay", "linear"))
        return (steps - kappa) / steps;
    if (option_is(r, "sign_decay", "cosine"))
        return (1 + cos(2 * M_PI * option(r, "sign_decay_periods", 0.5) * kappa / steps)) / 2;
    if (!option_is(r, "sign_decay", "restart"))
        return 1;
    double phase = fmod(option(r, "sign_decay_periods", 1) * kappa, steps);
    return k >= steps ? 0 : (1 + cos(M_PI * phase / steps)) / 2;
}

static double agreement(const struct reference *r, size_t i)
{
    return sign_decay(r) * sgn(r->gradient[i]) * sgn(slot(r, "m")[i]);
}

static double add_sign_step(struct reference *r, size_t i)
{
    return r->lr * (option(r, "alpha", 1) + agreement(r, i)) * r->gradient[i];
}

static double power_sign_step(struct reference *r, size_t i)
{
    return r->lr * pow(option(r, "base", M_E), agreement(r, i)) * r->gradient[i];
}

static void variational_slots(struct reference *r)
{
    add_slot(r, "a", 0);
    add_slot(r, "v", 0);
}

static void update_variances(struct reference *r)
{
    double rho = option(r, "rho", 0.95), *a = slot(r, "a"), *v = slot(r, "v");
    for (size_t i = 0; i < size_of(r); i++) {
        double delta = r->gradient[i] - a[i];
        if (is_named(r, i) && r->t == 1) {
            a[i] = r->gradient[i];
        } else if (is_named(r, i)) {
            a[i] += (1 - rho) * delta;
            v[i] = rho * (v[i] + (1 - rho) * delta * delta);
        }
    }
}

static double clamp_variance(double variance)
{
    return fmin(fmax(variance, 1e-12), 1e12);
}

static double mean_pushed_variance(const struct reference *r)
{
    const double *v = slot(r, "v");
    double sum = 0, count = 0;
    for (size_t i = 0; i < size_of(r); i++) {
        if (is_named(r, i)) {
            sum += clamp_variance(v[i]);
            count++;
        }
    }
    return sum / count;
}

static double variational_step(struct reference *r, size_t i)
{
    double q = is_on(r, "single_rate") ? mean_pushed_variance(r) : clamp_variance(slot(r, "v")[i]);
    double cap = r->t - 1 < option(r, "burnin", 25) ? option(r, "burnin_max_lr", 1e-6)
                                                    : option(r, "max_lr", 1);
    return fmin(2 / (required(r, "examples") * q), cap) * r->gradient[i];
}

static void ftrl_slots(struct reference *r)
{
    add_slot(r, "n", option(r, "initial_accumulator", 0.1));
    add_slot(r, "z", 0);
}

static double ftrl_step(struct reference *r, size_t i)
{
    double g = r->gradient[i], x = r->x[i], *n = &slot(r, "n")[i], *z = &slot(r, "z")[i];
    double power = -option(r, "lr_power", -0.5), l1 = option(r, "l1", 0);
    double before = pow(*n, power);
    *n += g * g;
    double after = pow(*n, power);
    *z += g + 2 * option(r, "l2_shrinkage", 0) * x - x * (after - before) / r->lr;
    if (fabs(*z) <= l1)
        return x;
    double denominator = after / r->lr + 2 * option(r, "l2", 0);
    return denominator == 0 ? 0 : x - (l1 * sgn(*z) - *z) / denominator;
}

static const struct reference_rule rules[] = {
    {"sgd", 0.01, NULL, NULL, sgd_step},
    {"momentum", 0.01, momentum_slots, NULL, momentum_step},
    {"adagrad", 0.01, adagrad_slots, NULL, adagrad_step},
    {"rowwise_adagrad", 0.01, rowwise_slots, rowwise_accumulate, rowwise_step},
    {"rmsprop", 0.001, rmsprop_slots, NULL, rmsprop_step},
    {"adam", 0.001, adam_slots, NULL, adam_step, true},
    {"amsgrad", 0.002, amsgrad_slots, NULL, amsgrad_step},
    {"nesterov", 1, only_m_slot, extend_momentum_product, nesterov_step},
    {"add_sign", 0.1, only_m_slot, update_m_in_every_row, add_sign_step},
    {"power_sign", 0.1, only_m_slot, update_m_in_every_row, power_sign_step},
    {"variational_sgd", 0, variational_slots, update_variances, variational_step},
    {"ftrl", 0.01, ftrl_slots, NULL, ftrl_step},
    {"adadelta", 1, adadelta_slots, NULL, adadelta_step, true},
    {"adamax", 0.002, adamax_slots, NULL, adamax_step, true},
    {"nadam", 0.002, adam_slots, extend_nadam_product, nadam_step, true},
    {"radam", 0.001, adam_slots, NULL, radam_step, true},
    {"lion", 0.001, only_m_slot, NULL, lion_step, true},
    {"partial_rowwise_adam", 0.01, partial_rowwise_slots, update_row_moments, partial_rowwise_step},
};

static double scheduled_lr(const struct reference *r)
{
    double lr = option(r, "lr", r->rule->default_lr), k = r->t - 1;
    double warmup = option(r, "warmup_steps", 0), from = option(r, "warmup_start", 0);
    if (k < warmup)
        return lr * (from + (1 - from) * k / warmup);
    double j = k - warmup, periods = j / required(r, "schedule_steps");
    double min_lr = option(r, "min_lr", 0);
    if (option_is(r, "schedule", "linear"))
        return lr * (1 + (option(r, "end_factor", 0) - 1) * fmin(periods, 1));
    if (option_is(r, "schedule", "cosine"))
        return min_lr + (lr - min_lr) * (1 + cos(M_PI * periods)) / 2;
    if (option_is(r, "schedule", "exponential"))
        return lr * pow(required(r, "gamma"), j);
    if (option_is(r, "schedule", "step"))
        return lr * pow(required(r, "gamma"), floor(periods));
    return lr;
}

/* ---- Penalties */

/* A row, a column or the whole table. */
struct group {
    double *first;
    size_t count, stride;
};

static struct group column_of(const struct reference *r, size_t column)
{
    return (struct group){&r->x[column], r->rows, r->width};
}

static struct group row_of(const struct reference *r, size_t row)
{
    return (struct group){&r->x[row * r->width], r->width, 1};
}

static double *member(struct group group, size_t i)
{
    return &group.first[i * group.stride];
}

static double norm_of(struct group group)
{
    double sum = 0;
    for (size_t i = 0; i < group.count; i++)
        sum += *member(group, i) * *member(group, i);
    return sqrt(sum);
}

static double largest_of(struct group group)
{
    double largest = 0;
    for (size_t i = 0; i < group.count; i++)
        if (fabs(*member(group, i)) > largest)
            largest = fabs(*member(group, i));
    return largest;
}

static double ties_with(struct group group, double magnitude)
{
    double ties = 0;
    for (size_t i = 0; i < group.count; i++)
        ties += fabs(*member(group, i)) == magnitude;
    return ties;
}

static bool penalty_has(const struct reference *r, const char *part)
{
    return strstr(find_option(r, "penalty")->text, part);
}

/* Returns the penalty's value for a group, and adds its gradient to the named rows'. */
static double penalize_group(const struct reference *r, struct group group, double *gradient)
{
    bool l1 = penalty_has(r, "l1"), l2 = penalty_has(r, "l2"), by_norm = penalty_has(r, "group_");
    double norm = norm_of(group), largest = largest_of(group), ties = ties_with(group, largest);
    double scale = required(r, "penalty_scale"), magnitudes = 0;
    for (size_t i = 0; i < group.count; i++) {
        double x = *member(group, i), share = fabs(x) == largest ? sgn(x) / ties : 0;
        size_t element = member(group, i) - r->x;
        if (gradient && is_named(r, element))
            gradient[element] += scale * (l1 ? sgn(x) : l2 ? x : by_norm ? ratio(x, norm) : share);
        magnitudes += fabs(x);
    }
    return scale * (l1 ? magnitudes : l2 ? norm * norm / 2 : by_norm ? norm : largest);
}

/* `gradient` may be NULL. */
static double penalize(const struct reference *r, double *gradient)
{
    if (!find_option(r, "penalty"))
        return 0;
    bool by_column = penalty_has(r, "_columns");
    double value = 0;
    for (size_t i = 0; i < (by_column ? r->width : r->rows); i++)
        value += penalize_group(r, by_column ? column_of(r, i) : row_of(r, i), gradient);
    return value;
}

double reference_penalty(const struct reference *r)
{
    return penalize(r, NULL);
}

/* ---- Projections */

static double sum_above(struct group group, double level)
{
    double sum = 0;
    for (size_t i = 0; i < group.count; i++)
        if (*member(group, i) > level)
            sum += *member(group, i) - level;
    return sum;
}

/* By bisection: slow, but hard to get wrong. */
static double level_that_leaves(struct group group, double total)
{
    double high = largest_of(group), low = -high - total;
    for (int i = 0; i < 64; i++) {
        double middle = (low + high) / 2;
        if (sum_above(group, middle) > total)
            low = middle;
        else
            high = middle;
    }
    return high;
}

static void lower(struct group group, double by, double at_least)
{
    for (size_t i = 0; i < group.count; i++)
        *member(group, i) = fmax(*member(group, i) - by, at_least);
}

static double log_sum_exp(struct group group)
{
    double sum = 0;
    for (size_t i = 0; i < group.count; i++)
        sum += exp(*member(group, i));
    return log(sum);
}

static void project(struct reference *r)
{
    struct group all = {r->x, size_of(r), 1};
    if (option_is(r, "projection", "capped_simplex"))
        lower(all, fmax(level_that_leaves(all, required(r, "radius")), 0), 0);
    for (size_t row = 0; row < r->rows; row++)
        if (r->named[row] && option_is(r, "projection", "nonnegative"))
            lower(row_of(r, row), 0, 0);
    for (size_t i = 0; i < r->width; i++) {
        struct group column = column_of(r, i);
        if (option_is(r, "projection", "simplex_columns"))
            lower(column, level_that_leaves(column, 1), 0);
        if (option_is(r, "projection", "log_simplex_columns"))
            lower(column, log_sum_exp(column),
                  log(option(r, "min_radius", 1e-3) / (double)r->rows));
    }
}

/* ---- A push */

static void sum_gradient(struct reference *r, const struct reference_push *push)
{
    memset(r->gradient, 0, size_of(r) * sizeof *r->gradient);
    for (size_t row = 0; row < r->rows; row++)
        r->named[row] = r->rule->every_row && !r->is_lazy;
    for (size_t i = 0; i < push->row_count; i++) {
        size_t row = push->ids ? (size_t)push->ids[i] : i;
        r->named[row] = true;
        for (size_t column = 0; column < r->width; column++)
            r->gradient[row * r->width + column] += push->gradient[i * r->width + column];
    }
}

static void save_gradient(struct reference *r)
{
    for (size_t i = 0; i < size_of(r); i++)
        if (is_named(r, i))
            slot(r, "grad")[i] = r->gradient[i];
}

double reference_begin_push(struct reference *r, const struct reference_push *push)
{
    r->t++;
    r->lr = push->has_lr ? push->lr : scheduled_lr(r);
    sum_gradient(r, push);
    if (is_on(r, "save_grad"))
        save_gradient(r);
    penalize(r, r->gradient);
    if (r->rule->before)
        r->rule->before(r);
    double squares = 0, decay = option(r, "weight_decay", 0), noise = option(r, "noise", 0);
    for (size_t i = 0; i < size_of(r); i++) {
        r->step[i] = 0;
        if (!is_named(r, i))
            continue;
        r->step[i] = r->rule->step(r, i) + r->lr * decay * r->x[i];
        if (noise != 0)
            r->step[i] += noise * push->draws[i];
        squares += r->step[i] * r->step[i];
    }
    return squares;
}

static void update_average(struct reference *r)
{
    double chi = required(r, "average"), *average = slot(r, "average");
    for (size_t row = 0; row < r->rows; row++)
        r->updates[row] += r->named[row];
    for (size_t i = 0; i < size_of(r); i++) {
        double n = r->updates[i / r->width];
        if (n == 0)
            average[i] = r->x[i];
        else if (is_named(r, i))
            average[i] +=
                (r->x[i] - average[i]) * (chi == 1 ? 1 / n : (1 - chi) / (1 - pow(chi, n)));
    }
}

void reference_finish_push(struct reference *r, double clip_factor)
{
    bool saves_step = is_on(r, "save_step");
    for (size_t i = 0; i < size_of(r); i++) {
        r->x[i] -= clip_factor * r->step[i];
        if (saves_step && is_named(r, i))
            slot(r, "step")[i] = -clip_factor * r->step[i];
    }
    if (find_option(r, "projection"))
        project(r);
    if (is_on(r, "average"))
        update_average(r);
}

/* ---- Lifetime */

static const struct reference_rule *rule_named(const char *name)
{
    for (size_t i = 0; i < COUNT(rules); i++)
        if (strcmp(rules[i].name, name) == 0)
            return &rules[i];
    abort();
}

static void add_slots(struct reference *r)
{
    if (r->rule->add_slots)
        r->rule->add_slots(r);
    if (is_on(r, "save_step"))
        add_slot(r, "step", 0);
    if (is_on(r, "save_grad"))
        add_slot(r, "grad", 0);
    if (is_on(r, "average"))
        add_slot(r, "average", 0);
}

struct reference *reference_new(const char *rule, const struct paramd_option *options,
                                size_t option_count, size_t rows, size_t width, const double *x)
{
    struct reference *r = malloc(sizeof *r);
    bool is_lazy = strncmp(rule, "lazy_", strlen("lazy_")) == 0;
    *r = (struct reference){
        .rule = rule_named(is_lazy ? rule + strlen("lazy_") : rule),
        .is_lazy = is_lazy,
        .rows = rows,
        .width = width,
        .x = filled(rows * width, 0),
        .updates = filled(rows, 0),
        .momentum_product = 1,
        .named = calloc(rows + 1, sizeof(bool)),
        .gradient = filled(rows * width, 0),
        .step = filled(rows * width, 0),
    };
    memcpy(r->x, x, size_of(r) * sizeof *x);
    reference_set(r, options, option_count);
    add_slots(r);
    return r;
}

void reference_set(struct reference *r, const struct paramd_option *options, size_t count)
{
    ck_assert_uint_le(r->option_count + count, REFERENCE_MAX_OPTIONS);
    for (size_t i = 0; i < count; i++)
        r->options[r->option_count++] = options[i];
}

void reference_free(struct reference *r)
{
    for (size_t i = 0; i < r->slot_count; i++)
        free(r->slots[i].values);
    free(r->x);
    free(r->updates);
    free(r->named);
    free(r->gradient);
    free(r->step);
    free(r);
}
