/* Times MPI_Allreduce of floats as `verbcore group` times its own, and prints the same fields.
 * Usage: allreduce BYTES SECONDS */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_CALLS = 1 << 22 };

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int count = argc == 3 ? atoi(argv[1]) / (int)sizeof(float) : 0;
    float *input = calloc(count, sizeof(float)), *output = calloc(count, sizeof(float));
    double *times = calloc(MOST_CALLS, sizeof(double));
    if (count <= 0 || !input || !output || !times) {
        fputs("usage: allreduce BYTES SECONDS, with BYTES that fit in memory\n", stderr);
        return MPI_Abort(MPI_COMM_WORLD, 2);
    }
    for (int i = 0; i < count; i++)
        input[i] = (float)(rank + i % 251);

    /* The first calls make the connections, and touch the pages. */
    for (int call = 0; call < 2; call++)
        MPI_Allreduce(input, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);

    /* Rank 0 says how many calls each batch has, so that all ranks stop together. */
    double seconds = atof(argv[2]), elapsed = 0;
    long calls = 0;
    for (long batch = 1; batch > 0;) {
        double last = MPI_Wtime();
        for (long call = 0; call < batch; call++) {
            MPI_Allreduce(input, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
            double now = MPI_Wtime();
            elapsed += times[calls++] = now - last;
            last = now;
        }
        double room = (seconds - elapsed) * (double)calls / elapsed;
        batch = room < 2.0 * (double)calls ? (long)room : 2 * calls;
        if (calls + batch > MOST_CALLS)
            batch = 0;
        MPI_Bcast(&batch, 1, MPI_LONG, 0, MPI_COMM_WORLD);
    }

    int right = 1;
    for (int i = 0; i < count; i++)
        right &= output[i] == (float)(ranks * (ranks - 1) / 2 + ranks * (i % 251));
    MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    qsort(times, calls, sizeof(double), ascending);
    if (rank == 0)
        printf("{\"verified\":%s,\"latency_us_p50\":%f,\"bytes_per_second\":%f}\n", right ? "true" : "false",
               times[calls / 2] * 1e6, (double)count * sizeof(float) * (double)calls / elapsed);
    free(input), free(output), free(times);
    return MPI_Finalize();
}
