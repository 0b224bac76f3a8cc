/* Preloaded by `ptxcache run`. When a process starts nvcc or g++, this starts the launcher in its place.
 *
 * Its settings are in the environment that the new program gets:
 *   PTXCACHE_RUN_CATCH     the compilers to catch: "nvcc", "cxx", or both
 *   PTXCACHE_RUN_LAUNCHER  the launcher's command, one word to a line
 *
 * It can run between vfork and exec, so it allocates nothing and changes no global.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_LAUNCHER_WORDS = 16, MOST_ARGUMENTS = 4096 };

typedef int Exec(const char *, char *const[], char *const[]);
typedef int Spawn(pid_t *, const char *, const posix_spawn_file_actions_t *, const posix_spawnattr_t *,
                  char *const[], char *const[]);

static Exec *real_execve, *real_execvpe;
static Spawn *real_spawn, *real_spawnp;

/* What posix_spawn takes besides the program. An exec has none. */
struct spawning {
    pid_t *pid;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

/* dlsym is not safe after vfork, so this runs at load. Another library's constructor may need it sooner. */
__attribute__((constructor)) static void find_real_functions(void) {
    if (real_spawnp) return;
    real_execve = (Exec *)dlsym(RTLD_NEXT, "execve");
    real_execvpe = (Exec *)dlsym(RTLD_NEXT, "execvpe");
    real_spawn = (Spawn *)dlsym(RTLD_NEXT, "posix_spawn");
    real_spawnp = (Spawn *)dlsym(RTLD_NEXT, "posix_spawnp");
}

static const char *variable(char *const environment[], const char *name) {
    size_t length = strlen(name);
    for (; environment && *environment; environment++)
        if (strncmp(*environment, name, length) == 0 && (*environment)[length] == '=') return *environment + length + 1;
    return NULL;
}

static bool is_one_of(const char *word, size_t length, const char *const choices[]) {
    for (; *choices; choices++)
        if (strlen(*choices) == length && strncmp(word, *choices, length) == 0) return true;
    return false;
}

/* The length of a name without a release at its end, as in g++-12 or nvcc-13.0. */
static size_t length_without_release(const char *name) {
    const char *dash = strrchr(name, '-');
    bool has_release = dash && dash[1] && strspn(dash + 1, "0123456789.") == strlen(dash + 1);
    return has_release ? (size_t)(dash - name) : strlen(name);
}

static bool compiles_cxx(char *const argv[]) {
    static const char *const suffixes[] = {".cpp", ".cc", ".cxx", ".C", ".c++", NULL};
    bool has_c = false, has_source = false;
    for (argv++; *argv; argv++) {
        const char *suffix = strrchr(*argv, '.');
        has_c |= strcmp(*argv, "-c") == 0;
        has_source |= suffix && is_one_of(suffix, strlen(suffix), suffixes);
    }
    return has_c && has_source;
}

/* "nvcc", "cxx", or NULL for any other program. */
static const char *compiler_of(const char *file, char *const argv[]) {
    static const char *const nvcc[] = {"nvcc", "nvcc.real", NULL};
    static const char *const gcc[] = {"g++", "c++", "gcc", "cc", NULL};
    const char *slash = strrchr(file, '/');
    const char *name = slash ? slash + 1 : file;
    size_t length = length_without_release(name);
    if (is_one_of(name, length, nvcc)) return "nvcc";
    const char *dash = memrchr(name, '-', length); /* as in x86_64-linux-gnu-g++ */
    const char *last = dash ? dash + 1 : name;
    return is_one_of(last, length - (size_t)(last - name), gcc) && compiles_cxx(argv) ? "cxx" : NULL;
}

static bool is_program(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

/* The file that the real function would run. NULL leaves the error to it. */
static const char *find_program(const char *file, bool searches, char found[PATH_MAX]) {
    if (!searches || strchr(file, '/')) return is_program(file) ? file : NULL;
    for (const char *folder = variable(environ, "PATH"); folder;) {
        size_t length = strcspn(folder, ":");
        if (length + strlen(file) + 2 <= PATH_MAX) {
            char *end = mempcpy(found, folder, length);
            if (length) *end++ = '/';
            strcpy(end, file);
            if (is_program(found)) return found;
        }
        folder = folder[length] ? folder + length + 1 : NULL;
    }
    return NULL;
}

/* Starts the launcher. False if that could not be done; an exec that works does not return. */
static bool start_launcher(const char *compiler, const char *file, bool searches, char *const argv[],
                           char *const environment[], const struct spawning *spawning) {
    char found[PATH_MAX];
    const char *program = find_program(file, searches, found);
    const char *launcher = variable(environment, "PTXCACHE_RUN_LAUNCHER");
    size_t count = 0;
    while (argv[count]) count++;
    if (!program || !launcher || strlen(launcher) > 4 * PATH_MAX || count > MOST_ARGUMENTS) return false;

    char words[strlen(launcher) + 1];
    char *command[MOST_LAUNCHER_WORDS + count + 3];
    size_t used = 0;
    for (char *rest = strcpy(words, launcher); rest && used < MOST_LAUNCHER_WORDS;) command[used++] = strsep(&rest, "\n");
    command[used++] = (char *)compiler;
    command[used++] = (char *)program;
    memcpy(command + used, argv, (count + 1) * sizeof *argv);
    if (!spawning) return real_execve(command[0], command, environment) == 0;
    return real_spawn(spawning->pid, command[0], spawning->actions, spawning->attributes, command, environment) == 0;
}

static int start(const char *file, bool searches, char *const argv[], char *const environment[],
                 const struct spawning *spawning) {
    find_real_functions();
    const char *wanted = variable(environment, "PTXCACHE_RUN_CATCH");
    const char *compiler = wanted && file && argv && argv[0] ? compiler_of(file, argv) : NULL;
    if (compiler && strstr(wanted, compiler) && start_launcher(compiler, file, searches, argv, environment, spawning))
        return 0;
    if (!spawning) return (searches ? real_execvpe : real_execve)(file, argv, environment);
    Spawn *spawn = searches ? real_spawnp : real_spawn;
    return spawn(spawning->pid, file, spawning->actions, spawning->attributes, argv, environment);
}

int execve(const char *path, char *const argv[], char *const environment[]) {
    return start(path, false, argv, environment, NULL);
}

int execvpe(const char *file, char *const argv[], char *const environment[]) {
    return start(file, true, argv, environment, NULL);
}

int execv(const char *path, char *const argv[]) { return start(path, false, argv, environ, NULL); }

int execvp(const char *file, char *const argv[]) { return start(file, true, argv, environ, NULL); }

int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                const posix_spawnattr_t *attributes, char *const argv[], char *const environment[]) {
    return start(path, false, argv, environment, &(struct spawning){pid, actions, attributes});
}

int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                 const posix_spawnattr_t *attributes, char *const argv[], char *const environment[]) {
    return start(file, true, argv, environment, &(struct spawning){pid, actions, attributes});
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
    return start(file, searches, argv, has_environment ? va_arg(rest, char **) : environ, NULL);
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
