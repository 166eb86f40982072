/* AddRows, for any rows as SciPy holds them. blocks.c includes this file twice: a
 * NUMBER is one double, or two for two points side by side. NAMED gives each copy its names. */

#define ENTRY(at) (has_values ? values[at] : 1)

INLINE NUMBER NAMED(row_product)(const int32_t *columns, const double *values, int has_values,
                                 int64_t at, int64_t stop, const NUMBER *x)
{
    NUMBER even = {0}, odd = {0};
    for (; at + 4 <= stop; at += 4) {
        even += ENTRY(at) * x[columns[at]], odd += ENTRY(at + 1) * x[columns[at + 1]];
        even += ENTRY(at + 2) * x[columns[at + 2]], odd += ENTRY(at + 3) * x[columns[at + 3]];
    }
    if (at + 2 <= stop)
        even += ENTRY(at) * x[columns[at]], odd += ENTRY(at + 1) * x[columns[at + 1]], at += 2;
    if (at < stop)
        even += ENTRY(at) * x[columns[at]];
    return even + odd;
}

INLINE void NAMED(add_row)(const int32_t *columns, const double *values, int has_values, int64_t at,
                           int64_t stop, NUMBER slope, NUMBER *restrict out)
{
#define ADD(at) out[columns[at]] += ENTRY(at) * slope
    for (; at + 4 <= stop; at += 4)
        ADD(at), ADD(at + 1), ADD(at + 2), ADD(at + 3);
    if (at + 2 <= stop)
        ADD(at), ADD(at + 1), at += 2;
    if (at < stop)
        ADD(at);
}

/* A tile runs across clients, so that a batch of one row is no slower for each row. */
INLINE void NAMED(add_rows)(const Model *m, int has_values, const Picks *p, const double *x,
                            Py_ssize_t x_stride, double *gradients)
{
    const Py_ssize_t width = sizeof(NUMBER) / sizeof(double);
    const int32_t *columns = m->columns;
    const double *values = m->values;
    for (Py_ssize_t place = 0, done = 0; place < p->count;) {
        PickedRow rows[PICKED_TILE];
        NUMBER slopes[PICKED_TILE + LANES], labels[PICKED_TILE + LANES], zero = {0};
        Py_ssize_t count = 0;
        while (count < PICKED_TILE && place < p->count) {
            const int64_t *bounds = m->offsets + p->clients[place];
            Py_ssize_t size = p->batch ? p->batch : bounds[1] - bounds[0];
            for (double weight = 1.0 / size; done < size && count < PICKED_TILE; done++, count++) {
                Py_ssize_t row = bounds[0] + (p->batch ? p->rows[place * size + done] : done);
                rows[count] = (PickedRow){row, .place = place, .weight = weight};
                __builtin_prefetch(m->starts + row), __builtin_prefetch(m->labels + row);
            }
            if (done == size)
                place++, done = 0;
        }
        for (Py_ssize_t i = 0; i < count; i++) { /* apart, so that the cache misses overlap */
            int64_t row = rows[i].row, start = m->starts[row], stop = m->starts[row + 1];
            rows[i].start = start, rows[i].stop = stop, labels[i] = zero + m->labels[row];
            __builtin_prefetch(columns + start), __builtin_prefetch(columns + stop - 1);
            if (has_values)
                __builtin_prefetch(values + start), __builtin_prefetch(values + stop - 1);
        }
        for (Py_ssize_t i = count; i < count + LANES; i++)
            slopes[i] = labels[i] = zero;
        for (Py_ssize_t i = 0; i < count; i++)
            slopes[i] = NAMED(row_product)(columns, values, has_values, rows[i].start, rows[i].stop,
                                           (const NUMBER *)x + rows[i].place * x_stride);
        Losses unused;
        link_rows(m->loss, count * width, (double *)slopes, (double *)labels, 1, &unused);
        for (Py_ssize_t i = 0; i < count; i++)
            NAMED(add_row)(columns, values, has_values, rows[i].start, rows[i].stop,
                           slopes[i] * rows[i].weight, (NUMBER *)gradients + rows[i].place * m->d);
    }
}

#undef NUMBER
#undef NAMED
