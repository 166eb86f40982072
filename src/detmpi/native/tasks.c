/* Turn a request into tasks, run them on threads, and add up their results. See gradient.h. */
#include "gradient.h"
#include <pthread.h>
#include <stdatomic.h>

#define ENTRIES_A_THREAD 400000 /* starting a thread takes a tenth of their time */
#define MOST_THREADS 1024

/* A client's first task works in the output. Its later ones have a spare row each. */
struct Task {
    Py_ssize_t client, place;  /* `place` is its row in the output */
    const Block *first, *stop; /* NULL for rows that are read from the model */
    int is_later;
    double *gradients, value;
};

typedef struct {
    const Kernel *kernel;
    const Request *request;
    double penalty;
    Py_ssize_t tasks;
    atomic_long next_task, next_thread;
} Call;

static Py_ssize_t scratch_size(const Kernel *k) { return 2 * SCRATCH + k->model.d + LANES; }

int prepare_kernel(Kernel *k)
{
    Py_ssize_t clients = k->model.clients, d = k->model.d, later = 0;
    if (!(k->first_blocks = malloc(clients * sizeof *k->first_blocks)))
        return -1;
    for (Py_ssize_t at = 0, client = 0; at < k->block_count; at++) {
        const Block *b = k->blocks + at;
        later += b->opens_task && b->client < client;
        while (client < b->client + b->clients)
            k->first_blocks[client++] = at;
    }
    k->threads = Py_MAX(1, Py_MIN(k->threads, Py_MIN(clients + later, MOST_THREADS)));
    k->tasks = malloc((clients + later) * sizeof *k->tasks);
    k->x = calloc((2 + later) * d + 1 + k->threads * scratch_size(k), sizeof(double));
    if (!k->tasks || !k->x)
        return -1;
    k->penalty_gradient = k->x + d + 1;
    k->spare = k->penalty_gradient + d;
    k->scratch = k->spare + later * d;
    return 0;
}

void release_kernel(Kernel *k) { free(k->blocks), free(k->first_blocks), free(k->tasks), free(k->x); }

static void run(const Call *call, Task *task, double *scratch)
{
    const Kernel *k = call->kernel;
    const Request *r = call->request;
    const Model *m = &k->model;
    Py_ssize_t clients = task->first ? task->first->clients : 1, bytes = m->d * sizeof(double);
    double *values = r->values && !task->is_later ? r->values + task->place : &task->value;
    const double *x = r->shares_x ? k->x : memcpy(scratch + 2 * SCRATCH, r->x + task->place * m->d, bytes);
    if (task->is_later)
        memset(task->gradients, 0, bytes);
    else if (!r->shares_x)
        k->set->penalise(r->penalty, m->d, x, task->gradients);
    else
        for (Py_ssize_t c = 0; c < clients; c++)
            memcpy(task->gradients + c * m->d, k->penalty_gradient, bytes), values[c] = call->penalty;

    for (const Block *b = task->first; b != task->stop; b++)
        k->set->add_block(m, b, x, task->gradients, values, scratch);
    if (!task->first) {
        Py_ssize_t size = m->offsets[task->client + 1] - m->offsets[task->client];
        k->set->add_rows(m, task->client, r->batch ? r->picks + task->place * r->batch : NULL,
                         r->batch ? r->batch : size, x, task->gradients);
    }
}

static void *work(void *argument)
{
    Call *call = argument;
    double *scratch = call->kernel->scratch + scratch_size(call->kernel) * call->next_thread++;
    for (Py_ssize_t at; (at = call->next_task++) < call->tasks;)
        run(call, call->kernel->tasks + at, scratch);
    return NULL;
}

/* A thread that cannot start leaves its share to the others. */
static void work_on_threads(Call *call, Py_ssize_t wanted)
{
    pthread_t threads[MOST_THREADS];
    int started = 0;
    while (started + 1 < wanted && !pthread_create(threads + started, NULL, work, call))
        started++;
    work(call);
    while (started)
        pthread_join(threads[--started], NULL);
}

/* Returns their number, and the entries that they will read and write. */
static Py_ssize_t make_tasks(Kernel *k, const Request *r, double *entries)
{
    const Model *m = &k->model;
    const Block *end = k->blocks + k->block_count;
    Task *task = k->tasks;
    double *spare = k->spare;
    for (Py_ssize_t place = 0, clients; place < r->count; place += clients) {
        Py_ssize_t client = r->clients ? r->clients[place] : place;
        const Block *b = k->blocks + k->first_blocks[client];
        /* A block of small clients serves all of them or none. */
        int by_rows = r->batch || (r->clients && b->sparse.owners);
        clients = by_rows ? 1 : b->clients;
        int64_t first = m->offsets[client], stop = m->offsets[client + clients];
        double share = r->batch ? (double)r->batch / (stop - first) : 1;
        *entries += clients * m->d / 4 + share * (m->starts[stop] - m->starts[first]);
        *task++ = (Task){client, place, .gradients = r->gradients + place * m->d};
        for (; !by_rows && b < end && b->client == client; task[-1].stop = ++b) {
            if (b->opens_task && b->first > first)
                *task++ = (Task){client, place, .is_later = 1, .gradients = spare}, spare += m->d;
            if (b->opens_task)
                task[-1].first = b;
        }
    }
    return task - k->tasks;
}

void evaluate(Kernel *k, const Request *r)
{
    Py_ssize_t d = k->model.d;
    double entries = 0;
    Call call = {k, r, .tasks = make_tasks(k, r, &entries)};
    if (r->shares_x) {
        memcpy(k->x, r->x, d * sizeof(double));
        call.penalty = k->set->penalise(r->penalty, d, k->x, k->penalty_gradient);
    }
    work_on_threads(&call, Py_MIN(Py_MIN(k->threads, call.tasks), entries / ENTRIES_A_THREAD));
    for (const Task *task = k->tasks; task < k->tasks + call.tasks; task++) {
        if (!task->is_later)
            continue;
        for (Py_ssize_t t = 0; t < d; t++)
            r->gradients[task->place * d + t] += task->gradients[t];
        if (r->values)
            r->values[task->place] += task->value;
    }
}
