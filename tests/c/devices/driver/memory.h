// Regions, and a DMA engine that does not see the processor's cache.
#ifndef MEMORY_H
#define MEMORY_H

#include "adapter.h"

// Callbacks of `verbcore_driver`.
verbcore_result mr_register(void *context, verbcore_mr mr, verbcore_pd pd, void *start, size_t length,
                            uint32_t access, verbcore_remote *remote);
verbcore_result mr_deregister(void *context, verbcore_mr mr);
void synchronise(void *context, const verbcore_sge *range, bool for_hardware);

scatter_list list_copy(const verbcore_sge *sges, size_t count);

// A region may have been deregistered since the list was posted, so ask this before any DMA.
bool list_is_mapped(const adapter *self, const scatter_list *list);

void dma_gather(const adapter *self, const scatter_list *list, uint8_t *into);
void dma_scatter(adapter *self, const scatter_list *list, size_t skip, const uint8_t *from, size_t length);

// The bytes that a peer names, or NULL if its key, range, domain or right is wrong.
uint8_t *dma_translate(adapter *self, verbcore_remote remote, size_t length, uint32_t pd, uint32_t right);

#endif
