/* Values and gradients of a linear model for all of a rank's clients in one call.
 *
 * problems/linear/blocks.py cuts the rows into blocks, and the blocks into tasks for threads. How a client
 * is cut depends on its own rows alone, and its parts are added in order. So a result has the same
 * bits however the clients are dealt to ranks, and on any number of threads.
 *
 * gradient.c is the Python type, tasks.c deals out the work, and blocks.c does the arithmetic,
 * with losses.h and picked.h.
 */
#ifndef DETMPI_GRADIENT_H
#define DETMPI_GRADIENT_H

#include "kernels.h"

#define LANES 8
#define SCRATCH (1 << 16) /* doubles: all that a 16-bit index reaches */

typedef enum { LOGISTIC, SQUARE } Loss;
typedef struct {
    double weight;
    int is_l2;
} Penalty;

/* All of the rank's rows, as SciPy holds them. Batches are read from here. */
typedef struct {
    Py_ssize_t clients, d;
    const int64_t *offsets; /* client i has the rows from offsets[i] up to offsets[i + 1] */
    const int64_t *starts;
    const int32_t *columns;
    const double *values; /* NULL if all are 1 */
    const double *labels;
    Loss loss;
} Model;

/* A slice's length. Lists have their ones first, and a step of nothing but ones has no values. */
typedef struct {
    int32_t of_ones, with_values;
} Steps;

/* Lists of entries, interleaved in slices of LANES lists that are padded to one length. A sum over
 * each is then LANES independent sums, with no branch and no store. Padding points at a zero. */
typedef struct {
    Py_ssize_t slices;
    const Steps *steps;
    const void *indices, *values;
    int index_bytes, value_bytes; /* 2 or 4; and 4, 8 or, if no values are stored, 0 */
} Sliced;

/* A block's entries, by rows and again by columns. If there are `members`, those two hold patterns
 * (problems/linear/patterns.py), and each row is a list of patterns. */
typedef struct {
    Sliced rows, columns, members;
    const double *scales;   /* a factor of each row, by lane; NULL if all are 1 */
    const int32_t *targets; /* where in the task's gradients each lane of `columns` adds */
    const double *labels;   /* of each row, by lane */
    const uint16_t *owners; /* likewise its client, from the block's first; NULL unless small */
} Sparse;

/* Consecutive rows: some of one client's, or all those of several small clients. */
typedef struct {
    Py_ssize_t client, clients, first, count;
    int opens_task;
    const double *dense; /* the rows; if NULL, see `sparse` */
    Sparse sparse;
} Block;

/* Some clients, each with `batch` of its rows or, if that is 0, with all. */
typedef struct {
    Py_ssize_t count, batch;
    const int64_t *clients, *rows;
} Picks;

/* Add to `gradients` and `values` the mean over a client's rows of one block's part. */
typedef void AddBlock(const Model *, const Block *, const double *x, double *gradients,
                      double *values, double *scratch);
/* Add each picked client's mean gradient. Their points are `x_stride` apart: 0 or d. */
typedef void AddRows(const Model *, const Picks *, const double *x, Py_ssize_t x_stride,
                     double *gradients);
/* Write the penalty's gradient, and return its value. */
typedef double Penalise(Penalty, Py_ssize_t d, const double *x, double *gradient);

typedef struct {
    const char *name;
    AddBlock *add_block; /* needs 2 SCRATCH doubles, and x[d] = 0 */
    AddRows *add_rows, *add_rows_twice; /* the second has two points, and gradients, interleaved */
    Penalise *penalise;
} InstructionSet;

extern const InstructionSet gradient_sets[];

typedef struct Task Task;
typedef struct {
    Model model;
    const InstructionSet *set;
    Py_ssize_t block_count, threads;
    Block *blocks;
    /* The rest is tasks.c's. */
    Py_ssize_t *first_blocks;
    Task *tasks;
    double *x, *penalty_gradient, *spare, *scratch;
} Kernel;

/* What to evaluate: a sample or, if `picks.clients` is NULL, all clients with their `values`. */
typedef struct {
    Penalty penalty;
    enum { SHARED, EACH, PAIR } points; /* one x; one for each client; two, each with gradients */
    const double *x;
    Picks picks;
    double *gradients, *values;
} Request;

int prepare_kernel(Kernel *); /* -1 if memory is short */
void release_kernel(Kernel *);
void evaluate(Kernel *, const Request *);

#endif
