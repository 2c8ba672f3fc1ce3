#include "server/node/duty.h"

#include "common/locks.h"

void duty_init(struct duty *duty, struct oplog *log)
{
    *duty = (struct duty){log};
    fair_rwlock_init(&duty->lock);
}

uint64_t duty_enter(struct duty *duty)
{
    if (!duty->tenure)
        return 0;
    pthread_rwlock_rdlock(&duty->lock);
    uint64_t tenure = duty->tenure;
    if (!tenure)
        duty_leave(duty);
    return tenure;
}

void duty_leave(struct duty *duty)
{
    pthread_rwlock_unlock(&duty->lock);
}

void duty_begin(struct duty *duty)
{
    pthread_rwlock_wrlock(&duty->lock);
    duty->tenure = ++duty->last_tenure;
    pthread_rwlock_unlock(&duty->lock);
}

static bool drain(struct duty *duty, double seconds)
{
    return rwlock_try_for(&duty->lock, (int64_t)(seconds * 1e6)) &&
           pthread_rwlock_unlock(&duty->lock) == 0;
}

bool duty_end(struct duty *duty, double seconds)
{
    duty->tenure = 0;
    return drain(duty, seconds);
}

bool duty_withdraw_storage(struct duty *duty, double seconds)
{
    duty->storage = NULL;
    return drain(duty, seconds);
}
