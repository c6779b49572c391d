/* An MPI program that checks every word: collectives from one word to 2 MiB, and one-sided access. */

#include <mpi.h>
#include <stdio.h>

enum { MOST = 1 << 19, MOST_RANKS = 8 };
static int input[MOST], output[MOST], rank, ranks;

static void expect(int found, int wanted, const char *what) {
    if (found != wanted) {
        fprintf(stderr, "rank %d has %d in place of %d after %s\n", rank, found, wanted, what);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int index = 0; index < MOST; index++)
        input[index] = index * ranks + rank;

    for (int count = 2; count <= MOST; count *= 8) {
        MPI_Allreduce(input, output, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        for (int index = 0; index < count; index++)
            expect(output[index], index * ranks * ranks + ranks * (ranks - 1) / 2, "an all-reduce");
        int each = count / MOST_RANKS + 1;
        MPI_Alltoall(input, each, MPI_INT, output, each, MPI_INT, MPI_COMM_WORLD);
        for (int index = 0; index < each * ranks; index++)
            expect(output[index], (rank * each + index % each) * ranks + index / each, "an all-to-all");
    }

    MPI_Win window;
    MPI_Win_create(output, sizeof output, sizeof *output, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(input, MOST, MPI_INT, (rank + 1) % ranks, 0, MOST, MPI_INT, window);
    MPI_Win_fence(0, window);
    for (int index = 0; index < MOST; index++)
        expect(output[index], index * ranks + (rank + ranks - 1) % ranks, "a put");
    MPI_Win_free(&window);

    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        printf("%d ranks agree\n", ranks);
    return MPI_Finalize();
}
