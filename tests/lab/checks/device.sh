# shellcheck shell=bash
# The device over rdma-core, on rxe.

check 'every object and operation' at right 'verbcore-lab operations'
check 'failed completions and refused calls' at right 'verbcore-lab failures'
check 'completion events and asynchronous events' at right 'verbcore-lab events'
check 'fork' at right 'verbcore-lab fork'
