/* What a test may ask of the fake libibverbs, beside verbs. Find these with dlsym. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

/* How often this process has done something. The names are in device.c. */
long fake_count(const char *name);

/* A GPU's memory. Any touch of `address` by the processor is fatal. The GPU itself has the same bytes at `view`. */
typedef struct {
    unsigned char *address, *view;
    size_t length;
    int dmabuf;
} fake_gpu_memory;
fake_gpu_memory fake_gpu_allocate(size_t length);
/* Afterwards the NIC's touch is fatal too. */
void fake_gpu_free(fake_gpu_memory memory);
/* From now on the NIC's writes to a GPU stay on PCIe until it next reads from one. */
void fake_gpu_hold_writes(void);
