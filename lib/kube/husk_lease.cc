#include "lib/kube/husk_lease.h"
