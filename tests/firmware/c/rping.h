// The server's side of rdma-core's rping, for one client at a time.
#pragma once
#include <verbcore.h>

// Any failure in this program's own calls is fatal, and the log hook has already said why.
#define MUST(call) ((call) < 0 ? board_fail(#call) : (void)0)

void rping_start(verbcore_device *device, verbcore_cm *cm);
void rping_handle(uint64_t now, const verbcore_cm_event *event);
// Takes one completion, and returns whether there was one.
bool rping_poll(uint64_t now);
