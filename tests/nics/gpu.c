// WRITEs one byte from peer memory to a dmabuf through the C library, on the fake libibverbs.
#include "../../ffi/examples/check.h"
#include "fake/control.h"

#define ASSERT(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

int main(void) {
    verbcore_device *device;
    verbcore_qp_spec spec = {.size = sizeof spec, .transport = VERBCORE_RC, .send_depth = 1, .max_inline = 64};
    verbcore_qp qp;
    verbcore_endpoint own = VERBCORE_INIT(verbcore_endpoint);
    verbcore_gid_slot source = {.gid = {{[10] = 0xff, 0xff, 192, 0, 2, 1}}, .index = 3};
    CHECK(verbcore_device_open(NULL, &device, &error));
    CHECK(verbcore_pd_create(device, &spec.pd, &error));
    CHECK(verbcore_cq_create(device, 1, &spec.send_cq, &error));
    CHECK(verbcore_qp_create(device, &spec, &qp, &error));
    CHECK(verbcore_qp_describe(device, qp, 1, &source, 7, NULL, &own, &error));
    CHECK(verbcore_qp_connect(device, qp, &own, &own, NULL, &error));

    fake_gpu_memory first = fake_gpu_allocate(4096), second = fake_gpu_allocate(4096);
    verbcore_mr_spec peer = {.size = sizeof peer, .kind = VERBCORE_MEMORY_PEER, .start = first.address, .length = 4096};
    verbcore_mr_spec dmabuf = {
        .size = sizeof dmabuf, .kind = VERBCORE_MEMORY_DMABUF, .descriptor = second.dmabuf, .offset = 100, .length = 8,
        .access = VERBCORE_ACCESS_LOCAL_WRITE | VERBCORE_ACCESS_REMOTE_WRITE, .flags = VERBCORE_MR_RELAXED_ORDERING};
    verbcore_mr from, to;
    CHECK(verbcore_mr_register_with(device, spec.pd, &peer, &from, &error));
    CHECK(verbcore_mr_register_with(device, spec.pd, &dmabuf, &to, &error));
    ASSERT(fake_count("relaxed regions") == 1);

    verbcore_send request = {.opcode = VERBCORE_OP_WRITE, .sges = &(verbcore_sge){from, 5, 1}, .sge_count = 1};
    verbcore_completion completion;
    size_t count;
    first.view[5] = 42;
    CHECK(verbcore_mr_remote(device, to, &request.remote, &error));
    CHECK(verbcore_qp_post_send(device, qp, &request, 1, NULL, &error));
    CHECK(verbcore_cq_wait(device, spec.send_cq, VERBCORE_MS(30000), &completion, 1, &count, &error));
    ASSERT(count == 1 && completion.status == 0 && second.view[100] == 42);

    char byte = 0;
    ASSERT(verbcore_mr_read(device, from, 0, &byte, 1, NULL) == VERBCORE_ERROR_INVALID);
    ASSERT(verbcore_mr_write(device, to, 0, &byte, 1, NULL) == VERBCORE_ERROR_INVALID);
    ASSERT(verbcore_mr_copy(device, from, 0, to, 0, 1, NULL) == VERBCORE_ERROR_INVALID);
    CHECK(verbcore_device_close(device, &error));
    return 0;
}
