/* NCCL's network interface, versions 8 to 12, declared apart from the plugin's own declarations. */
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef enum {
    SUCCESS, CUDA_ERROR, SYSTEM_ERROR, INTERNAL_ERROR, INVALID_ARGUMENT, INVALID_USAGE, REMOTE_ERROR
} result;
enum { HANDLE_SIZE = 128, MAX_REQUESTS = 32, PTR_HOST = 1, PTR_CUDA = 2, PTR_DMABUF = 4, LOG_WARN = 2, LOG_INFO = 3 };

typedef void (*logger)(int level, unsigned long flags, const char *file, int line, const char *format, ...);
typedef struct { int traffic_class; } config;

#define CARD_FIELDS char *name; char *pci_path; uint64_t guid; int ptr_support; int reg_is_global;
#define LINK_FIELDS int speed; int port; float latency; int max_comms; int max_recvs; int device_type; int device_version;
#define V9_FIELDS(merged) \
    CARD_FIELDS int force_flush; LINK_FIELDS \
    struct { int ndevs; int devs[merged]; } virtual; size_t max_p2p_bytes; size_t max_coll_bytes;

typedef struct { CARD_FIELDS LINK_FIELDS } properties_v8;
typedef struct { V9_FIELDS(4) } properties_v9;
typedef struct { V9_FIELDS(4) int max_multi_request_size; } properties_v11;
typedef struct { V9_FIELDS(8) int max_multi_request_size; int16_t rail_id; int16_t plane_id; } properties_v12;

/* Each version's table has these entries in this order, and ends after the last one that it has. */
typedef struct {
    const char *name;
    union {
        result (*v8)(logger);
        result (*v10)(logger, void *profiler);
        result (*v11)(void **context, uint64_t id, config *, logger, void *profiler);
    } init;
    result (*devices)(int *count);
    result (*get_properties)(int device, void *properties);
    union {
        result (*v8)(int device, void *handle, void **listener);
        result (*v11)(void *context, int device, void *handle, void **listener);
    } listen;
    union {
        result (*v8)(int device, void *handle, void **comm, void **offload);
        result (*v10)(int device, config *, void *handle, void **comm, void **offload);
        result (*v11)(void *context, int device, void *handle, void **comm, void **offload);
    } connect;
    result (*accept)(void *listener, void **comm, void **offload);
    result (*reg_mr)(void *comm, void *data, size_t size, int type, void **region);
    result (*reg_mr_dma_buf)(void *comm, void *data, size_t size, int type, uint64_t offset, int fd, void **region);
    result (*dereg_mr)(void *comm, void *region);
    union {
        result (*v8)(void *comm, void *data, int size, int tag, void *region, void **request);
        result (*v9)(void *comm, void *data, size_t size, int tag, void *region, void **request);
        result (*v10)(void *comm, void *data, size_t size, int tag, void *region, void *profiled, void **request);
    } isend;
    union {
        result (*v8)(void *comm, int n, void **data, int *sizes, int *tags, void **regions, void **request);
        result (*v9)(void *comm, int n, void **data, size_t *sizes, int *tags, void **regions, void **request);
        result (*v10)(void *comm, int n, void **data, size_t *sizes, int *tags, void **regions, void **profiled,
                      void **request);
    } irecv;
    result (*iflush)(void *comm, int n, void **data, int *sizes, void **regions, void **request);
    result (*test)(void *request, int *done, int *sizes);
    result (*close_send)(void *comm);
    result (*close_recv)(void *comm);
    result (*close_listen)(void *listener);
    void *get_device_mr;
    void *irecv_consumed;
    /* Since version 9. */
    void *make_virtual_device;
    /* Since version 11. */
    result (*finalize)(void *context);
    void *set_net_attr;
} table;
