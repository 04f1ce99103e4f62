/* NVML's list of processes, with a second one that holds NEIGHBOUR_BYTES. The simulated GPU, which
   this is linked against, answers every other call. */

#include <unistd.h>

struct process {
    unsigned pid;
    unsigned long long used;
    unsigned instances[2];
};

int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, struct process *list) {
    const int too_small = 7;
    unsigned room = *count;
    *count = 2;
    if (room < 2) return too_small;
    list[0] = (struct process){getpid(), 0, {-1, -1}};
    list[1] = (struct process){getpid() + 1, NEIGHBOUR_BYTES, {-1, -1}};
    return 0;
}
