/*
 * Failover of one shard, for the Spin model checker. failover_test.py runs it. To see why a
 * safeguard is needed, in an empty directory:
 *
 *     spin -DWITHOUT=READ_LEASE -run -E -DNOREDUCE failover.pml
 *     spin -DWITHOUT=READ_LEASE -t -p failover.pml
 *
 * Only safety is checked, so most faults need no step of their own:
 * - Any step may be put off for ever. That is a pause, a late message or a broken stream.
 * - An acknowledgement, or the answer to a swap that succeeds, arrives at once. It only allows
 *   steps, and those may be put off, which covers the answer that is late.
 * - Clients keep no state. Any push may come to any primary at any time, again and again, and its
 *   reply may go whenever the rules allow. A lost reply is one that goes twice.
 *
 * There are no clocks. A lease runs from when its heartbeat was sent, and the standby's promise
 * from when it came, so the lease ends first. Here it has the worst case: they end together.
 */

/* Safeguards, for WITHOUT. */
#define ACK_WAIT        1  /* a reply waits for the required standbys */
#define REPEAT_WAIT     2  /* so does the reply to a repeat */
#define READ_LEASE      3  /* a reply needs a recent heartbeat from each of them */
#define SEND_TIME       4  /* recent by when it was sent, not by when it was acknowledged */
#define SWAP_IN_WAIT    5  /* a standby catches up before the entry lists it */
#define SWAP_OUT_DOUBT  6  /* a standby stays required when its swap-out times out */
#define SWAP_IN_DOUBT   7  /* and when its swap-in does */
#define TAKEOVER_WAIT   8  /* a successor waits out its last acknowledgement */
#define NEW_MEMBER      9  /* a restarted node is not who it was */
#define SWITCH_DOUBT    10 /* a primary does not serve while its switchover is in doubt */
#define REJOIN_CHECK    11 /* only an equal copy rejoins without a refill */
#define REJOIN_FILLED   12 /* and one that is still being filled is not equal, wherever it is */
#define RESEND_WINDOW   13 /* a repeat is not applied */
#define COMPARE         14 /* a swap compares first */

/* Goals, for REACH. The search stops at the goal, which shows that the model gets there. */
#define TAKEOVER              1
#define SWITCHOVER            2
#define PUSH_AFTER_TAKEOVER   3
#define PUSH_AFTER_SWITCHOVER 4
#define REPEAT_AFTER_TAKEOVER 5
#define OUTDATED_PULL         6 /* a replaced primary takes a pull, and must not answer */
#define REJOINED_SERVES       7 /* a replaced primary rejoins, and takes over in its turn */
#define REFILLED_SERVES       8 /* a restarted node becomes primary, with an earlier push */

#ifndef WITHOUT
#define WITHOUT 0
#endif
#ifndef REACH
#define REACH 0
#endif
#ifndef NODES
#define NODES 2
#endif
#ifndef STANDBYS /* at the start; the other nodes are spares */
#define STANDBYS 1
#endif
#ifndef PUSHES /* distinct ones, each resent without limit */
#define PUSHES 1
#endif
#ifndef SWAPS /* that land */
#define SWAPS 3
#endif
#ifndef DOUBTS /* swaps that may still land, at any one time */
#define DOUBTS 1
#endif
#ifndef RESTARTS
#define RESTARTS 1
#endif

#define MAX_MEMBERS 4 /* NODES + RESTARTS */
#define MAX_PUSHES  2
#define MAX_SWAPS   5
#define MAX_DOUBTS  2
#define MAX_LOG     3 /* room for a push that is applied twice */

/* Variables, so that one compiled verifier can do every search. They are set once. */
hidden byte without, reach, nodes, standbys, pushes, swaps, doubts, restarts;
hidden byte i, j, oldest, terms, holders;

#define KEEP(safeguard) (without != safeguard)
#define GOAL(goal, so)  reached = (reach == goal && (so)); assert(!reached)
#define BIT(n)          (1 << (n))

/* The entry in etcd, as one number. Old values stay for as long as someone may read them. */
#define ENTRY(term, primary, set, planned) ((planned) << 9 | (term) << 6 | (primary) << 4 | (set))
#define PLANNED(e) ((e) >> 9)
#define TERM(e)    ((e) >> 6 & 7)
#define PRIMARY(e) ((e) >> 4 & 3)
#define LISTED(e)  ((e) & 15)

short entry[MAX_SWAPS + 1];
byte version;
short in_doubt[MAX_DOUBTS]; /* all compare with the current version, or they could not land */
short wanted;               /* the value of the swap that is being made */

/* A heir is named by the entry and does not serve yet. A spare is a standby of term 0. */
mtype = { absent, standby, heir, serving, switching };

/* A state is the pushes applied, in order, two bits each. So it is the resend window too. */
#define WITH(state, push)   ((state) | ((push) + 1) << 2 * LENGTH(state))
#define LENGTH(state)       (((state) > 0) + ((state) > 3) + ((state) > 15))
#define RECORD(state, at)   ((state) >> 2 * (at) & 3)
#define IS(state, at, push) (RECORD(state, at) == (push) + 1)
#define TIMES(state, push)  (IS(state, 0, push) + IS(state, 1, push) + IS(state, 2, push))

typedef Member {
    mtype role = absent;
    byte term;     /* the highest that it has followed or led */
    byte position;
    byte state;
    bit filling;   /* it follows the log, and lacks what came before */
    byte seen;     /* the version that it last read or wrote */
    byte leases;   /* the terms whose heartbeats it acknowledged within the failure timeout */
    byte late;     /* without SEND_TIME: those whose acknowledgement is still on its way */

    /* As a primary. */
    byte required;
    byte joining;  /* required, and not yet known to be listed */
    byte join_at;
    byte needs[MAX_MEMBERS]; /* 1 + the position that each acknowledged; 0 until it is filled */
    byte began_term, began_at;
    byte outdated; /* 1 + the position of a waiting pull that lacks an acknowledged push */
    bit planned
}
Member member[MAX_MEMBERS];
byte members;

/* Each term's log. It outlives the primary, as messages on their way do. */
byte stream[MAX_SWAPS + 2];

byte told_in[MAX_PUSHES]; /* the lowest term that told a client of each push, or 0 */
bit sent;                 /* pushes are alike, so they start in order */
bit lost, doubled, stale, deposed, reached;

#define me              member[m]
#define other           member[s]
#define VIEW            entry[me.seen]
#define LEADS(n)        (member[n].role == serving || member[n].role == switching)
#define CONFIRMS(s, at) (!(me.required & BIT(s)) || me.needs[s] > (at))
#define ACKED(at)       (CONFIRMS(0, at) && CONFIRMS(1, at) && CONFIRMS(2, at) && CONFIRMS(3, at))
#define JOINER          ((me.joining > 1) + (me.joining > 2) + (me.joining > 4))
#define GRANTS(s)       (!(me.required & BIT(s)) || (member[s].leases & BIT(me.term)))
#define LEASED          (GRANTS(0) && GRANTS(1) && GRANTS(2) && GRANTS(3) || !KEEP(READ_LEASE))
#define LATER(s)        (member[s].role == serving && member[s].term > me.term)
#define REPLACED        (LATER(0) || LATER(1) || LATER(2) || LATER(3))
#define LACKS(copy, p)  (told_in[p] && !TIMES(copy.state, p))

/* Promise 8. A replaced primary may lack what its successors did: promise 9 keeps it quiet. */
inline check_copies() {
    for (i : 0 .. MAX_MEMBERS - 1) {
        for (j : 0 .. MAX_PUSHES - 1) {
            if
            :: member[i].role == serving ->
                lost = LACKS(member[i], j) && told_in[j] <= member[i].term;
                doubled = TIMES(member[i].state, j) > 1;
                assert(!lost);
                assert(!doubled)
            :: else
            fi
        }
    }
    skip
}

inline apply(p) {
    me.state = WITH(me.state, p);
    me.position++;
    stream[me.term] = me.state;
    sent = 1;
    check_copies()
}

inline acknowledge(p) {
    told_in[p] = (told_in[p] && told_in[p] < me.term -> told_in[p] : me.term);
    check_copies()
}

inline step_down() {
    me.role = standby;
    me.required = 0; me.joining = 0; me.join_at = 0;
    me.began_term = 0; me.began_at = 0; me.planned = 0;
    for (i : 0 .. MAX_MEMBERS - 1) { me.needs[i] = 0 }
    me.outdated = 0
}

/* Reading never shrinks `required`: a swap in doubt may land after it. */
inline read(v) {
    me.seen = v;
    if
    :: LEADS(m) && PRIMARY(VIEW) != m -> step_down()
    :: me.role == standby && PRIMARY(VIEW) == m -> me.role = heir
    :: else
    fi;
    tidy()
}

#define NEXT(n)    entry[member[n].seen + 1]
#define IS_NEWS(n) (member[n].role == heir || LEADS(n) != (PRIMARY(NEXT(n)) == n))

/*
 * Merges states that differ in nothing that can still matter. That includes lagging behind a
 * value that leaves one's role as it is, which can only get one's swaps refused.
 */
inline tidy() {
    oldest = version; terms = 0;
    for (i : 0 .. MAX_MEMBERS - 1) {
        if
        :: member[i].role != absent ->
            do
            :: member[i].seen < version && !IS_NEWS(i) && KEEP(COMPARE) -> member[i].seen++
            :: else -> break
            od;
            oldest = (member[i].seen < oldest -> member[i].seen : oldest);
            terms = terms | BIT(member[i].term)
        :: else ->
            holders = 0;
            for (j : 0 .. MAX_MEMBERS - 1) {
                if
                :: member[j].required & BIT(i) -> holders = holders | BIT(member[j].term)
                :: else -> member[j].needs[i] = 0
                fi
            }
            member[i].leases = member[i].leases & holders
        fi
    }
    for (i : 0 .. MAX_SWAPS) {
        entry[i] = (i < oldest -> 0 : entry[i]);
        stream[i + 1] = (terms & BIT(i + 1) -> stream[i + 1] : 0)
    }
    skip /* a d_step may not end in a loop */
}

inline land(value) {
    version++;
    entry[version] = value;
    in_doubt[0] = 0; in_doubt[1] = 0
}

inline require_only(set) {
    me.required = me.required & (set);
    me.joining = me.joining & me.required;
    me.join_at = (me.joining -> me.join_at : 0)
}

#define CURRENT (me.seen == version || !KEEP(COMPARE))

/* A swap that is refused changes nothing, so it has no branch. */
inline swap() {
    if
    :: d_step { /* It succeeds, so no earlier one can land. */
        CURRENT && version < swaps;
        land(wanted);
        if
        :: LEADS(m) && PRIMARY(wanted) == m ->
            me.role = serving; me.joining = 0;
            require_only(LISTED(wanted))
        :: else
        fi;
        read(version);
        wanted = 0
    }
    :: d_step { /* It times out. A standby goes back to acknowledging. */
        if
        :: !CURRENT || version == swaps || in_doubt[0] == wanted
        :: else ->
            in_doubt[doubts - 1] = in_doubt[0];
            in_doubt[0] = wanted
        fi;
        if
        :: LEADS(m) && PRIMARY(wanted) != m && KEEP(SWITCH_DOUBT) -> me.role = switching
        :: LEADS(m) && PRIMARY(wanted) == m && !KEEP(SWAP_OUT_DOUBT) ->
            require_only(~(LISTED(VIEW) & ~LISTED(wanted)))
        :: LEADS(m) && PRIMARY(wanted) == m && !KEEP(SWAP_IN_DOUBT) ->
            require_only(~(LISTED(wanted) & ~LISTED(VIEW)))
        :: else
        fi;
        wanted = 0
    }
    fi
}

#define TAKES(p) (me.role == serving && p < pushes && me.position < MAX_LOG && \
                  (!TIMES(me.state, p) || !KEEP(RESEND_WINDOW)))
#define ANSWERS(at) (LEADS(m) && RECORD(me.state, at) && LEASED && \
                     (ACKED(at + 1) || !KEEP(ACK_WAIT)))
#define REPEATS(p) (me.role == serving && TIMES(me.state, p) && LEASED && \
                    (ACKED(me.position) || !KEEP(REPEAT_WAIT)))

/* What member m does by itself. */
proctype node(byte m) {
    do
    :: d_step { TAKES(0); apply(0) }
    :: d_step { TAKES(1) && sent; apply(1) }

    /* The reply to a record's push. It stands for repeats and pulls that waited for it too. */
    :: d_step {
        ANSWERS(0);
        acknowledge(RECORD(me.state, 0) - 1);
        GOAL(PUSH_AFTER_TAKEOVER, me.term > 1 && !me.planned && !me.began_at);
        GOAL(PUSH_AFTER_SWITCHOVER, me.planned && !me.began_at)
    }
    :: d_step { ANSWERS(1); acknowledge(RECORD(me.state, 1) - 1) }

    /* A repeat that is answered at once. */
    :: d_step {
        REPEATS(0);
        acknowledge(0);
        GOAL(REPEAT_AFTER_TAKEOVER, me.term > 1 && !me.planned && me.began_at)
    }
    :: d_step { REPEATS(1); acknowledge(1) }

    /* Promise 9. Only the pulls that must never be answered are followed. */
    :: d_step {
        me.role == serving && !me.outdated && (LACKS(me, 0) || LACKS(me, 1));
        me.outdated = me.position + 1;
        GOAL(OUTDATED_PULL, true)
    }
    :: d_step { me.outdated && ACKED(me.outdated - 1) && LEASED; stale = 1; assert(!stale) }

    /* Its strict form: no new request at all. A missing safeguard has to show real harm. */
    :: d_step {
        !without && me.role == serving && REPLACED && LEASED;
        deposed = 1; assert(!deposed)
    }

    /* The next record comes, or the fill. Those of a lower term are refused. */
    :: d_step {
        me.role == standby && (me.filling || RECORD(stream[me.term], me.position));
        if
        :: me.filling -> me.state = stream[me.term] & (BIT(2 * me.position) - 1)
        :: else ->
            me.state = WITH(me.state, RECORD(stream[me.term], me.position) - 1);
            me.position++
        fi;
        for (i : 0 .. MAX_MEMBERS - 1) {
            if
            :: LEADS(i) && member[i].term == me.term -> member[i].needs[m] = me.position + 1
            :: else
            fi
        }
        me.filling = 0
    }

    /* A reading may be old when it comes, and may skip versions. */
    :: atomic {
        me.role != absent && me.role != heir && me.seen < version;
        do
        :: me.seen + 1 < version -> me.seen++
        :: d_step { read(me.seen + 1) }; break
        od
    }

    /* The failure timeout passes. */
    :: d_step { me.role != absent && me.leases; me.leases = 0 }
    :: d_step { me.late; me.leases = me.leases | me.late; me.late = 0 }

    :: atomic {
        if
        :: d_step { /* Take over. */
            me.role == standby && (LISTED(VIEW) & BIT(m)) && !me.leases;
            wanted = ENTRY(TERM(VIEW) + 1, m, 0, 0)
        }
        :: d_step { /* Swap a standby in. */
            LEADS(m) && me.joining && (CONFIRMS(JOINER, me.join_at) || !KEEP(SWAP_IN_WAIT));
            wanted = ENTRY(me.term, m, LISTED(VIEW) | me.joining, 0)
        }
        :: d_step { /* Swap only to settle a doubt, or to give up on one that is joining. */
            LEADS(m) && (me.role == switching || me.required != LISTED(VIEW));
            wanted = ENTRY(me.term, m, LISTED(VIEW), 0)
        }
        fi;
        swap()
    }
    :: d_step {
        me.role == heir && (!me.leases || PLANNED(VIEW) || !KEEP(TAKEOVER_WAIT));
        me.role = serving;
        me.began_term = me.term; me.began_at = me.position;
        me.term = TERM(VIEW); me.required = LISTED(VIEW); me.planned = PLANNED(VIEW);
        stream[me.term] = me.state;
        check_copies();
        GOAL(TAKEOVER, !me.planned);
        GOAL(SWITCHOVER, me.planned);
        GOAL(REJOINED_SERVES, m == 0 && me.began_term == 2 && version == 3 && !me.planned);
        GOAL(REFILLED_SERVES, m >= nodes && told_in[0] == 1)
    }

    /* A crash and restart, or a wipe. The leases that the old member gave stay, at worst. */
    :: d_step {
        me.role != absent && me.term && members < nodes + restarts;
        step_down();
        me.term = 0; me.position = 0; me.state = 0; me.filling = 0; me.seen = 0;
        j = (KEEP(NEW_MEMBER) -> members : m);
        me.role = absent;
        member[j].role = standby;
        members++;
        member[j].seen = version;
        tidy()
    }
    od
}

#define FOLLOWS (LEADS(m) && other.role == standby && other.term == me.term)

/* What primary m does with member s. */
proctype pair(byte m; byte s) {
    do
    :: d_step { /* Start to fill a spare. */
        LEADS(m) && other.role == standby && !other.term;
        other.term = me.term;
        other.position = me.position;
        other.filling = me.position > 0;
        me.needs[s] = !other.filling
    }
    :: d_step { /* Take a copy back as it is. Any other has to be wiped first. */
        LEADS(m) && other.role == standby && other.term && other.term < me.term &&
        (!other.filling || !KEEP(REJOIN_FILLED)) &&
        (other.term == me.began_term && other.position == me.began_at || !KEEP(REJOIN_CHECK));
        other.term = me.term;
        other.position = me.began_at;
        other.filling = 0;
        me.needs[s] = me.began_at + 1
    }
    :: d_step { /* A heartbeat is acknowledged. */
        FOLLOWS && !(other.leases & BIT(me.term));
        other.leases = other.leases | BIT(me.term);
        other.late = (KEEP(SEND_TIME) -> 0 : BIT(me.term))
    }
    :: d_step { /* Begin to wait for it. */
        LEADS(m) && me.needs[s] && !(me.required & BIT(s)) && !me.joining;
        me.required = me.required | BIT(s);
        me.joining = BIT(s);
        me.join_at = me.position
    }
    :: atomic {
        if
        :: d_step { /* Swap it out. */
            LEADS(m) && (LISTED(VIEW) & BIT(s));
            wanted = ENTRY(me.term, m, LISTED(VIEW) & ~BIT(s), 0)
        }
        :: d_step { /* Switch over to it. */
            LEADS(m) && (LISTED(VIEW) & BIT(s)) && ACKED(me.position);
            wanted = ENTRY(me.term + 1, s, LISTED(VIEW) & ~BIT(s) | BIT(m), 1)
        }
        fi;
        swap()
    }
    od
}

proctype etcd() {
    do
    :: d_step { in_doubt[0]; land(in_doubt[0]); tidy() }
    :: d_step { in_doubt[1]; land(in_doubt[1]); tidy() }
    od
}

#ifdef FROM_ENVIRONMENT
#define SET(variable, name) c_code { variable = atoi(getenv(#name)); }
#else
#define SET(variable, name) variable = name
#endif

init {
    byte m, s;
    atomic {
        SET(without, WITHOUT); SET(reach, REACH); SET(nodes, NODES); SET(standbys, STANDBYS);
        SET(pushes, PUSHES); SET(swaps, SWAPS); SET(doubts, DOUBTS); SET(restarts, RESTARTS);
        assert(standbys < nodes && nodes + restarts <= MAX_MEMBERS && pushes <= MAX_PUSHES &&
               swaps <= MAX_SWAPS && doubts >= 1 && doubts <= MAX_DOUBTS);

        members = nodes;
        for (s : 1 .. nodes - 1) { other.role = standby }
        for (s : 1 .. standbys) {
            other.term = 1;
            me.needs[s] = 1;
            me.required = me.required | BIT(s)
        }
        me.role = serving;
        me.term = 1;
        entry[0] = ENTRY(1, 0, me.required, 0);

        run etcd();
        for (m : 0 .. nodes + restarts - 1) {
            run node(m);
            for (s : 0 .. nodes + restarts - 1) {
                if
                :: s != m -> run pair(m, s)
                :: else
                fi
            }
        }
    }
}
