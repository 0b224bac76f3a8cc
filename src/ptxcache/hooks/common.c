/* The few things that both libraries need. */
#include "common.h"

#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int status_at(int folder, const char *path, struct stat *status, int flags) {
    return (int)syscall(SYS_newfstatat, folder, path, status, flags);
}

const char *variable(char *const environment[], const char *name) {
    size_t length = strlen(name);
    for (; environment && *environment; environment++)
        if (strncmp(*environment, name, length) == 0 && (*environment)[length] == '=') return *environment + length + 1;
    return NULL;
}

/* AddressSanitizer refuses to start behind a preloaded library. This holds even if a program sets ASAN_OPTIONS. */
const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
