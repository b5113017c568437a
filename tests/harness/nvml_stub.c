/* A stand-in for libnvidia-ml.so.1, compiled against NVIDIA's header so that the signatures and
 * struct layouts are the real ones.
 *
 * Every call reads its answer from the file $NVML_STUB (or /etc/nvml-stub), whose lines are
 * `key=value`. The keys of a card start with `C.`, and those of its slices with `C.S.`. A key that
 * is absent is a reading that the card lacks. driver.py writes the file.
 *
 * nvml_stub_mig.c keeps what its calls change in the folder $NVML_STUB.d, a file for each key.
 *
 * With -DOLD_DRIVER the calls that newer drivers added are missing. -DDRIVER_470 also lacks the _v3
 * process calls, and -DDRIVER_535 writes the longer process entries of 535.43 to 535.98.
 *
 * With the key `follows_processes`, a card's memory and utilisation include those of its processes.
 */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <fcntl.h>
#include <nvml.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#define TRY(call) do { nvmlReturn_t result = (call); if (result) return result; } while (0)

enum { MOST_CARDS = 16, MOST_SLICES = 7, LINE = 4096 };
struct nvmlDevice_st { int card, slice; /* 0 is the card itself; slices count from 1 */ };
struct nvmlEventSet_st { int delivered; };

static struct nvmlDevice_st devices[MOST_CARDS][MOST_SLICES + 1];
static int registered[MOST_CARDS];
static __thread char value[LINE];

static const char *stub_path(void) { return getenv("NVML_STUB") ?: "/etc/nvml-stub"; }

static const char *changed_path(const char *key) {
    static __thread char path[LINE];
    snprintf(path, sizeof path, "%s.d/%s", stub_path(), key);
    return path;
}

static int lookup(const char *key) {
    FILE *file = fopen(changed_path(key), "r");
    if (file) {
        int filled = fgets(value, sizeof value, file) != NULL;
        fclose(file);
        return filled;
    }
    file = fopen(stub_path(), "r");
    char line[LINE];
    size_t length = strlen(key);
    int found = 0;
    while (file && !found && fgets(line, sizeof line, file))
        if ((found = !strncmp(line, key, length) && line[length] == '=')) {
            line[strcspn(line, "\n")] = 0;
            strcpy(value, line + length + 1);
        }
    if (file) fclose(file);
    return found;
}

static int lookup_of(int card, int slice, const char *name) {
    char key[64];
    if (slice) snprintf(key, sizeof key, "%d.%d.%s", card, slice - 1, name);
    else snprintf(key, sizeof key, "%d.%s", card, name);
    return lookup(key);
}

static nvmlReturn_t trouble(int card) {
    while (lookup_of(card, 0, "hang")) usleep(20000);
    if (lookup_of(card, 0, "crash")) raise(SIGKILL);
    return lookup_of(card, 0, "error") ? atoi(value) : NVML_SUCCESS;
}

static nvmlReturn_t fetch(nvmlDevice_t device, const char *name) {
    TRY(trouble(device->card));
    if (lookup_of(device->card, device->slice, name))
        return !strcmp(value, "broken")  ? NVML_ERROR_UNKNOWN
               : !strcmp(value, "slow")  ? NVML_ERROR_TIMEOUT
               : !strcmp(value, "reset") ? NVML_ERROR_RESET_REQUIRED
                                         : NVML_SUCCESS;
    return device->slice ? NVML_ERROR_INVALID_ARGUMENT : NVML_ERROR_NOT_SUPPORTED;
}

static unsigned long long number(void) { return strtoull(value, NULL, 10); }

/* The position-th word of `value`, or NULL. */
static const char *word(int position) {
    const char *at = value;
    while (position-- && at) at = strchr(at, ' ') ? strchr(at, ' ') + 1 : NULL;
    return at && *at ? at : NULL;
}

static int words(const char *key) {
    int count = 0;
    if (lookup(key)) while (word(count)) count++;
    return count;
}

static nvmlDevice_t handle(int card, int slice) {
    devices[card][slice] = (struct nvmlDevice_st){card, slice};
    return &devices[card][slice];
}

/* Held by each process that has had a slice's handle, for as long as it lives. */
static int client_lock(void) {
    static int lock = -1;
    return lock < 0 ? lock = open(changed_path("clients"), O_RDONLY | O_CREAT, 0666) : lock;
}

nvmlReturn_t nvmlInitWithFlags(unsigned int flags) {
    while (lookup("hang") || lookup("slow_init")) usleep(20000);
    return lookup("init_error") ? atoi(value) : NVML_SUCCESS;
}
nvmlReturn_t nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }
const char *nvmlErrorString(nvmlReturn_t result) { return "Stub Error"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned int length) {
    lookup("driver");
    snprintf(version, length, "%s", value);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned int *count) {
    while (lookup("hang")) usleep(20000);
    *count = words("cards");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned int index, nvmlDevice_t *device) {
    if (index >= (unsigned)words("cards")) return NVML_ERROR_INVALID_ARGUMENT;
    *device = handle(atoi(word(index)), 0);
    return trouble((*device)->card);
}

#define TEXT(function, key) \
    nvmlReturn_t function(nvmlDevice_t device, char *text, unsigned int length) { \
        TRY(fetch(device, key)); snprintf(text, length, "%s", value); return NVML_SUCCESS; }
#define NUMBER(function, type, key) \
    nvmlReturn_t function(nvmlDevice_t device, type *out) { \
        TRY(fetch(device, key)); *out = number(); return NVML_SUCCESS; }

TEXT(nvmlDeviceGetName, "name")
TEXT(nvmlDeviceGetUUID, "uuid")
NUMBER(nvmlDeviceGetMinorNumber, unsigned int, "minor")
NUMBER(nvmlDeviceGetPowerUsage, unsigned int, "power_mw")
NUMBER(nvmlDeviceGetEnforcedPowerLimit, unsigned int, "power_limit_mw")
NUMBER(nvmlDeviceGetTotalEnergyConsumption, unsigned long long, "energy_mj")
NUMBER(nvmlDeviceGetPersistenceMode, nvmlEnableState_t, "persistence")
NUMBER(nvmlDeviceGetComputeMode, nvmlComputeMode_t, "compute_mode")
NUMBER(nvmlDeviceGetMaxMigDeviceCount, unsigned int, "most_slices")
NUMBER(nvmlDeviceGetGpuInstanceId, unsigned int, "gpu_instance")
NUMBER(nvmlDeviceGetComputeInstanceId, unsigned int, "compute_instance")
NUMBER(nvmlDeviceGetSupportedEventTypes, unsigned long long, "event_types")

#ifdef OLD_DRIVER
NUMBER(nvmlDeviceGetCurrentClocksThrottleReasons, unsigned long long, "clock_reasons")
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor,
                                      unsigned int *temperature) {
    TRY(fetch(device, "temperature"));
    *temperature = number();
    return NVML_SUCCESS;
}
#else
NUMBER(nvmlDeviceGetCurrentClocksEventReasons, unsigned long long, "clock_reasons")
nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t *temperature) {
    if (temperature->version != nvmlTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    TRY(fetch(device, "temperature"));
    temperature->temperature = number();
    return NVML_SUCCESS;
}
#endif

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    TRY(trouble(device->card));
    snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", device->card + 1);
    return NVML_SUCCESS;
}

/* `nvlink` lists the cards that it is linked to. Cards under one `switch` or `socket` are near. */
nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t one, nvmlDevice_t other, nvmlGpuP2PCapsIndex_t kind,
                                    nvmlGpuP2PStatus_t *status) {
    TRY(trouble(other->card));
    *status = NVML_P2P_STATUS_NOT_SUPPORTED;
    if ((kind == NVML_P2P_CAPS_INDEX_NVLINK || kind == NVML_P2P_CAPS_INDEX_READ) && lookup_of(one->card, 0, "nvlink"))
        for (int position = 0; word(position); position++)
            if (atoi(word(position)) == other->card) *status = NVML_P2P_STATUS_OK;
    return NVML_SUCCESS;
}

static int same(nvmlDevice_t one, nvmlDevice_t other, const char *name) {
    if (!lookup_of(one->card, 0, name)) return 0;
    unsigned long long first = number();
    return lookup_of(other->card, 0, name) && number() == first;
}

nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t one, nvmlDevice_t other,
                                                 nvmlGpuTopologyLevel_t *level) {
    TRY(fetch(one, "socket"));
    *level = same(one, other, "switch")   ? NVML_TOPOLOGY_SINGLE
             : same(one, other, "socket") ? NVML_TOPOLOGY_NODE
                                          : NVML_TOPOLOGY_SYSTEM;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCpuAffinity(nvmlDevice_t device, unsigned int size, unsigned long *set) {
    TRY(fetch(device, "cpus"));
    memset(set, 0, size * sizeof *set);
    for (int position = 0; word(position); position++)
        set[atoi(word(position)) / 64] |= 1UL << atoi(word(position)) % 64;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerManagementLimitConstraints(nvmlDevice_t device, unsigned int *least,
                                                          unsigned int *most) {
    TRY(fetch(device, "power_limit_mw"));
    *least = 100000, *most = number();
    return NVML_SUCCESS;
}

static int entry(int position, unsigned int *pid, long long *mib, unsigned int *busy);

static void add_processes(nvmlDevice_t device, unsigned long long *bytes, unsigned int *percent) {
    unsigned int pid, busy;
    long long mib;
    if (lookup("follows_processes") && lookup_of(device->card, device->slice, "compute"))
        for (int position = 0; word(position); position++)
            if (entry(position, &pid, &mib, &busy)) *bytes += mib << 20, *percent |= busy;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    TRY(fetch(device, "total_mib"));
    memory->total = number() << 20;
    TRY(fetch(device, "used_mib"));
    memory->used = number() << 20;
    add_processes(device, &memory->used, &(unsigned int){0});
    memory->reserved = device->slice ? 0 : 400ULL << 20;
    unsigned long long taken = memory->used + memory->reserved;
    memory->free = taken < memory->total ? memory->total - taken : 0;
    return NVML_SUCCESS;
}

/* The first version counts what the driver reserves as used. */
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    nvmlMemory_v2_t newer = {.version = nvmlMemory_v2};
    TRY(nvmlDeviceGetMemoryInfo_v2(device, &newer));
    *memory = (nvmlMemory_t){newer.total, newer.free, newer.used + newer.reserved};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    TRY(fetch(device, "utilization"));
    *rates = (nvmlUtilization_t){.gpu = number()};
    add_processes(device, &(unsigned long long){0}, &rates->gpu);
    rates->memory = fetch(device, "memory_utilization") ? 0 : number();
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t counter, unsigned long long *errors) {
    TRY(fetch(device, "ecc_errors"));
    if (type == NVML_MEMORY_ERROR_TYPE_CORRECTED) TRY(fetch(device, "ecc_corrected"));
    *errors = counter == NVML_VOLATILE_ECC ? number() : 999;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned int *current, unsigned int *pending) {
    TRY(fetch(device, "mig_mode"));
    *current = *pending = number();
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned int index,
                                                 nvmlDevice_t *slice) {
    if (!lookup_of(device->card, index + 1, "uuid")) return NVML_ERROR_NOT_FOUND;
    *slice = handle(device->card, index + 1);
    flock(client_lock(), LOCK_SH);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetAttributes_v2(nvmlDevice_t device, nvmlDeviceAttributes_t *attributes) {
    TRY(fetch(device, "compute_slices"));
    attributes->gpuInstanceSliceCount = attributes->computeInstanceSliceCount = number();
    TRY(fetch(device, "total_mib"));
    attributes->memorySizeMB = number();
    return NVML_SUCCESS;
}

static double uptime(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static const char *about(int pid, const char *name) {
    static __thread char text[LINE];
    snprintf(text, sizeof text, "/proc/%d/%s", pid, name);
    FILE *file = fopen(text, "r");
    if (!file || !fgets(text, sizeof text, file)) *text = 0;
    if (file) fclose(file);
    return text;
}

static int is_alive(int pid) { return *about(pid, "statm") > '0'; }

/* Each word of the key is `pid:MiB:utilisation`, and may end in `:uptime`, when it leaves the list.
 * MiB of -1 is "not available". A process that has ended is left out, as the driver would, and one
 * that is stopped does no work. A negative pid is one in another pid namespace. */
static int entry(int position, unsigned int *pid, long long *mib, unsigned int *busy) {
    int signed_pid;
    double leaves_at = 0;
    sscanf(word(position), "%d:%lld:%u:%lf", &signed_pid, mib, busy, &leaves_at);
    *pid = abs(signed_pid);
    if (*busy && strstr(about(signed_pid, "stat"), ") T ")) *busy = 0;
    return (signed_pid < 0 || is_alive(signed_pid)) && (!leaves_at || uptime() < leaves_at);
}

#ifdef DRIVER_535
typedef struct { nvmlProcessInfo_t info; unsigned long long protected_memory; } process_entry;
nvmlReturn_t nvmlDeviceGetConfComputeMemSizeInfo(nvmlDevice_t device, nvmlConfComputeMemSizeInfo_t *sizes) {
    return NVML_ERROR_NOT_SUPPORTED;
}
#else
typedef struct { nvmlProcessInfo_t info; } process_entry;
#endif

#if !defined(DRIVER_535) && !defined(OLD_DRIVER)
nvmlReturn_t nvmlDeviceGetConfComputeMemSizeInfo(nvmlDevice_t device, nvmlConfComputeMemSizeInfo_t *sizes) {
    return NVML_ERROR_NOT_SUPPORTED;
}
nvmlReturn_t nvmlDeviceGetRunningProcessDetailList(nvmlDevice_t device, nvmlProcessDetailList_t *list) {
    return NVML_ERROR_NOT_SUPPORTED;
}
#endif

static nvmlReturn_t processes(nvmlDevice_t device, const char *key, unsigned int *count,
                              nvmlProcessInfo_t *infos) {
    TRY(trouble(device->card));
    if (lookup_of(device->card, 0, "process_error")) return atoi(value);
    unsigned int room = *count, pid, busy;
    long long mib;
    *count = 0;
    if (!lookup_of(device->card, device->slice, key)) return NVML_SUCCESS;
    for (int position = 0; word(position); position++)
        if (entry(position, &pid, &mib, &busy) && (*count)++ < room)
            ((process_entry *)infos)[*count - 1] = (process_entry){
                {pid, mib < 0 ? (unsigned long long)NVML_VALUE_NOT_AVAILABLE : mib << 20, ~0u, ~0u}};
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

#define PROCESSES(function, key) \
    nvmlReturn_t function(nvmlDevice_t device, unsigned int *count, nvmlProcessInfo_t *infos) { \
        return processes(device, key, count, infos); }

#ifndef DRIVER_470
PROCESSES(nvmlDeviceGetComputeRunningProcesses_v3, "compute")
PROCESSES(nvmlDeviceGetGraphicsRunningProcesses_v3, "graphics")
PROCESSES(nvmlDeviceGetMPSComputeRunningProcesses_v3, "mps")
#endif

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device,
                                             nvmlProcessUtilizationSample_t *samples,
                                             unsigned int *count, unsigned long long since) {
    unsigned int room = samples ? *count : 0, pid, busy;
    long long mib;
    *count = 0;
    if (lookup_of(device->card, 0, "compute"))
        for (int position = 0; word(position); position++)
            if (entry(position, &pid, &mib, &busy) && busy && (*count)++ < room)
                samples[*count - 1] = (nvmlProcessUtilizationSample_t){pid, since + 1, busy, 0, 0, 0};
    return !*count ? NVML_ERROR_NOT_FOUND : *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

/* Each word of `xids` is `card:code`. A set gets those that are added after it was made. */
nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
    *set = malloc(sizeof **set);
    (*set)->delivered = words("xids");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
    TRY(fetch(device, "event_types"));
    if (types & ~number()) return NVML_ERROR_NOT_SUPPORTED;
    registered[device->card] = 1;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned int timeout) {
    while (set->delivered < words("xids")) {
        int card, code;
        sscanf(word(set->delivered++), "%d:%d", &card, &code);
        if (!registered[card]) continue;
        *event = (nvmlEventData_t){handle(card, 0), nvmlEventTypeXidCriticalError, code, ~0u, ~0u};
        return NVML_SUCCESS;
    }
    return NVML_ERROR_TIMEOUT;
}

#include "nvml_stub_mig.c"
#include "nvml_stub_details.c"
