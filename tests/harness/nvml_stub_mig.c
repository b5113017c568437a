/* The stub's calls that make and destroy slices, with an A100-40GB's tables. nvml_stub.c includes it.
 *
 * An instance that starts at slot S of card C is the slice `C.S.`. These keys bring trouble:
 *   fail_CALL=N     that call returns N. For set_mode, N is the activation status
 *   stall_after=N   the Nth change is made, and then its call does not return
 *   clients_block   nothing can be changed while another process has had a slice's handle
 */
#include <stdarg.h>

static const struct profile {
    unsigned position, id, compute, size, most, mib, starts; /* `starts` has a bit for each slot */
    const char *name;
} PROFILES[] = {
    {0, 19, 1, 1, 7, 4864, 0x7f, "1g.5gb"},   {7, 20, 1, 1, 1, 4864, 0x7f, "1g.5gb+me"},
    {9, 15, 1, 2, 4, 9856, 0x55, "1g.10gb"},  {1, 14, 2, 2, 3, 9856, 0x15, "2g.10gb"},
    {2, 9, 3, 4, 2, 19968, 0x11, "3g.20gb"},  {3, 5, 4, 4, 1, 19968, 0x01, "4g.20gb"},
    {4, 0, 7, 8, 1, 40192, 0x01, "7g.40gb"},  {0},
};
static const unsigned COMPUTE_SIZES[] = {1, 2, 3, 4, 7};
/* Neither kind of instance needs more of a handle than a slice's own. */
#define SLICE_OF(instance) ((nvmlDevice_t)(instance))

static const struct profile *by_id(unsigned id) {
    const struct profile *it = PROFILES;
    while (it->name && it->id != id) it++;
    return it->name ? it : NULL;
}

static const struct profile *instance_at(int card, int start) {
    if (!lookup_of(card, start + 1, "profile")) return NULL;
    value[strcspn(value, " ")] = 0;
    const struct profile *it = PROFILES;
    while (strcmp(it->name, value)) it++;
    return it;
}

static const char *path_of(nvmlDevice_t device, const char *name) {
    char key[64];
    if (device->slice) snprintf(key, sizeof key, "%d.%d.%s", device->card, device->slice - 1, name);
    else snprintf(key, sizeof key, "%d.%s", device->card, name);
    return changed_path(key);
}

static void store(nvmlDevice_t device, const char *name, const char *format, ...) {
    char partial[LINE];
    snprintf(partial, sizeof partial, "%s.%d", changed_path("partial"), getpid());
    FILE *file = fopen(partial, "w");
    va_list arguments;
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    fclose(file);
    rename(partial, path_of(device, name));
}

static nvmlReturn_t in_mig_mode(nvmlDevice_t device) {
    TRY(fetch(handle(device->card, 0), "mig_mode"));
    if (!number()) return NVML_ERROR_NOT_SUPPORTED;
    return lookup("not_root") ? NVML_ERROR_NO_PERMISSION : NVML_SUCCESS;
}

static nvmlReturn_t may(const char *call) {
    char key[64];
    snprintf(key, sizeof key, "fail_%s", call);
    return lookup(key) ? atoi(value) : NVML_SUCCESS;
}

static nvmlReturn_t unused(nvmlDevice_t device) {
    unsigned int count = 0;
    if (processes(device, "compute", &count, NULL)) return NVML_ERROR_IN_USE;
    if (!lookup("clients_block")) return NVML_SUCCESS;
    int blocked = flock(client_lock(), LOCK_EX | LOCK_NB);
    flock(client_lock(), LOCK_UN);
    return blocked ? NVML_ERROR_IN_USE : NVML_SUCCESS;
}

static nvmlReturn_t done(const char *call) {
    FILE *file = fopen(changed_path("calls"), "a");
    fprintf(file, "%s ", call);
    fclose(file);
    for (int calls = words("calls"); lookup("stall_after") && atoi(value) == calls;) usleep(20000);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    for (int card = 0; card < MOST_CARDS; card++)
        if (lookup_of(card, 0, "uuid") && !strcmp(value, uuid)) {
            *device = handle(card, 0);
            return trouble(card);
        }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceSetMigMode(nvmlDevice_t device, unsigned int mode, nvmlReturn_t *activation) {
    TRY(fetch(device, "mig_mode"));
    if (lookup("not_root")) return NVML_ERROR_NO_PERMISSION;
    if ((*activation = may("set_mode") ?: unused(device))) return NVML_SUCCESS;
    store(device, "mig_mode", "%u", mode);
    store(device, "utilization", "");
    return done("set_mode");
}

nvmlReturn_t nvmlDeviceGetGpuInstanceProfileInfoV(nvmlDevice_t device, unsigned int position,
                                                  nvmlGpuInstanceProfileInfo_v2_t *info) {
    if (info->version != nvmlGpuInstanceProfileInfo_v2) return NVML_ERROR_INVALID_ARGUMENT;
    TRY(fetch(device, "mig_mode"));
    for (const struct profile *it = PROFILES; it->name; it++)
        if (it->position == position) {
            info->id = it->id, info->sliceCount = it->compute;
            info->instanceCount = it->most, info->memorySizeMB = it->mib;
            snprintf(info->name, sizeof info->name, "MIG %s", it->name);
            return NVML_SUCCESS;
        }
    return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetGpuInstancePossiblePlacements_v2(
    nvmlDevice_t device, unsigned int id, nvmlGpuInstancePlacement_t *found, unsigned int *count) {
    const struct profile *it = by_id(id);
    if (!it) return NVML_ERROR_INVALID_ARGUMENT;
    *count = 0;
    for (unsigned start = 0; start < MOST_SLICES; start++)
        if (it->starts >> start & 1) found[(*count)++] = (nvmlGpuInstancePlacement_t){start, it->size};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuInstances(nvmlDevice_t device, unsigned int id,
                                       nvmlGpuInstance_t *found, unsigned int *count) {
    TRY(in_mig_mode(device));
    if (!by_id(id)) return NVML_ERROR_INVALID_ARGUMENT;
    *count = 0;
    for (int start = 0; start < MOST_SLICES; start++)
        if (instance_at(device->card, start) == by_id(id))
            found[(*count)++] = (nvmlGpuInstance_t)handle(device->card, start + 1);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpuInstanceGetInfo(nvmlGpuInstance_t instance, nvmlGpuInstanceInfo_t *info) {
    nvmlDevice_t slice = SLICE_OF(instance);
    const struct profile *it = instance_at(slice->card, slice->slice - 1);
    if (!it) return NVML_ERROR_INVALID_ARGUMENT;
    *info = (nvmlGpuInstanceInfo_t){
        handle(slice->card, 0), slice->slice, it->id, {slice->slice - 1, it->size}};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceCreateGpuInstanceWithPlacement(nvmlDevice_t device, unsigned int id,
                                                      const nvmlGpuInstancePlacement_t *place,
                                                      nvmlGpuInstance_t *instance) {
    TRY(in_mig_mode(device));
    TRY(may("create_gpu"));
    const struct profile *it = by_id(id), *other;
    if (!it || place->size != it->size || !(it->starts >> place->start & 1))
        return NVML_ERROR_INVALID_ARGUMENT;
    for (unsigned start = 0, alike = 0; start < MOST_SLICES; start++)
        if ((other = instance_at(device->card, start))) {
            int overlaps = start < place->start + it->size && place->start < start + other->size;
            if (overlaps || (alike += other == it) == it->most)
                return NVML_ERROR_INSUFFICIENT_RESOURCES;
        }
    *instance = (nvmlGpuInstance_t)handle(device->card, place->start + 1);
    store(SLICE_OF(*instance), "profile", "%s %u", it->name, it->size);
    return done("create_gpu");
}

nvmlReturn_t nvmlGpuInstanceDestroy(nvmlGpuInstance_t instance) {
    nvmlDevice_t slice = SLICE_OF(instance);
    TRY(may("destroy_gpu"));
    if (lookup_of(slice->card, slice->slice, "uuid")) return NVML_ERROR_IN_USE;
    return unlink(path_of(slice, "profile")) ? NVML_ERROR_INVALID_ARGUMENT : done("destroy_gpu");
}

/* The id of a compute instance profile is ten times its size, so that it is never its position. */
nvmlReturn_t nvmlGpuInstanceGetComputeInstanceProfileInfoV(
    nvmlGpuInstance_t instance, unsigned int position, unsigned int engine,
    nvmlComputeInstanceProfileInfo_v2_t *info) {
    const struct profile *it = instance_at(SLICE_OF(instance)->card, SLICE_OF(instance)->slice - 1);
    if (!it || engine) return NVML_ERROR_INVALID_ARGUMENT;
    if (position > 4 || COMPUTE_SIZES[position] > it->compute) return NVML_ERROR_NOT_SUPPORTED;
    info->sliceCount = COMPUTE_SIZES[position];
    info->id = 10 * info->sliceCount, info->multiprocessorCount = 14 * info->sliceCount;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpuInstanceGetComputeInstances(nvmlGpuInstance_t instance, unsigned int id,
                                                nvmlComputeInstance_t *found, unsigned int *count) {
    nvmlDevice_t slice = SLICE_OF(instance);
    *count = !fetch(slice, "uuid") && !fetch(slice, "compute_slices") && 10 * number() == id;
    found[0] = (nvmlComputeInstance_t)slice;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpuInstanceCreateComputeInstance(nvmlGpuInstance_t instance, unsigned int id,
                                                  nvmlComputeInstance_t *made) {
    nvmlDevice_t slice = SLICE_OF(instance);
    TRY(may("create_compute"));
    const struct profile *it = instance_at(slice->card, slice->slice - 1);
    if (!it || id % 10 || !id || id / 10 > it->compute) return NVML_ERROR_INVALID_ARGUMENT;
    if (!fetch(slice, "uuid")) return NVML_ERROR_INSUFFICIENT_RESOURCES;
    int plain = strcspn(it->name, "+"); /* A compute instance's name has no `+me`. */
    if (id / 10 == it->compute) store(slice, "name", "NVIDIA A100-SXM4-40GB MIG %.*s", plain, it->name);
    else store(slice, "name", "NVIDIA A100-SXM4-40GB MIG %uc.%.*s", id / 10, plain, it->name);
    store(slice, "total_mib", "%u", it->mib);
    store(slice, "used_mib", "13");
    store(slice, "compute_slices", "%u", id / 10);
    store(slice, "gpu_instance", "%d", slice->slice);
    store(slice, "compute_instance", "0");
    const char *form = lookup("follows_processes") ? "MIG-%08d-0000-0000-0000-%012d" : "MIG-%d-%d";
    store(slice, "uuid", form, slice->card, words("calls"));
    *made = (nvmlComputeInstance_t)slice;
    return done("create_compute");
}

nvmlReturn_t nvmlComputeInstanceDestroy(nvmlComputeInstance_t instance) {
    TRY(may("destroy_compute"));
    TRY(unused(SLICE_OF(instance)));
    if (unlink(path_of(SLICE_OF(instance), "uuid"))) return NVML_ERROR_INVALID_ARGUMENT;
    return done("destroy_compute");
}
