/* A stand-in for libcuda.so.1, compiled against NVIDIA's header. Its cards are those of the stub NVML,
 * whose process lists it keeps, and it obeys CUDA_VISIBLE_DEVICES and, with the key `has_nodes`,
 * any fence round /dev/nvidiaN.
 *
 * The key `cuda_fault` makes it give one kind of wrong answer. Search for `has_fault` to see them.
 * cuda_stub_checkpoint.c has the calls that pause a process, and -DNO_CHECKPOINT leaves them out.
 */
#define _GNU_SOURCE
#include "nvml_stub.c"
#include <cuda.h>
#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>

/* `leaves_at` is the uptime from which NVML no longer lists a process that was moved out. */
struct CUctx_st { int card, slice, busy; unsigned long long bytes; double leaves_at; };

static struct CUctx_st contexts[MOST_CARDS];
static int seen = -1;
static CUcontext current;
static unsigned int *advanced; /* These are the cells that the kernel `advance` last worked on. */

static void become_pausable(void);
static int enter_call(void);
static void leave_call(int *entered);
/* A call that uses the card waits while the process is paused, and a pause waits for the call. */
#define USES_CARD __attribute__((cleanup(leave_call))) int entered = enter_call()

static int has_fault(const char *name) { return lookup("cuda_fault") && !strcmp(value, name); }

static int is_fenced_off(int card) {
    char node[64];
    lookup_of(card, 0, "minor");
    snprintf(node, sizeof node, "/dev/nvidia%s", value);
    return lookup("has_nodes") && open(node, O_RDONLY) < 0 && errno == EPERM;
}

CUresult cuInit(unsigned int flags) {
    if (has_fault("init")) return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
    if (seen >= 0) return seen ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
    struct CUctx_st all[MOST_CARDS * MOST_SLICES];
    int count = 0;
    for (int card = 0; card < words("cards"); card++)
        for (int slice = 0; slice <= MOST_SLICES && !is_fenced_off(card); slice++)
            if (lookup_of(card, slice, "uuid")) {
                int sliced = lookup_of(card, 0, "mig_mode") && number();
                if (sliced == !!slice) all[count++] = (struct CUctx_st){card, slice};
            }
    char *names = has_fault("sees_all") ? NULL : getenv("CUDA_VISIBLE_DEVICES");
    seen = 0;
    for (int n = 0; !names && n < count; n++) contexts[seen++] = all[n];
    for (char *name = names ? strtok(strdup(names), ",") : NULL; name; name = strtok(NULL, ","))
        for (int n = 0; n < count; n++) {
            lookup_of(all[n].card, all[n].slice, "uuid");
            if (*name <= '9' ? atoi(name) == n : !strcmp(name, value)) contexts[seen++] = all[n];
        }
    if (has_fault("order") && seen > 1) all[0] = contexts[0], contexts[0] = contexts[1], contexts[1] = all[0];
    return cuInit(flags);
}

CUresult cuDriverGetVersion(int *version) {
    return *version = lookup("cuda_version") ? atoi(value) : 13000, CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = "CUDA_ERROR_OF_THE_STUB";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) { return *count = seen, CUDA_SUCCESS; }

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    return *device = ordinal, ordinal < seen ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    lookup_of(contexts[device].card, contexts[device].slice, "uuid");
    const char *digits = value + strlen("GPU");
    for (int n = 0; n < 16; n++, digits += 2) sscanf(digits += *digits == '-', "%2hhx", &uuid->bytes[n]);
    return CUDA_SUCCESS;
}

/* Rewrite the device's process list with this process as it is now. Returns how many others are in it. */
static int publish(CUcontext context) {
    char list[LINE] = "";
    unsigned int pid, busy;
    long long mib;
    int others = 0, lock = open(changed_path("cuda"), O_RDONLY | O_CREAT, 0666);
    flock(lock, LOCK_EX);
    if (lookup_of(context->card, context->slice, "compute"))
        for (int position = 0; word(position); position++)
            if (entry(position, &pid, &mib, &busy) && pid != getpid() && ++others)
                sprintf(list + strlen(list), "%.*s ", (int)strcspn(word(position), " "), word(position));
    if (!has_fault("unlisted"))
        store(handle(context->card, context->slice), "compute", "%s%d:%llu:%d:%f", list, getpid(),
              100 + (context->bytes >> 20), context->busy, context->leaves_at);
    close(lock);
    return others;
}

static long long used_by_others(CUcontext context) {
    unsigned int pid, busy;
    long long mib, sum = 0;
    if (lookup_of(context->card, context->slice, "compute"))
        for (int position = 0; word(position); position++)
            if (entry(position, &pid, &mib, &busy) && pid != getpid()) sum += mib;
    return sum;
}

/* Returns whether the process's memory and `more` bytes fit beside what others have on the device. */
static int has_room(CUcontext context, size_t more) {
    long long needed = used_by_others(context) + 100 + ((context->bytes + more) >> 20);
    if (lookup_of(context->card, context->slice, "used_mib")) needed += number();
    return lookup_of(context->card, context->slice, "total_mib") && needed <= (long long)number();
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    *context = &contexts[device];
    become_pausable();
    return publish(*context) && has_fault("one_at_a_time") ? CUDA_ERROR_DEVICE_UNAVAILABLE : CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) { return current = context, CUDA_SUCCESS; }

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    return strstr(image, ".entry scramble") ? CUDA_SUCCESS : CUDA_ERROR_INVALID_PTX;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    return *function = (CUfunction)strdup(name), CUDA_SUCCESS;
}

static void *untouched_memory(size_t size) {
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    USES_CARD;
    if (!has_room(current, size)) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = (CUdeviceptr)untouched_memory(size);
    current->bytes += size;
    if (size >> 20 && has_fault("leak")) store(handle(current->card, current->slice), "leaked", "%zu", size);
    return publish(current), CUDA_SUCCESS;
}

CUresult cuMemsetD8(CUdeviceptr address, unsigned char byte, size_t size) { return CUDA_SUCCESS; }

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    lookup_of(current->card, current->slice, "total_mib");
    *total = number() << 20;
    *free = *total - (used_by_others(current) << 20) - current->bytes - (lookup_of(current->card, current->slice, "leaked") ? number() : 0);
    return CUDA_SUCCESS;
}

/* A long kernel shows as work for as long as it runs. A short one is computed. `advance` goes on from
 * what the cells hold, as a training does, so its process shows as working from then on. */
CUresult cuLaunchKernel(CUfunction function, unsigned int blocks, unsigned int y, unsigned int z,
                        unsigned int threads, unsigned int ty, unsigned int tz, unsigned int shared,
                        CUstream stream, void **arguments, void **extra) {
    unsigned int *cells = *(unsigned int **)arguments[0], rounds = *(unsigned int *)arguments[1];
    USES_CARD;
    if (has_fault("crash")) abort();
    if (!strcmp((char *)function, "advance")) {
        if (!current->busy) current->busy = 97, publish(current);
        advanced = cells;
        for (unsigned int index = 0; index < blocks * threads; index++)
            for (unsigned int round = 0; round < rounds; round++) cells[index] = cells[index] * 1664525 + index + 1;
        return CUDA_SUCCESS;
    }
    if (rounds > 1000) {
        current->busy = has_fault("no_work") ? 0 : 97, publish(current);
        usleep(200000);
        if (!has_fault("never_rests")) current->busy = 0, publish(current);
        return CUDA_SUCCESS;
    }
    for (unsigned int index = 0; index < blocks * threads; index++) {
        cells[index] = index;
        for (unsigned int round = 0; round < rounds; round++) cells[index] = cells[index] * 1664525 + 1013904223;
    }
    cells[7] ^= has_fault("kernel");
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    USES_CARD;
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void *target, CUdeviceptr source, size_t size) {
    USES_CARD;
    return memcpy(target, (void *)source, size), CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *possible, CUdevice one, CUdevice other) {
    return *possible = !has_fault("no_peers"), CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext other, unsigned int flags) {
    return other == current ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult cuCtxDisablePeerAccess(CUcontext other) { return CUDA_SUCCESS; }

CUresult cuMemcpyPeer(CUdeviceptr target, CUcontext near, CUdeviceptr source, CUcontext far, size_t size) {
    if (!has_fault("copy")) memcpy((void *)target, (void *)source, size);
    return CUDA_SUCCESS;
}

#include "cuda_stub_checkpoint.c"
