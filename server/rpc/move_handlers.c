/* Move, and Manage's weighing. */
#include "server/checkpoint/offsite.h"
#include "server/moves/census.h"
#include "server/rpc/service.h"

bool handle_move(struct exchange *exchange)
{
    struct storage *storage = exchange->storage;
    const struct offsite *offsite = storage ? storage->dir.checkpoints.offsite : NULL;
    const Paramd__Header *header = ((const Paramd__MoveRequest *)exchange->request)->header;
    struct move_exchange move = {exchange->request,
                                 header ? header->sequence : 0,
                                 &exchange->input,
                                 storage ? storage->runner : NULL,
                                 offsite && offsite->behind_since_us,
                                 exchange->reply,
                                 &exchange->arena,
                                 &exchange->error};
    return service_check_managed(exchange) && mover_answer(&exchange->service->node->mover, &move);
}

bool service_weigh(struct exchange *exchange, Paramd__Weight **out)
{
    struct duty *duty = &exchange->service->node->duty;
    struct shard *shard = exchange->service->shard;
    if (!duty_enter(duty))
        return fail(&exchange->error, ERROR_UNAVAILABLE, "this node is not a primary");
    pthread_rwlock_rdlock(&shard->gate.lock);
    bool ok = census_weigh(shard, &exchange->arena, out);
    pthread_rwlock_unlock(&shard->gate.lock);
    duty_leave(duty);
    return ok || fail_no_memory(&exchange->error);
}
