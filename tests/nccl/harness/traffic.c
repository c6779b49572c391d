/* Checked messages, within NCCL's contract. */
#include "harness.h"

#include <pthread.h>
#include <sched.h>

enum { CONNECTIONS = 32, THREADS = 4, DEPTH = 8, SLACK = 33, LARGEST = 64 << 20, UNTOUCHED = 0xee };

/* Step N has a message of each size from the Nth on, as far as its group goes. */
static const size_t SIZES[] = {0, 1, 7, 96, 97, 1023, 4096, 4097, 16385, 65536, 0, 300001};
enum { SMALL_STEPS = sizeof SIZES / sizeof *SIZES, MOST_STEPS = SMALL_STEPS + 2 };

typedef struct {
    int count;
    size_t offsets[GROUP], sizes[GROUP];
    void *requests[GROUP];
} step;

/* One connection's part of the exchange. A sender counts messages within its step too. */
typedef struct {
    end *end;
    int index, steps, posted, posted_parts, done, done_parts;
    step plan[MOST_STEPS];
} flow;

static uint64_t seed_of(const flow *flow, int step, int part) {
    return ((uint64_t)flow->index * MOST_STEPS + step) * GROUP + part;
}

static int tag_of(int part) {
    return part * 1000 - 3000;
}

/* A receive is larger than its message in two steps of three. */
static size_t capacity_of(const flow *flow, int step, int part) {
    return flow->plan[step].sizes[part] + (step % 3 ? SLACK - 1 : 0);
}

static void prepare(flow *flow, bool has_largest) {
    size_t size = 0;
    flow->steps = has_largest ? MOST_STEPS : MOST_STEPS - 1;
    for (int s = 0; s < flow->steps; s++) {
        step *step = &flow->plan[s];
        step->count = s < SMALL_STEPS ? 1 + (flow->index + s) % GROUP : 1;
        for (int part = 0; part < step->count; part++) {
            size_t large = s == SMALL_STEPS ? (1 << 20) + 3 : LARGEST;
            step->sizes[part] = s < SMALL_STEPS ? SIZES[(s + part) % SMALL_STEPS] : large;
            step->offsets[part] = size;
            size += step->sizes[part] + SLACK;
        }
    }
    give_memory(flow->end, size);
    memset(flow->end->memory, UNTOUCHED, size);
}

/* A group's messages leave in the opposite order to its buffers, so only their tags can place them. */
static void advance_sender(flow *flow) {
    end *end = flow->end;
    if (flow->posted < flow->steps && flow->posted < flow->done + DEPTH) {
        step *step = &flow->plan[flow->posted];
        int part = step->count - 1 - flow->posted_parts;
        fill(end->memory + step->offsets[part], step->sizes[part], seed_of(flow, flow->posted, part));
        step->requests[flow->posted_parts++] = send_one(end, step->offsets[part], step->sizes[part], tag_of(part));
        if (part == 0) flow->posted++, flow->posted_parts = 0;
        return;
    }
    step *step = &flow->plan[flow->done];
    int done, sizes[2] = {-1, -1}, part = step->count - 1 - flow->done_parts;
    OK(net->test(step->requests[flow->done_parts], &done, sizes));
    if (!done) return;
    CHECK(sizes[0] == (int)step->sizes[part] && sizes[1] == -1);
    /* NCCL reuses the buffer now. */
    memset(end->memory + step->offsets[part], 0, step->sizes[part]);
    flow->done_parts++;
    if (part == 0) flow->done++, flow->done_parts = 0;
}

static void advance_receiver(flow *flow) {
    end *end = flow->end;
    bool posts = flow->posted < flow->steps && flow->posted < flow->done + DEPTH;
    int s = posts ? flow->posted : flow->done, tags[GROUP], sizes[GROUP + 1], done;
    step *step = &flow->plan[s];
    void *data[GROUP], *regions[GROUP];
    size_t capacities[GROUP];
    for (int part = 0; part < step->count; part++) {
        data[part] = end->address + step->offsets[part], regions[part] = end->region;
        capacities[part] = capacity_of(flow, s, part), tags[part] = tag_of(part);
    }
    if (posts) {
        OK(net_irecv(end->comm, step->count, data, capacities, tags, regions, &step->requests[0]));
        CHECK(step->requests[0] != NULL);
        flow->posted++;
        return;
    }
    sizes[step->count] = -1;
    OK(net->test(step->requests[0], &done, sizes));
    if (!done) return;
    flush(end, step->count, data, sizes, regions);
    CHECK(sizes[step->count] == -1);
    for (int part = 0; part < step->count; part++) {
        const unsigned char *bytes = end->memory + step->offsets[part];
        CHECK(sizes[part] == (int)step->sizes[part] && holds(bytes, step->sizes[part], seed_of(flow, s, part)));
        for (int after = 0; after < SLACK; after++) CHECK(bytes[step->sizes[part] + after] == UNTOUCHED);
    }
    flow->done++;
}

static void *proxy(void *first) {
    for (bool is_busy = true; is_busy; sched_yield()) {
        is_busy = false;
        for (flow *flow = first, *stop = flow + CONNECTIONS / THREADS; flow < stop; flow++) {
            if (flow->done == flow->steps) continue;
            (flow->end->sends ? advance_sender : advance_receiver)(flow);
            is_busy = true;
        }
    }
    return NULL;
}

static void exchange_with(int large_connections) {
    static end ends[CONNECTIONS];
    static flow flows[CONNECTIONS];
    pthread_t threads[THREADS];
    connect_ends(ends, CONNECTIONS);
    for (int i = 0; i < CONNECTIONS; i++) {
        flows[i] = (flow){.end = &ends[i], .index = i};
        prepare(&flows[i], i < large_connections);
    }
    for (int t = 0; t < THREADS; t++)
        CHECK(pthread_create(&threads[t], NULL, proxy, &flows[t * CONNECTIONS / THREADS]) == 0);
    /* NCCL's other thread registers memory on connections that are busy. */
    for (int i = 0; i < CONNECTIONS; i++) {
        end same = {.comm = ends[i].comm};
        give_memory(&same, 4096);
        free_memory(&same);
    }
    for (int t = 0; t < THREADS; t++) CHECK(pthread_join(threads[t], NULL) == 0);
    /* A rank closes when it is done, whether or not its peer is. */
    for (int i = 0; i < CONNECTIONS; i++) close_end(&ends[i]);
}

/* One connection in each direction carries the largest message. */
void exchange(void) {
    if (has_fake()) FAKE(fake_gpu_hold_writes)();
    exchange_with(2);
}

void exchange_all_large(void) {
    exchange_with(CONNECTIONS);
}

enum { PLACE = 5000, MOST_SENDS = MAX_REQUESTS * GROUP };

/* Message N of a tag has its own place, in the sender's memory and in the receiver's. */
static size_t place_of(int number, int tag) {
    return ((size_t)number * GROUP + tag) * PLACE;
}

static void *receive_group(end *end, int number, int count) {
    void *data[GROUP], *regions[GROUP], *request = NULL;
    size_t sizes[GROUP];
    int tags[GROUP];
    for (int tag = 0; tag < count; tag++)
        data[tag] = end->address + place_of(number, tag), sizes[tag] = PLACE, tags[tag] = tag, regions[tag] = end->region;
    OK(net_irecv(end->comm, count, data, sizes, tags, regions, &request));
    return request;
}

static void check_group(end *end, void *request, int number, int count) {
    int sizes[GROUP];
    OK(await_request(request, sizes));
    for (int tag = 0; tag < count; tag++)
        CHECK(sizes[tag] == PLACE - tag && holds(end->memory + place_of(number, tag), PLACE - tag, number * GROUP + tag));
}

static void *offer(end *end, int number, int tag) {
    void *request = NULL;
    fill(end->memory + place_of(number, tag), PLACE - tag, number * GROUP + tag);
    OK(net_isend(end->comm, end->address + place_of(number, tag), PLACE - tag, tag, end->region, &request));
    return request;
}

/* Every request is posted before any is tested, and they are tested last first. */
void full_depth(void) {
    end end;
    void *requests[MOST_SENDS];
    connect_ends(&end, 1);
    give_memory(&end, place_of(MAX_REQUESTS + 1, 0));
    for (int round = 0; round < 3; round++) {
        int count = end.sends ? MOST_SENDS : MAX_REQUESTS;
        /* The sender is first, then the receiver, and then neither. */
        if (round == end.sends) barrier();
        for (int i = 0; i < count; i++)
            CHECK((requests[i] = end.sends ? offer(&end, i / GROUP, i % GROUP) : receive_group(&end, i, GROUP)));
        CHECK((end.sends ? offer(&end, MAX_REQUESTS, 0) : receive_group(&end, MAX_REQUESTS, GROUP)) == NULL);
        if (round == !end.sends) barrier();
        while (count-- > 0) {
            if (end.sends) OK(await_request(requests[count], NULL));
            else check_group(&end, requests[count], count, GROUP);
        }
        memset(end.memory, 0, end.size);
        barrier();
    }
    close_end(&end);
}

/* Two ranks share a connection. One posts all that the plugin takes before the other posts anything,
 * and the receiver has only one receive at a time. */
void running_ahead(void) {
    end end;
    void *ahead[MOST_SENDS], *behind;
    connect_ends(&end, 1);
    give_memory(&end, place_of(MOST_SENDS, 0));
    for (int i = 0; end.sends && i < MOST_SENDS; i++) CHECK((ahead[i] = offer(&end, i, 0)));
    barrier();
    for (int i = 0; i < MOST_SENDS; i++) {
        if (end.sends) {
            while (!(behind = offer(&end, i, 1))) sched_yield();
            OK(await_request(behind, NULL));
        } else {
            check_group(&end, receive_group(&end, i, 2), i, 2);
        }
    }
    for (int i = 0; end.sends && i < MOST_SENDS; i++) OK(await_request(ahead[i], NULL));
    close_end(&end);
}

/* For a capture: 97 bytes. An empty message with no buffer follows. */
void one_message(void) {
    end real;
    int size;
    connect_ends(&real, 1);
    give_memory(&real, 4096);
    if (real.sends) fill(real.memory, 97, 0);
    OK(await_request((real.sends ? send_one : receive_one)(&real, 0, 97, 0), &size));
    CHECK(size == 97 && holds(real.memory, 97, 0));
    end bare = {.comm = real.comm};
    OK(await_request((real.sends ? send_one : receive_one)(&bare, 0, 0, 0), &size));
    CHECK(size == 0);
    close_end(&real);
}

/* A split communicator shares the proxy of its parent, which has been destroyed. */
void outlived_context(void) {
    outlive_context();
    one_message();
}
