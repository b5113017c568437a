/* `train NAME MIB` stands in for a training on the stub libcuda. cuda.py starts it and reads its files.
 *
 * It takes that much of its card, and makes a step every 50 ms until NAME.go exists. Each step goes on
 * from what the card holds, is checked, and adds its uptime to NAME.steps. On SIGTERM it saves, which
 * needs the card. It exits with 3 if a step was wrong, and with 4 if a call of the driver failed.
 */
#include <cuda.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define TRY(call) do { CUresult result = (call); if (result) return printf("%s gave %d\n", #call, result), 4; } while (0)

static const char *name;
static volatile sig_atomic_t asked_to_stop;

static void note_stop(int number) { asked_to_stop = 1; }

static const char *path(const char *suffix) {
    static char text[4096];
    snprintf(text, sizeof text, "%s.%s", name, suffix);
    return text;
}

static void add_line(const char *suffix, const char *format, double number) {
    FILE *file = fopen(path(suffix), "a");
    fprintf(file, format, number);
    fclose(file);
}

int main(int count, char **arguments) {
    name = arguments[1];
    signal(SIGTERM, note_stop);
    CUcontext context;
    CUfunction advance;
    CUdeviceptr cells;
    add_line("pids", "%.0f\n", getpid());
    TRY(cuInit(0));
    TRY(cuDevicePrimaryCtxRetain(&context, 0));
    TRY(cuCtxSetCurrent(context));
    TRY(cuModuleGetFunction(&advance, NULL, "advance"));
    TRY(cuMemAlloc(&cells, (size_t)atoi(arguments[2]) << 20));
    unsigned int rounds = 1, steps = 0, expected = 0, found;
    for (int is_last = 0; !is_last; steps++, usleep(is_last ? 0 : 50000)) {
        is_last = asked_to_stop || !access(path("go"), F_OK);
        struct timespec now;
        TRY(cuLaunchKernel(advance, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&cells, &rounds}, NULL));
        clock_gettime(CLOCK_MONOTONIC, &now);
        TRY(cuMemcpyDtoH(&found, cells, sizeof found));
        if (found != (expected = expected * 1664525 + 1)) return printf("step %u was wrong\n", steps), 3;
        add_line("steps", "%f\n", now.tv_sec + now.tv_nsec / 1e9);
    }
    if (asked_to_stop) add_line("saved", "%.0f\n", steps);
    return printf("trained for %u steps\n", steps), 0;
}
