/*
 * The switch of a move, for the Spin model checker. move_test.py runs it, and has the bounds that
 * show why each safeguard is needed. To see one, in an empty directory:
 *
 *     spin -DWITHOUT=WHOLE_CALLS -run -E -DNOREDUCE move.pml
 *     spin -DWITHOUT=WHOLE_CALLS -t -p move.pml
 *
 * It takes what failover.pml shows as given. A shard has one primary, and a successor has the log
 * up to some point at or after the last reply, and nothing that is not in the log.
 *
 * Only safety is checked, so most faults need no step of their own:
 * - Any step may be put off for ever. That is a pause, a flow that lags, or a dead planner.
 * - A push is applied in one step and answered in another. So a lost reply and its resend are an
 *   answer that comes late, perhaps from a successor or after the switch.
 * - A barrier may fall, and an attempt be aborted, at any time. That is RELEASE, every timeout,
 *   and an abort that lands late.
 * - The planner's requests outlive their round, and its swap outlives the planner. That is a
 *   request or a swap that timed out and lands later.
 * - A node may read any value that the charter has ever had.
 */

/* Safeguards, for WITHOUT. */
#define WHOLE_CALLS     1  /* no switch while a call is half done */
#define COUNT_CHUNKS    2  /* a shard's part of a call is whole only with its last chunk */
#define LAST_HOLD       3  /* the last HOLD admits nobody */
#define LAST_CENSUS     4  /* and its census is checked too */
#define HOLD_ONCE       5  /* a HOLD that timed out ends the round, since it may come later */
#define CENSUS_WAIT     6  /* a census waits for the standbys */
#define HOLD_PULLS      7  /* the barrier parks pulls too */
#define FALLEN_BARRIER  8  /* SEAL and PREPARE are refused once it has fallen */
#define SEAL_FLUSH      9  /* SEAL waits for the flows */
#define INHERIT         10 /* shard 0 gets a removed shard's resend window */
#define NEW_PRIMARY     11 /* a successor takes no further part in the attempt */
#define PREPARE_WAIT    12 /* PREPARE waits for the standbys */
#define PREPARED_STAYS  13 /* a prepared barrier does not fall */
#define SUCCESSOR_HOLDS 14 /* and a successor raises it again */
#define COMPARE         15 /* the switch is conditional on its attempt */
#define SWAP_DOUBT      16 /* a swap that timed out is no reason to undo */
#define BEGIN_WAIT      17 /* nor is the next attempt's BEGIN */
#define FRESH_READING   18 /* nor a reading from before the attempt */
#define RETIRE          19 /* nor, for a removed shard, a charter that a later move has written */
#define NEW_LIFE        20 /* giving an unborn shard a new life aborts the attempt */
#define EPOCH_CHECK     21 /* a push of an earlier epoch is not applied */
#define WINDOW_FIRST    22 /* but is acknowledged if it was before */
#define SPLIT_WAIT      23 /* the client splits a call again only after its answers */
#define SPLIT_IN_ORDER  24 /* and lets no call overtake it */

/* Goals, for REACH. The search stops at the goal, which shows that the model gets there. */
#define SWITCH              1
#define UNDO                2 /* of a shard that was prepared */
#define ADMITTED_PUSH       3
#define SECOND_ROUND        4 /* switches */
#define SECOND_ATTEMPT      5 /* likewise, after the first was undone */
#define SECOND_MOVE         6
#define LATE_SWAP           7 /* it lands after the planner's node has failed */
#define SUCCESSOR_SWITCHES  8
#define INHERITED_ANSWER    9
#define SPLIT_CALLS_FINISH  10

#ifndef WITHOUT
#define WITHOUT 0
#endif
#ifndef REACH
#define REACH 0
#endif
#ifndef STRICTLY /* also checks what the promise rests on. A missing safeguard has to show harm */
#define STRICTLY (!WITHOUT)
#endif

/*
 * A map has a hex digit for each of four rows: its owner. Shard 0 is in every map, and the others
 * in those that give them a row. A shard that is removed and added again takes a new number here.
 */
#ifndef MAP1
#define MAP1 16 /* 0x0010: shard 1 has row 1 */
#endif
#ifndef MAP2
#define MAP2 0
#endif
#ifndef MAP3
#define MAP3 0
#endif
#ifndef MOVES
#define MOVES 1
#endif
#ifndef CALLS /* a hex digit for each, the first on the right: the set of rows that it changes */
#define CALLS 51 /* 0x33 */
#endif
#ifndef ROUNDS /* over all attempts */
#define ROUNDS 1
#endif
#ifndef FAILURES /* failovers, and unborn shards that are lost */
#define FAILURES 1
#endif

#define SHARDS     3
#define EPOCHS     4 /* from 1. A shard that is unborn or gone has epoch 0 */
#define MAX_CALLS  3
#define MESSAGES   12
#define MAX_ROUNDS 3
#define VERSIONS   7 /* each attempt writes the charter twice */

/* Variables, so that one compiled verifier can do every search. They are set once. */
hidden byte without, reach, strictly, moves, rounds, max_failures;
hidden short map[EPOCHS], calls;
hidden short owned[EPOCHS * SHARDS]; /* the messages that go to a shard in an epoch */
hidden byte members[EPOCHS];
hidden short some;
hidden byte i;

#define KEEP(safeguard) (without != safeguard)
#define GOAL(goal, so)  reached = (reach == goal && (so)); assert(!reached)
#define NEVER(harm, so) harm = ((so) != 0); assert(!harm)
#define BIT(n)          (1 << (n))

/*
 * A message is one call's change to one row, so a shard with two of the rows gets two chunks.
 * Message 4 * call + row is that bit of a set. Rows, windows and flows are all such sets.
 */
#define CALL(c)     (calls & 15 << 4 * (c))
#define ROW(r)      (273 << (r)) /* 0x111 */
#define OWNER(e, r) (map[e] >> 4 * (r) & 15)
#define OWNED(e, s) owned[(e) * SHARDS + (s)]
#define IN(e, s)    (members[e] & BIT(s))

#define IF_ANY(set, c) ((set) & CALL(c) -> CALL(c) : 0)
#define CALLS_OF(set)  (IF_ANY(set, 0) | IF_ANY(set, 1) | IF_ANY(set, 2))
#define UP_TO(set)     (CALL(0) | (set >= BIT(4) -> CALL(1) : 0) | IF_ANY(set, 2))

/* An attempt is named by the version of the charter that began it. */
typedef Charter { byte epoch; byte attempt; byte switched }
Charter charter[VERSIONS];
byte version;

#define NOW charter[version]

/* What a shard's log adds up to. */
typedef Log {
    short rows;      /* served or not */
    short window;
    short counted;   /* the part of the window that is of this epoch */
    short inherited;
    byte epoch;
    byte attempt;
    bit prepared
}
Log primary[SHARDS], standby[SHARDS];

/* What only the primary knows. */
typedef Volatile {
    bit began;      /* it had the attempt's BEGIN itself */
    bit barrier;
    byte round;
    short admitted;
    short backlog   /* of its flows */
}
Volatile own[SHARDS];
byte failures;

/* The planner's part in one round. Only the latest round goes on to its next step. */
mtype = { begin, hold, last_hold, seal, prepare, swap };
typedef Round {
    mtype step;
    byte attempt;
    byte waiting;   /* the shards that this step's request has yet to reach */
    short admitted;
    short census;
    short late      /* without HOLD_ONCE: what a copy that is still on its way admits */
}
Round plan[MAX_ROUNDS];
byte started;

/* The client has all its calls from the start, and sends each when it likes. */
byte split_in[MAX_CALLS] = 1; /* the epoch whose map each was last split by */
short acknowledged, refused;

bit lost, doubled, misordered, stale, divided, torn, deposed, reached;

#define me  primary[s]
#define my  own[s]
#define TAKES_PART(s, a) (primary[s].attempt == (a) && own[s].began)

inline copy(to, from) {
    to.rows = from.rows; to.window = from.window; to.counted = from.counted;
    to.inherited = from.inherited; to.epoch = from.epoch;
    to.attempt = from.attempt; to.prepared = from.prepared
}

/* A reply waits for this. */
inline replicate(n) { copy(standby[n], primary[n]) }

/* Merges states: once nothing more can fail, it does not matter how far a standby lags. */
inline logged(n) {
    if
    :: failures == max_failures -> replicate(n)
    :: else
    fi
}

inline leave_attempt() {
    my.began = 0; my.barrier = 0; my.round = 0; my.admitted = 0; my.backlog = 0
}

inline store(n, m) {
    NEVER(doubled, primary[n].rows & BIT(m));
    NEVER(misordered, (primary[n].rows & ROW(m % 4)) > BIT(m));
    primary[n].rows = primary[n].rows | BIT(m)
}

inline write_charter(new_epoch, new_attempt, new_switched) {
    charter[version + 1].epoch = new_epoch;
    charter[version + 1].attempt = new_attempt;
    charter[version + 1].switched = new_switched;
    version++
}

inline abort() { write_charter(NOW.epoch, 0, NOW.switched) }

/* ---- The client */

#define ANSWERED    (acknowledged | refused)
#define EPOCH       split_in[m / 4]
#define TO          OWNER(EPOCH, m % 4)
#define IF_SPLIT(c) (split_in[c] == EPOCH -> CALL(c) : 0)

/* A stream keeps its order, and starts again from its first message that has no answer. */
#define STREAM ((IF_SPLIT(0) | IF_SPLIT(1) | IF_SPLIT(2)) & OWNED(EPOCH, TO))
#define AHEAD  (STREAM & (BIT(m) - 1) & ~ANSWERED)
#define OPEN   (!(ANSWERED & BIT(m)))

/* Shard n answers from a resend window. It has no answer yet to a push that it may still apply. */
#define ANSWERS(n, known) (primary[n].epoch > EPOCH || primary[n].epoch && (known & BIT(m)))

inline answer(n, known) {
    if
    :: (known & BIT(m)) && (primary[n].epoch == EPOCH || KEEP(WINDOW_FIRST)) ->
        acknowledged = acknowledged | BIT(m)
    :: else -> refused = refused | BIT(m)
    fi;
    replicate(n);
    GOAL(SPLIT_CALLS_FINISH, acknowledged == calls && primary[TO].counted && EPOCH > 1)
}

proctype message(byte m) {
    do
    :: d_step { /* It is applied. */
        OPEN && !(primary[TO].window & BIT(m)) && !(AHEAD & ~primary[TO].window) &&
        (primary[TO].epoch == EPOCH || primary[TO].epoch > EPOCH && !KEEP(EPOCH_CHECK)) &&
        (!own[TO].barrier || own[TO].admitted & BIT(m));
        i = TO;
        store(i, m);
        primary[i].window = primary[i].window | BIT(m);
        primary[i].counted = primary[i].counted | BIT(m);
        if
        :: own[i].began && OWNER(EPOCH + 1, m % 4) != i -> own[i].backlog = own[i].backlog | BIT(m)
        :: else
        fi;
        logged(i);
        GOAL(ADMITTED_PUSH, own[i].barrier)
    }
    :: d_step {
        OPEN && ANSWERS(TO, primary[TO].window) && !AHEAD;
        i = TO;
        answer(i, primary[i].window)
    }
    :: d_step { /* Its shard is not in the new map, so it is put to shard 0. */
        OPEN && !IN(NOW.epoch, TO) && primary[0].epoch > EPOCH && !AHEAD;
        answer(0, primary[0].inherited);
        GOAL(INHERITED_ANSWER, acknowledged & BIT(m))
    }
    od
}

/* Splits those of the calls that are not acknowledged again, by the map of epoch e. */
inline split(set) {
    some = calls & ~acknowledged & (set);
    acknowledged = acknowledged & ~CALLS_OF(some);
    refused = refused & ~(set);
    for (i : 0 .. MAX_CALLS - 1) { split_in[i] = ((set) & CALL(i) -> e : split_in[i]) }
    skip /* a d_step may not end in a loop */
}

/* A call that no shard has may be one that the client has yet to make. */
#define WINDOWS (primary[0].window | primary[1].window | primary[2].window)
#define SETTLED (ANSWERED | calls & ~CALLS_OF(WINDOWS))

/* It learns the map of epoch e, which any node may have read. */
proctype client(byte e) {
    do
    :: d_step {
        e <= NOW.epoch && split_in[0] < e && acknowledged != calls &&
        (SETTLED == calls || !KEEP(SPLIT_WAIT));
        split(calls)
    }
    :: d_step {
        !KEEP(SPLIT_IN_ORDER) && e <= NOW.epoch && split_in[1] < e &&
        (SETTLED & ~acknowledged & CALL(1)) == CALL(1);
        split(CALL(1))
    }
    od
}

/* ---- The shards */

inline end_attempt(new_epoch) {
    me.counted = (new_epoch == me.epoch -> me.counted : 0);
    me.epoch = new_epoch;
    me.rows = me.rows & OWNED(me.epoch, s);
    me.attempt = 0; me.prepared = 0;
    leave_attempt();
    logged(s)
}

#define READ     charter[v]
#define SWITCHED (version > me.attempt && charter[me.attempt + 1].switched == me.attempt)
#define PLANNER  plan[started - 1]
#define IN_DOUBT (PLANNER.step == swap && PLANNER.attempt == me.attempt)
#define PASSED   (PLANNER.step == begin && PLANNER.attempt > me.attempt)

/* An admitted client's pulls pass, since the rest of its call may be behind them. */
#define SERVES (IN(me.epoch, s) && (!my.barrier || my.admitted || !KEEP(HOLD_PULLS)))

inline undo() {
    NEVER(divided, strictly && SWITCHED);
    GOAL(UNDO, me.prepared);
    end_attempt(me.epoch)
}

inline fail() {
    failures++;
    leave_attempt();
    logged(0); logged(1); logged(2)
}

proctype shard(byte s) {
    byte v;
    do
    /* Promise 10. The charter names each row's owner, and any client may pull at any time. */
    :: d_step { acknowledged & OWNED(NOW.epoch, s) & ~standby[s].rows; NEVER(lost, true) }
    :: d_step { SERVES && acknowledged & OWNED(me.epoch, s) & ~me.rows; NEVER(stale, true) }

    /* Its strict form, which also leaves a late copy of a message nowhere to be applied. */
    :: d_step { strictly && SERVES && me.epoch < NOW.epoch; NEVER(deposed, true) }

    :: atomic { /* It reads the charter. */
        me.attempt && (version > me.attempt || !KEEP(FRESH_READING));
        v = (KEEP(FRESH_READING) -> me.attempt + 1 : 0);
        do
        :: v < version -> v++
        :: break
        od;
        d_step {
            if
            :: READ.attempt == me.attempt
            :: READ.switched == me.attempt ->
                GOAL(SWITCH, true);
                GOAL(SUCCESSOR_SWITCHES, !my.began);
                end_attempt(READ.epoch)
            :: else ->
                if
                :: READ.epoch > me.epoch && !IN(READ.epoch, s) && KEEP(RETIRE) -> end_attempt(0)
                :: else -> undo()
                fi
            fi;
            v = 0
        }
    }
    :: d_step {
        me.attempt && (!KEEP(SWAP_DOUBT) && IN_DOUBT || !KEEP(BEGIN_WAIT) && PASSED);
        undo()
    }

    :: d_step { /* The barrier falls. */
        my.barrier && (!me.prepared || !KEEP(PREPARED_STAYS));
        my.barrier = 0; my.admitted = 0
    }

    :: d_step { failures < max_failures; replicate(s) }
    :: d_step { /* A standby takes over. */
        failures < max_failures;
        copy(me, standby[s]);
        fail();
        my.began = me.attempt && !KEEP(NEW_PRIMARY);
        my.barrier = me.prepared && KEEP(SUCCESSOR_HOLDS)
    }
    :: d_step { /* It is lost while unborn, and other spares take its place. */
        failures < max_failures && NOW.epoch <= moves && !IN(NOW.epoch, s) && IN(NOW.epoch + 1, s);
        if
        :: NOW.attempt && KEEP(NEW_LIFE) -> abort()
        :: else
        fi;
        me.rows = 0; me.attempt = 0; me.prepared = 0;
        replicate(s);
        fail()
    }
    od
}

#define SOURCE OWNER(e, m % 4)
#define TARGET OWNER(e + 1, m % 4)

/* Carries a message's change to the row's next owner: in a piece of rows, or by itself. */
proctype flow(byte e; byte m) {
    do
    :: d_step {
        (own[SOURCE].backlog & ROW(m % 4) & (BIT(m + 1) - 1)) == BIT(m) &&
        TAKES_PART(TARGET, primary[SOURCE].attempt);
        own[SOURCE].backlog = own[SOURCE].backlog & ~BIT(m);
        i = TARGET;
        store(i, m);
        logged(i)
    }
    od
}

/* ---- The planner */

#define this      plan[r]
#define FROM      charter[this.attempt].epoch
#define PARTIES   (members[FROM] | members[FROM + 1])
#define LATEST    (r + 1 == started)
#define ASKS(what) (this.step == what && (this.waiting & BIT(s)))
#define HOLDS     (TAKES_PART(s, this.attempt) && !me.prepared && \
                   (my.round < r + 1 || my.round == r + 1 && my.barrier))
#define HELD      (TAKES_PART(s, this.attempt) && my.round == r + 1 && \
                   (my.barrier || !KEEP(FALLEN_BARRIER)))
#define REMOVED   (!IN(FROM + 1, s))

inline ask(what) { this.step = what; this.waiting = PARTIES }

/* With the last answer, the planner takes its next step. */
inline answered() {
    this.waiting = this.waiting & ~BIT(s);
    if
    :: this.waiting || !LATEST
    :: else ->
        some = CALLS_OF(this.census) & ~this.census; /* what the begun calls lack */
        if
        :: this.step == begin -> ask(hold)
        :: this.step == seal -> ask(prepare)
        :: this.step == prepare -> this.step = swap
        :: else ->
            this.late = (this.admitted && !KEEP(HOLD_ONCE) -> this.admitted : this.late);
            if
            :: some && KEEP(WHOLE_CALLS) && (this.step == hold || KEEP(LAST_CENSUS)) ->
                this.admitted = UP_TO(some);
                ask(hold)
            :: !some && this.admitted && KEEP(LAST_HOLD) -> this.admitted = 0; ask(last_hold)
            :: else -> this.admitted = 0; ask(seal)
            fi
        fi;
        this.census = 0
    fi
}

/* Round r's request comes to shard s. One that is refused changes nothing, so it has no branch. */
proctype request(byte r; byte s) {
    do
    :: atomic {
        if
        :: d_step {
            ASKS(begin) && !me.attempt && me.epoch == (IN(FROM, s) -> FROM : 0);
            me.attempt = this.attempt;
            my.began = 1;
            my.backlog = me.rows & ~OWNED(FROM + 1, s);
            replicate(s)
        }
        :: d_step {
            (ASKS(hold) || ASKS(last_hold)) && HOLDS;
            my.round = r + 1; my.barrier = 1; my.admitted = this.admitted;
            some = (KEEP(COUNT_CHUNKS) -> me.counted : CALLS_OF(me.counted) & OWNED(FROM, s));
            this.census = (LATEST -> this.census | some : 0);
            if
            :: KEEP(CENSUS_WAIT) -> replicate(s)
            :: else
            fi
        }
        :: d_step {
            ASKS(seal) && HELD && (!my.backlog || !KEEP(SEAL_FLUSH)) &&
            (!REMOVED || TAKES_PART(0, this.attempt));
            if
            :: REMOVED && KEEP(INHERIT) ->
                primary[0].inherited = primary[0].inherited | me.window;
                logged(0)
            :: else
            fi
        }
        :: d_step {
            ASKS(prepare) && HELD;
            me.prepared = 1; my.barrier = 1;
            if
            :: KEEP(PREPARE_WAIT) -> replicate(s)
            :: else -> logged(s)
            fi
        }
        fi;
        d_step { answered() }
    }
    :: d_step { this.late && HOLDS && my.round == r + 1; my.admitted = this.late }
    od
}

#define EARLIER       plan[r - 1]
#define APPLIED(s)    (IN(FROM, s) -> primary[s].counted : 0)
#define PREPARED(s)   (standby[s].attempt == this.attempt && standby[s].prepared)
#define UNPREPARED(s) (PARTIES & BIT(s) && !PREPARED(s))

inline start(named, what) {
    this.attempt = named;
    ask(what);
    if
    :: r > 0 -> EARLIER.census = 0
    :: else
    fi;
    started++
}

proctype planner(byte r) {
    do
    :: d_step { /* A new attempt. */
        started == r && !NOW.attempt && NOW.epoch <= moves;
        write_charter(NOW.epoch, version + 1, NOW.switched);
        start(version, begin)
    }
    :: d_step { /* Or another round of the same. */
        started == r && r > 0 && EARLIER.step != begin && EARLIER.attempt == NOW.attempt;
        start(NOW.attempt, hold)
    }
    :: d_step { /* The swap lands. */
        this.step == swap && (NOW.attempt == this.attempt || !KEEP(COMPARE));
        some = APPLIED(0) | APPLIED(1) | APPLIED(2);
        NEVER(torn, strictly && CALLS_OF(some) != some);
        NEVER(divided, strictly && (UNPREPARED(0) || UNPREPARED(1) || UNPREPARED(2)));
        GOAL(SECOND_ROUND, r > 0 && version == 1);
        GOAL(SECOND_ATTEMPT, FROM == 1 && version > 1);
        GOAL(SECOND_MOVE, FROM == 2);
        GOAL(LATE_SWAP, !own[0].began);
        write_charter(FROM + 1, 0, this.attempt);
        this.step = 0
    }
    od
}

proctype anyone() {
    do
    :: d_step { NOW.attempt; abort() }
    od
}

#ifdef FROM_ENVIRONMENT
#define SET(variable, name) c_code { variable = atoi(getenv(#name)); }
#else
#define SET(variable, name) variable = name
#endif

init {
    byte e, m, r, s;
    atomic {
        SET(without, WITHOUT); SET(reach, REACH); SET(strictly, STRICTLY); SET(moves, MOVES);
        SET(map[1], MAP1); SET(map[2], MAP2); SET(map[3], MAP3);
        SET(calls, CALLS); SET(rounds, ROUNDS); SET(max_failures, FAILURES);
        assert(moves + 1 < EPOCHS && calls < BIT(MESSAGES) && rounds <= MAX_ROUNDS);

        NOW.epoch = 1;
        for (e : 1 .. moves + 1) {
            members[e] = 1;
            for (r : 0 .. 3) {
                s = OWNER(e, r);
                members[e] = members[e] | BIT(s);
                OWNED(e, s) = OWNED(e, s) | ROW(r)
            }
        }

        run anyone();
        for (r : 0 .. rounds - 1) { run planner(r) }
        for (s : 0 .. SHARDS - 1) {
            if
            :: IN(1, s) || IN(2, s) || IN(3, s) ->
                me.epoch = (IN(1, s) -> 1 : 0);
                standby[s].epoch = me.epoch;
                for (r : 0 .. rounds - 1) { run request(r, s) }
                run shard(s)
            :: else
            fi
        }
        for (e : 1 .. moves) {
            run client(e + 1);
            for (m : 0 .. MESSAGES - 1) {
                if
                :: calls & BIT(m) && SOURCE != TARGET -> run flow(e, m)
                :: else
                fi
            }
        }
        for (m : 0 .. MESSAGES - 1) {
            if
            :: calls & BIT(m) -> run message(m)
            :: else
            fi
        }
    }
}
