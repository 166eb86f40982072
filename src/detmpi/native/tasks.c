/* Turn a request into tasks, run them on threads, and add up their results. See gradient.h. */
#include "gradient.h"
#include <pthread.h>
#include <stdatomic.h>

#define ENTRIES_A_THREAD 400000 /* starting a thread takes a tenth of their time */
#define MOST_THREADS 1024
#define PICKED_OUTPUT 1024 /* doubles of a task that picks rows, so that they stay in the cache */
#define WIDEST_PAIR 4096   /* beyond that, interleaving two points costs more than it saves */

/* A client's first task works in the output. Its later ones have a spare row each. */
struct Task {
    Py_ssize_t place, clients; /* its rows of the output */
    const Block *first, *stop; /* NULL if it picks rows from the model */
    int is_later;
    double *gradients, value;
};

typedef struct {
    const Kernel *kernel;
    const Request *request;
    Py_ssize_t tasks;
    double entries; /* that they read and write, roughly */
    double penalty;
    int has_blocks;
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
    Py_ssize_t point = (d <= WIDEST_PAIR ? 2 * d : d) + 1;
    k->x = calloc(2 * point + later * d + k->threads * scratch_size(k), sizeof(double));
    if (!k->tasks || !k->x)
        return -1;
    k->penalty_gradient = k->x + point;
    k->spare = k->penalty_gradient + point;
    k->scratch = k->spare + later * d;
    return 0;
}

void release_kernel(Kernel *k)
{
    free(k->blocks), free(k->first_blocks), free(k->tasks), free(k->x);
}

static Picks picks_of(const Request *r, const Task *task)
{
    const Picks *all = &r->picks;
    const int64_t *rows = all->batch ? all->rows + task->place * all->batch : NULL;
    return (Picks){task->clients, all->batch, all->clients + task->place, rows};
}

static void run(const Call *call, Task *task, double *scratch)
{
    const Kernel *k = call->kernel;
    const Request *r = call->request;
    Py_ssize_t d = k->model.d, x_stride = r->points == EACH ? d : 0;
    const double *x = x_stride ? r->x + task->place * d : k->x;
    double *values = r->values && !task->is_later ? r->values + task->place : &task->value;
    for (Py_ssize_t c = 0; c < task->clients; c++) {
        double *gradient = task->gradients + c * d;
        if (task->is_later)
            memset(gradient, 0, d * sizeof(double));
        else if (x_stride)
            k->set->penalise(r->penalty, d, x + c * d, gradient);
        else
            memcpy(gradient, k->penalty_gradient, d * sizeof(double));
        if (r->values && !task->is_later)
            values[c] = call->penalty;
    }
    if (!task->first) {
        Picks picks = picks_of(r, task);
        k->set->add_rows(&k->model, &picks, x, x_stride, task->gradients);
    } else if (x_stride) /* blocks need the zero after it */
        x = memcpy(scratch + 2 * SCRATCH, x, d * sizeof(double));
    for (const Block *b = task->first; b != task->stop; b++)
        k->set->add_block(&k->model, b, x, task->gradients, values, scratch);
}

/* Side by side, two points cost little more than one. Their bits are those of two requests. */
static void run_pair(const Call *call, const Task *task, double *restrict sums)
{
    const Kernel *k = call->kernel;
    Py_ssize_t d = k->model.d;
    Picks picks = picks_of(call->request, task);
    for (Py_ssize_t c = 0; c < task->clients; c++)
        memcpy(sums + 2 * c * d, k->penalty_gradient, 2 * d * sizeof(double));
    k->set->add_rows_twice(&k->model, &picks, k->x, 0, sums);
    double *restrict first = task->gradients, *restrict second =
                                                  first + call->request->picks.count * d;
    for (Py_ssize_t t = 0; t < task->clients * d; t++)
        first[t] = sums[2 * t], second[t] = sums[2 * t + 1];
}

static void *work(void *argument)
{
    Call *call = argument;
    const Kernel *k = call->kernel;
    double *scratch = k->scratch + scratch_size(k) * call->next_thread++;
    for (Py_ssize_t at; (at = call->next_task++) < call->tasks;)
        if (call->request->points == PAIR)
            run_pair(call, k->tasks + at, scratch);
        else
            run(call, k->tasks + at, scratch);
    return NULL;
}

/* A thread that cannot start leaves its share to the others. */
static void work_on_threads(Call *call)
{
    double wanted =
        Py_MIN(Py_MIN(call->kernel->threads, call->tasks), call->entries / ENTRIES_A_THREAD);
    pthread_t threads[MOST_THREADS];
    int started = 0;
    while (started + 2 <= wanted && !pthread_create(threads + started, NULL, work, call))
        started++;
    work(call);
    while (started)
        pthread_join(threads[--started], NULL);
}

static void make_tasks(Call *call)
{
    const Kernel *k = call->kernel;
    const Model *m = &k->model;
    const Picks *picks = &call->request->picks;
    const Block *end = k->blocks + k->block_count;
    Task *task = k->tasks;
    double *spare = k->spare;
    for (Py_ssize_t place = 0, clients; place < picks->count; place += clients) {
        Py_ssize_t client = picks->clients ? picks->clients[place] : place;
        const Block *b = k->blocks + k->first_blocks[client];
        /* A block of small clients serves all of them or none. */
        int by_rows = picks->batch || (picks->clients && b->sparse.owners);
        clients = by_rows ? 1 : b->clients;
        call->has_blocks |= !by_rows;
        int64_t first = m->offsets[client], stop = m->offsets[client + clients];
        if (k->threads > 1) {
            double share = picks->batch ? (double)picks->batch / (stop - first) : 1;
            call->entries += clients * m->d / 4 + share * (m->starts[stop] - m->starts[first]);
        }
        if (by_rows && place && !task[-1].first && (task[-1].clients + 1) * m->d <= PICKED_OUTPUT) {
            task[-1].clients++;
            continue;
        }
        *task++ = (Task){place, clients, .gradients = call->request->gradients + place * m->d};
        for (; !by_rows && b < end && b->client == client; task[-1].stop = ++b) {
            if (b->opens_task && b->first > first)
                *task++ = (Task){place, 1, .is_later = 1, .gradients = spare}, spare += m->d;
            if (b->opens_task)
                task[-1].first = b;
        }
    }
    call->tasks = task - k->tasks;
}

static void interleave_pair(Kernel *k, const Request *r)
{
    Py_ssize_t d = k->model.d;
    for (int point = 0; point < 2; point++) {
        k->set->penalise(r->penalty, d, r->x + point * d, k->scratch);
        for (Py_ssize_t t = 0; t < d; t++)
            k->x[2 * t + point] = r->x[point * d + t],
                         k->penalty_gradient[2 * t + point] = k->scratch[t];
    }
}

void evaluate(Kernel *k, const Request *r)
{
    Py_ssize_t d = k->model.d;
    Call call = {k, r};
    make_tasks(&call);
    if (r->points == PAIR && (call.has_blocks || d > WIDEST_PAIR)) {
        Request one = *r;
        one.points = SHARED;
        for (int point = 0; point < 2; point++, one.x += d, one.gradients += r->picks.count * d)
            evaluate(k, &one);
        return;
    }
    if (r->points == PAIR)
        interleave_pair(k, r);
    if (r->points == SHARED) {
        memcpy(k->x, r->x, d * sizeof(double)), k->x[d] = 0;
        call.penalty = k->set->penalise(r->penalty, d, k->x, k->penalty_gradient);
    }
    work_on_threads(&call);
    for (const Task *task = k->tasks; task < k->tasks + call.tasks; task++) {
        for (Py_ssize_t t = 0; task->is_later && t < d; t++)
            r->gradients[task->place * d + t] += task->gradients[t];
        if (task->is_later && r->values)
            r->values[task->place] += task->value;
    }
}
