/* The stub's calls that pause a process. cuda_stub.c includes it, and cuda.py sets its keys.
 *
 * As with the real driver, a thread in the target does the work, and the caller talks to it through
 * two pipes. So a call hangs while the target is frozen, and is carried out even if its caller dies.
 *
 * CALL is one of NAMES. These keys bring trouble:
 *   CALL_gives=N      the call returns N and has no effect
 *   CALL_leaves=N     the process is in state N after the call
 *   CALL_kills=N      the target dies in the call, of signal N. With 0, it exits
 *   hold_WHEN_CALL=N  from the Nth such call on, it waits `before`, `during` or `after` its work
 *   stale_replies     the reply to a caller that died goes to the next caller
 *   keeps_memory      a checkpoint succeeds, but the card's memory stays in use
 *   corrupts          a restore succeeds, but changes one bit
 * `time_scale` and `ram_scale` multiply the time that a call takes and the host memory that it uses.
 */
#include <poll.h>
#include <sys/stat.h>

enum call { LOCK, CHECKPOINT, RESTORE, UNLOCK, STATE, THREAD };
enum { RUNNING, LOCKED, CHECKPOINTED };
static const char *NAMES[] = {"lock", "checkpoint", "restore", "unlock", "state", "thread"};

struct request { enum call call; int caller, count, initialized; unsigned int timeout_ms; double id; };
struct reply { int result, value; double id; };

static _Atomic int state, calls_inside;
static int restore_failed;
static void *image;
static size_t image_size;

static int enter_call(void) {
    for (;; usleep(20000)) {
        calls_inside++;
        if (state == RUNNING) return 1;
        calls_inside--;
    }
}

static void leave_call(int *entered) { calls_inside--; }

static const char *file_of(int pid, const char *name) {
    char key[64];
    snprintf(key, sizeof key, "pid.%d.%s", pid, name);
    return changed_path(key);
}

static int setting(const char *format, enum call call) {
    char key[64];
    snprintf(key, sizeof key, format, NAMES[call]);
    return lookup(key);
}

static double scale(const char *key) { return lookup(key) ? atof(value) : 1; }

static void append(const char *path, const char *format, ...) {
    int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    fchmod(file, 0666);
    char line[LINE];
    va_list arguments;
    va_start(arguments, format);
    if (write(file, line, vsnprintf(line, sizeof line, format, arguments)) < 0) abort();
    va_end(arguments);
    close(file);
}

static void hold(const char *format, struct request request) {
    for (int said = 0; setting(format, request.call) && request.count >= atoi(value); usleep(20000))
        if (!said++) append(changed_path("cuda_held"), "%d\n", request.caller);
}

static void set_state(int next) {
    append(file_of(getpid(), "states"), "%d\n", state = next);
}

static void take_time(double seconds_a_gib) {
    usleep(1e6 * scale("time_scale") * seconds_a_gib * current->bytes / (1 << 30));
}

static CUresult lock(unsigned int timeout_ms) {
    state = LOCKED;
    for (double began = uptime(); calls_inside; usleep(5000))
        if (timeout_ms && uptime() > began + timeout_ms / 1e3) return set_state(RUNNING), CUDA_ERROR_NOT_READY;
    current->busy = 0, publish(current);
    return set_state(LOCKED), CUDA_SUCCESS;
}

static CUresult checkpoint(void) {
    image_size = 1 + current->bytes * scale("ram_scale");
    memset(image = untouched_memory(image_size), 1, image_size);
    take_time(0.53);
    if (!lookup("keeps_memory")) current->leaves_at = uptime() + scale("time_scale"), publish(current);
    return set_state(CHECKPOINTED), CUDA_SUCCESS;
}

static CUresult restore(void) {
    if (!has_room(current, 0)) return CUDA_ERROR_OUT_OF_MEMORY;
    current->leaves_at = 0, publish(current);
    take_time(0.2);
    munmap(image, image_size);
    if (lookup("corrupts") && advanced) advanced[0] ^= 1;
    return set_state(LOCKED), CUDA_SUCCESS;
}

static CUresult carry_out(struct request request) {
    static const int NEEDS[] = {RUNNING, LOCKED, CHECKPOINTED, LOCKED};
    enum call call = request.call;
    if (call < STATE && state != NEEDS[call]) return CUDA_ERROR_ILLEGAL_STATE;
    int persistent = lookup_of(current->card, 0, "persistence") && number();
    if (call == RESTORE && !request.initialized && !persistent) return CUDA_ERROR_NOT_INITIALIZED;
    if (call == RESTORE && restore_failed) return CUDA_ERROR_OPERATING_SYSTEM;
    hold("hold_during_%s", request);
    if (setting("%s_kills", call)) {
        if (atoi(value)) kill(getpid(), atoi(value)), pause();
        _exit(1);
    }
    CUresult result = setting("%s_gives", call) ? atoi(value)
                      : call == LOCK            ? lock(request.timeout_ms)
                      : call == CHECKPOINT      ? checkpoint()
                      : call == RESTORE         ? restore()
                                                : CUDA_SUCCESS;
    if (call == UNLOCK && !result) set_state(RUNNING);
    if (call == RESTORE && result) restore_failed = 1;
    if (setting("%s_leaves", call)) set_state(atoi(value));
    return result;
}

static int pipes[2];

static void *serve(void *unused) {
    for (struct request request; read(pipes[0], &request, sizeof request) == sizeof request;) {
        struct reply reply = {.result = carry_out(request), .id = request.id};
        reply.value = request.call == THREAD ? gettid() : state;
        if (write(pipes[1], &reply, sizeof reply) < 0) break;
    }
    return NULL;
}

static void become_pausable(void) {
    if (pipes[0]) return;
    current = current ?: contexts;
    unlink(file_of(getpid(), "states"));
    for (int n = 1; n >= 0; n--) {
        const char *path = file_of(getpid(), n ? "replies" : "requests");
        unlink(path), mkfifo(path, 0666);
        pipes[n] = open(path, O_RDWR | O_CLOEXEC);
    }
    set_state(RUNNING);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_create(&(pthread_t){0}, NULL, serve, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

#ifndef NO_CHECKPOINT
/* Adds the call to the list of calls, and returns how many of its kind the list has. */
static int record(enum call call, int pid) {
    append(changed_path("cuda_calls"), "%s %d\n", NAMES[call], pid);
    FILE *file = fopen(changed_path("cuda_calls"), "r");
    int count = 0;
    for (char name[32]; fscanf(file, "%31s %*d", name) == 1;) count += !strcmp(name, NAMES[call]);
    fclose(file);
    return count;
}

static struct reply exchange(int pid, struct request request) {
    int to = open(file_of(pid, "requests"), O_RDWR | O_CLOEXEC);
    struct pollfd from = {open(file_of(pid, "replies"), O_RDWR | O_NONBLOCK | O_CLOEXEC), POLLIN};
    struct reply reply = {CUDA_ERROR_INVALID_VALUE}, got;
    if (is_alive(pid) && write(to, &request, sizeof request) == sizeof request)
        for (reply.result = CUDA_ERROR_OPERATING_SYSTEM; poll(&from, 1, 50) > 0 || is_alive(pid);)
            if (read(from.fd, &got, sizeof got) == sizeof got && (got.id == request.id || lookup("stale_replies"))) {
                reply = got;
                break;
            }
    close(to), close(from.fd);
    return reply;
}

/* `options` has 64 bytes, of which only the timeout of a lock may be set. */
static CUresult call(enum call call, int pid, const void *options, int *out) {
    struct request request = {call, getpid(), record(call, pid), seen >= 0, .id = uptime()};
    for (int n = call == LOCK ? 4 : 0; options && n < 64; n++)
        if (((const char *)options)[n]) return CUDA_ERROR_INVALID_VALUE;
    if (call >= STATE && !out) return CUDA_ERROR_INVALID_VALUE;
    if (lookup("cuda_version") && atoi(value) < 12080) return CUDA_ERROR_NOT_SUPPORTED;
    if (call == LOCK && options) request.timeout_ms = *(const unsigned int *)options;
    hold("hold_before_%s", request);
    struct reply reply = exchange(pid, request);
    hold("hold_after_%s", request);
    if (out && !reply.result) *out = reply.value;
    return reply.result;
}

CUresult cuCheckpointProcessLock(int pid, CUcheckpointLockArgs *args) { return call(LOCK, pid, args, NULL); }
CUresult cuCheckpointProcessCheckpoint(int pid, CUcheckpointCheckpointArgs *args) { return call(CHECKPOINT, pid, args, NULL); }
CUresult cuCheckpointProcessRestore(int pid, CUcheckpointRestoreArgs *args) { return call(RESTORE, pid, args, NULL); }
CUresult cuCheckpointProcessUnlock(int pid, CUcheckpointUnlockArgs *args) { return call(UNLOCK, pid, args, NULL); }
CUresult cuCheckpointProcessGetState(int pid, CUprocessState *out) { return call(STATE, pid, NULL, (int *)out); }
CUresult cuCheckpointProcessGetRestoreThreadId(int pid, int *out) { return call(THREAD, pid, NULL, out); }
#endif
