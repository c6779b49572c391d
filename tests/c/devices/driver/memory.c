#include "memory.h"

#include <stdlib.h>
#include <string.h>

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

verbcore_result mr_register(void *context, verbcore_mr mr, verbcore_pd pd, void *start, size_t length,
                            uint32_t access, verbcore_remote *remote) {
    adapter *self = context;
    uint8_t *ram = malloc(length ? length : 1);
    if (!ram) return VERBCORE_ERROR_LIMIT;
    // This is the clean that a new region needs.
    if (length) memcpy(ram, start, length);

    // Keys are not reused, so that of a deregistered region stays wrong.
    uint32_t key = ++self->keys_issued;
    *remote = (verbcore_remote){.address = (uintptr_t)start, .key = key};
    self->regions[mr.index] = (region){.cached = start, .ram = ram, .length = length, .generation = mr.generation,
                                       .pd = pd.index, .access = access, .remote = *remote};
    return VERBCORE_OK;
}

verbcore_result mr_deregister(void *context, verbcore_mr mr) {
    adapter *self = context;
    free(self->regions[mr.index].ram);
    self->regions[mr.index] = (region){0};
    return VERBCORE_OK;
}

void synchronise(void *context, const verbcore_sge *range, bool for_hardware) {
    adapter *self = context;
    region *mr = &self->regions[range->mr.index];
    if (range->length == 0) return;

    // A cache moves whole lines, so the range's neighbours go with it.
    size_t start = range->offset / CACHE_LINE * CACHE_LINE;
    size_t end = smaller((range->offset + range->length + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE, mr->length);
    if (for_hardware) {
        memcpy(mr->ram + start, mr->cached + start, end - start);
    } else {
        memcpy(mr->cached + start, mr->ram + start, end - start);
    }
}

scatter_list list_copy(const verbcore_sge *sges, size_t count) {
    scatter_list list = {.count = count};
    for (size_t i = 0; i < count; i++) {
        list.entries[i] = sges[i];
        list.length += sges[i].length;
    }
    return list;
}

bool list_is_mapped(const adapter *self, const scatter_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        verbcore_mr handle = list->entries[i].mr;
        const region *mr = &self->regions[handle.index];
        if (!mr->ram || mr->generation != handle.generation) return false;
    }
    return true;
}

static uint8_t *ram_of(const adapter *self, const verbcore_sge *sge) {
    return self->regions[sge->mr.index].ram + sge->offset;
}

void dma_gather(const adapter *self, const scatter_list *list, uint8_t *into) {
    for (size_t i = 0; i < list->count; i++) {
        memcpy(into, ram_of(self, &list->entries[i]), list->entries[i].length);
        into += list->entries[i].length;
    }
}

void dma_scatter(adapter *self, const scatter_list *list, size_t skip, const uint8_t *from, size_t length) {
    for (size_t i = 0; i < list->count; i++) {
        const verbcore_sge *sge = &list->entries[i];
        size_t skipped = smaller(skip, sge->length);
        size_t part = smaller(length, sge->length - skipped);
        memcpy(ram_of(self, sge) + skipped, from, part);
        skip -= skipped;
        from += part;
        length -= part;
    }
}

uint8_t *dma_translate(adapter *self, verbcore_remote remote, size_t length, uint32_t pd, uint32_t right) {
    for (region *mr = self->regions; mr < self->regions + MAX_OBJECTS; mr++) {
        if (!mr->ram || mr->remote.key != remote.key) continue;
        // An address below the region wraps to an offset far above it.
        uint64_t offset = remote.address - mr->remote.address;
        bool inside = offset <= mr->length && length <= mr->length - offset;
        return inside && mr->pd == pd && (mr->access & right) ? mr->ram + offset : NULL;
    }
    return NULL;
}
