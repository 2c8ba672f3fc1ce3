#include "kernels/schedule.h"

#include "kernels/options.h"

static double between(double from, double to, double share)
{
    return from + (to - from) * share;
}

double scheduled_lr(const double *option, uint64_t step)
{
    double lr = option[OPTION_LR];
    double k = (double)(step - 1);
    double warmup = option[OPTION_WARMUP_STEPS];
    if (k < warmup)
        return lr * between(option[OPTION_WARMUP_START], 1, k / warmup);
    k -= warmup;
    double steps = option[OPTION_SCHEDULE_STEPS];
    switch ((enum schedule)option[OPTION_SCHEDULE]) {
    case SCHEDULE_LINEAR:
        return lr * between(1, option[OPTION_END_FACTOR], fmin(k / steps, 1));
    case SCHEDULE_COSINE:
        return between(option[OPTION_MIN_LR], lr, (1 + cos(M_PI * k / steps)) / 2);
    case SCHEDULE_EXPONENTIAL:
        return lr * pow(option[OPTION_GAMMA], k);
    case SCHEDULE_STEP:
        return lr * pow(option[OPTION_GAMMA], floor(k / steps));
    default:
        return lr;
    }
}
