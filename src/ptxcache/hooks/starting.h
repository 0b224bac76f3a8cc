/* starting.c takes the place of every function that starts a program. watch.c defines `on_start`. */
#include "common.h"

#include <limits.h>
#include <spawn.h>

#pragma GCC visibility push(hidden)

struct start {
    const char *file;
    bool searches; /* whether `file` is looked for on PATH */
    char *const *argv;
    char *const *environment;
    /* Only for posix_spawn: */
    bool spawns;
    pid_t *pid;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

/* Gives what the caller's function is to return. It can run between vfork and exec, so it must not allocate. */
int on_start(const struct start *start);

int start_for_real(const struct start *start);

/* The file that would run, or NULL. `passed_over`, if there is one, is told of each place on PATH before it. */
const char *find_program(const struct start *start, char found[PATH_MAX], void (*passed_over)(const char *));

#pragma GCC visibility pop
