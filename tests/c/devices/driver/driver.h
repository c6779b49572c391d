// The adapter as verbcore sees it: its limits, its port and its table of verbs.
#ifndef DRIVER_H
#define DRIVER_H

#include "adapter.h"

// Starts an adapter that is all zeros.
verbcore_driver driver_start(adapter *self);

#endif
