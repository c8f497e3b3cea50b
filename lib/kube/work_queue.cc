#include "lib/kube/work_queue.h"
