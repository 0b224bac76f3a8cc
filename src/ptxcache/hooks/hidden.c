/* Starts a process of ours so that the program does not notice: no SIGCHLD, nothing for `wait`, no shared descriptor.
 *
 * `wait` passes over a child that was cloned with no exit signal, but only until that child calls `exec`. So such a
 * child is the go-between that starts the real process. It then leaves, and the process is adopted. Only if the
 * program itself adopts orphans, as a container's first process does, must the go-between stay.
 */
#include "catch.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef SYS_close_range
#define SYS_close_range 436
#endif

enum { STACK_SIZE = 128 << 10, HIGH_NUMBER = 512 };

int move_up(int descriptor) {
    int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, HIGH_NUMBER);
    if (moved < 0) moved = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1); /* the limit is low */
    close(descriptor);
    return moved;
}

struct plan {
    char *const *argv;
    char *const *environment;
    const int *standard;
    bool stays;
    int ready; /* a pipe that the go-between closes once it needs the plan no more */
    pid_t pid;
    int error;
};

static void close_from(int first) {
    struct rlimit limit;
    if (syscall(SYS_close_range, first, ~0u, 0) == 0 || getrlimit(RLIMIT_NOFILE, &limit)) return;
    for (int descriptor = first; (rlim_t)descriptor < limit.rlim_cur && descriptor < 1 << 20; descriptor++) close(descriptor);
}

/* It shares the program's memory, which saves copying that, and borrows the thread-local data of the thread that
 * waits for it. Once that thread has gone on, it makes only system calls that cannot fail, and so never sets `errno`. */
static int go_between(void *argument) {
    struct plan *plan = argument;
    bool stays = plan->stays;
    int copies[3];
    for (int i = 0; i < 3; i++) copies[i] = fcntl(plan->standard[i], F_DUPFD, 4);
    int ready = fcntl(plan->ready, F_DUPFD, 4);
    for (int i = 0; i < 3; i++) dup2(copies[i], i);
    dup3(ready, 3, O_CLOEXEC);
    close_from(4);
    signal(SIGCHLD, SIG_DFL);

    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    pid_t pid = 0;
    plan->error = posix_spawn(&pid, plan->argv[0], NULL, &attributes, plan->argv, plan->environment);
    plan->pid = pid;
    for (int i = 0; i <= 3; i++) syscall(SYS_close, i);
    if (stays && pid) syscall(SYS_wait4, pid, NULL, 0, NULL);
    return 0;
}

static bool adopts_orphans(void) {
    int is_subreaper = 0;
    return getpid() == 1 || (prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper, 0, 0, 0) == 0 && is_subreaper);
}

/* `standard` has the new process's first three descriptors. Returns 0 or an error's number. */
int ptxcache_start_hidden(char *const argv[], char *const environment[], const int standard[3], struct hidden_process *process) {
    int ends[2];
    *process = (struct hidden_process){.stack = malloc(STACK_SIZE)};
    if (!process->stack || pipe2(ends, O_CLOEXEC)) {
        ptxcache_collect_hidden(process);
        return EAGAIN;
    }
    struct plan plan = {argv, environment, standard, adopts_orphans(), ends[1], 0, 0};
    sigset_t all, mask;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &mask); /* the go-between must never run the program's handlers */
    pid_t child = clone(go_between, (char *)process->stack + STACK_SIZE, CLONE_VM | (plan.stays ? 0 : CLONE_VFORK), &plan);
    int error = child < 0 ? errno : 0;
    syscall(SYS_close, ends[1]);
    char byte;
    if (plan.stays) syscall(SYS_read, ends[0], &byte, 1);
    close(ends[0]);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    process->pid = plan.pid;
    process->go_between = child > 0 ? child : 0;
    error = error ? error : plan.error;
    if (error || !plan.stays) ptxcache_collect_hidden(process);
    return error;
}

/* For a process that has ended, or is about to. */
void ptxcache_collect_hidden(struct hidden_process *process) {
    if (process->go_between) TEMP_FAILURE_RETRY(waitpid(process->go_between, NULL, __WCLONE));
    free(process->stack);
    process->go_between = 0;
    process->stack = NULL;
}
