/* The functions that start a program, all reduced to one call of `on_start`. */
#include "starting.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef int Exec(const char *, char *const[], char *const[]);
typedef int Spawn(pid_t *, const char *, const posix_spawn_file_actions_t *, const posix_spawnattr_t *,
                  char *const[], char *const[]);

static Exec *real_execve, *real_execvpe;
static Spawn *real_spawn, *real_spawnp;

/* dlsym is not safe after vfork, so this runs at load. Another library's constructor may need it sooner. */
__attribute__((constructor)) static void find_real_functions(void) {
    if (real_spawnp) return;
    real_execve = (Exec *)dlsym(RTLD_NEXT, "execve");
    real_execvpe = (Exec *)dlsym(RTLD_NEXT, "execvpe");
    real_spawn = (Spawn *)dlsym(RTLD_NEXT, "posix_spawn");
    real_spawnp = (Spawn *)dlsym(RTLD_NEXT, "posix_spawnp");
}

/* These are system calls, since the library's own `stat` and `access` may be watched. */
static bool is_program(const char *path) {
    struct stat status;
    bool is_file = status_at(AT_FDCWD, path, &status, 0) == 0 && S_ISREG(status.st_mode);
    return is_file && syscall(SYS_faccessat, AT_FDCWD, path, X_OK) == 0;
}

const char *find_program(const struct start *start, char found[PATH_MAX], void (*passed_over)(const char *)) {
    const char *file = start->file;
    if (!file) return NULL;
    if (!start->searches || strchr(file, '/')) return is_program(file) ? file : NULL;
    const char *folder = variable(environ, "PATH");
    if (!folder) folder = "/bin:/usr/bin";
    while (folder) {
        size_t length = strcspn(folder, ":");
        if (length + strlen(file) + 2 <= PATH_MAX) {
            char *end = mempcpy(found, folder, length);
            if (length) *end++ = '/';
            strcpy(end, file);
            if (is_program(found)) return found;
            if (passed_over) passed_over(found);
        }
        folder = folder[length] ? folder + length + 1 : NULL;
    }
    return NULL;
}

int start_for_real(const struct start *start) {
    find_real_functions();
    if (!start->spawns) return (start->searches ? real_execvpe : real_execve)(start->file, start->argv, start->environment);
    Spawn *spawn = start->searches ? real_spawnp : real_spawn;
    return spawn(start->pid, start->file, start->actions, start->attributes, start->argv, start->environment);
}

static int exec(const char *file, bool searches, char *const argv[], char *const environment[]) {
    return on_start(&(struct start){.file = file, .searches = searches, .argv = argv, .environment = environment});
}

int execve(const char *path, char *const argv[], char *const environment[]) { return exec(path, false, argv, environment); }
int execvpe(const char *file, char *const argv[], char *const environment[]) { return exec(file, true, argv, environment); }
int execv(const char *path, char *const argv[]) { return exec(path, false, argv, environ); }
int execvp(const char *file, char *const argv[]) { return exec(file, true, argv, environ); }

int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                const posix_spawnattr_t *attributes, char *const argv[], char *const environment[]) {
    return on_start(&(struct start){path, false, argv, environment, true, pid, actions, attributes});
}

int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                 const posix_spawnattr_t *attributes, char *const argv[], char *const environment[]) {
    return on_start(&(struct start){file, true, argv, environment, true, pid, actions, attributes});
}

/* For execl and its kin, whose arguments end with NULL and then, for execle, the environment. */
static int start_listed(const char *file, bool searches, bool has_environment, const char *first, va_list rest) {
    va_list counting;
    va_copy(counting, rest);
    size_t count = 0;
    for (const char *word = first; word; word = va_arg(counting, const char *)) count++;
    va_end(counting);

    char *argv[count + 1];
    argv[0] = (char *)first;
    for (size_t i = 1; i <= count; i++) argv[i] = va_arg(rest, char *);
    return exec(file, searches, argv, has_environment ? va_arg(rest, char **) : environ);
}

#define DEFINE_EXECL(name, searches, has_environment)                           \
    int name(const char *file, const char *first, ...) {                        \
        va_list rest;                                                           \
        va_start(rest, first);                                                  \
        int status = start_listed(file, searches, has_environment, first, rest); \
        va_end(rest);                                                           \
        return status;                                                          \
    }

DEFINE_EXECL(execl, false, false)
DEFINE_EXECL(execle, false, true)
DEFINE_EXECL(execlp, true, false)
