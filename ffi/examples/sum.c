// Sums one number from each rank.
//
//   cc sum.c $(pkg-config --cflags --libs verbcore) -o sum
//   mpirun -n 3 ./sum
#include "check.h"

int main(void) {
    verbcore_group *group;
    uint32_t rank, ranks;
    CHECK(verbcore_group_join(NULL, NULL, &group, &error));
    CHECK(verbcore_group_query(group, &rank, &ranks, &error));
    float value = (float)rank + 1;
    CHECK(verbcore_group_all_reduce(group, NULL, &value, 1, VERBCORE_TYPE_F32, VERBCORE_REDUCTION_SUM, &error));
    printf("rank %u of %u has the sum %g\n", (unsigned)rank, (unsigned)ranks, value);
    CHECK(verbcore_group_close(group, &error));
    return 0;
}
