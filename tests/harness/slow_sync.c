/* With this in LD_PRELOAD, the sync of an exit record lasts while the file $SLOW_SYNC exists. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int fdatasync(int file) {
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/exit.json"))
        while (access(getenv("SLOW_SYNC"), F_OK) == 0)
            usleep(10000);
    return syscall(SYS_fdatasync, file);
}
