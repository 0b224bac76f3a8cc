/* Preloaded into a compiler and all that it starts. It notes what they open, look for and run.
 * The only thing that it changes is that some temporary files are kept.
 *
 *   PTXCACHE_WATCH_LOG        a file that all the processes map. It starts with the number of bytes that are used.
 *   PTXCACHE_WATCH_TEMPORARY  the compile's own temporary folder
 *
 * An event is five texts, each with a NUL: its kind, the process, a path, the working directory if the path is
 * relative, and a detail. watching/trace.py describes the kinds.
 */
#include "notes.h"
#include "starting.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Defines the function that programs know as `name`. With WRAP, `REAL(name)` is libc's own. */
#define REPLACE(type, name, ...)                     \
    type watched_##name(__VA_ARGS__) __asm__(#name); \
    type watched_##name(__VA_ARGS__)
#define WRAP(type, name, ...)                \
    static type (*real_##name)(__VA_ARGS__); \
    REPLACE(type, name, __VA_ARGS__)
#define UNUSED __attribute__((unused))
#define REAL(name) ((__typeof__(real_##name))find_once((void **)&real_##name, #name))

static char *log_start;
static uint64_t log_size;
static char temporary[PATH_MAX];

static void *find_once(void **real, const char *name) {
    if (!*real) *real = dlsym(RTLD_NEXT, name);
    return *real;
}

static void map_log(void) {
    const char *path = variable(environ, "PTXCACHE_WATCH_LOG"), *folder = variable(environ, "PTXCACHE_WATCH_TEMPORARY");
    int file = path && folder ? (int)syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC) : -1;
    if (file < 0) return;
    snprintf(temporary, sizeof temporary, "%s/", folder);
    log_size = (uint64_t)lseek(file, 0, SEEK_END);
    char *start = mmap(NULL, log_size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file, 0);
    log_start = start == MAP_FAILED ? NULL : start;
    close(file);
}

void note_at(const char *kind, int folder, const char *path, const char *detail) {
    int error = errno;
    char process[16], directory[PATH_MAX] = "", link[32];
    if (!log_start) map_log();
    snprintf(process, sizeof process, "%d", getpid());
    if (path[0] && path[0] != '/') {
        snprintf(link, sizeof link, "/proc/self/fd/%d", folder);
        bool is_known = folder == AT_FDCWD ? getcwd(directory, PATH_MAX) != NULL
                                           : syscall(SYS_readlinkat, AT_FDCWD, link, directory, PATH_MAX - 1) > 0;
        if (!is_known) kind = "gap", detail = "its working directory is gone";
    }
    const char *fields[] = {kind, process, path, directory, detail};
    uint64_t size = 0;
    for (int i = 0; i < 5; i++) size += strlen(fields[i]) + 1;
    uint64_t at = log_start ? __atomic_fetch_add((uint64_t *)log_start, size, __ATOMIC_RELAXED) + sizeof at : 0;
    if (at && at + size <= log_size) {
        char *end = log_start + at;
        for (int i = 0; i < 5; i++) end = stpcpy(end, fields[i]) + 1;
    }
    errno = error;
}

static void note(const char *kind, const char *path, const char *detail) { note_at(kind, AT_FDCWD, path, detail); }

/* The compile's own temporary files are no inputs. */
bool is_ignored(const char *path) { return temporary[0] && strncmp(path, temporary, strlen(temporary)) == 0; }

/* Opening files. libc's functions do not call each other by name, so each is wrapped. */

#define WRAP_OPENS(bits)                                                                      \
    WRAP(int, open##bits, const char *path, int flags, ...) {                                 \
        READ_MODE(mode);                                                                      \
        return note_open(REAL(open##bits)(path, flags, mode), AT_FDCWD, path, flags);         \
    }                                                                                         \
    WRAP(int, openat##bits, int folder, const char *path, int flags, ...) {                   \
        READ_MODE(mode);                                                                      \
        return note_open(REAL(openat##bits)(folder, path, flags, mode), folder, path, flags); \
    }                                                                                         \
    WRAP(int, __open##bits##_2, const char *path, int flags) {                                \
        return note_open(REAL(__open##bits##_2)(path, flags), AT_FDCWD, path, flags);         \
    }                                                                                         \
    WRAP(int, __openat##bits##_2, int folder, const char *path, int flags) {                  \
        return note_open(REAL(__openat##bits##_2)(folder, path, flags), folder, path, flags); \
    }                                                                                         \
    WRAP(FILE *, fopen##bits, const char *path, const char *mode) {                           \
        return note_stream(REAL(fopen##bits)(path, mode), path, mode);                        \
    }                                                                                         \
    WRAP(FILE *, freopen##bits, const char *path, const char *mode, FILE *stream) {           \
        return note_stream(REAL(freopen##bits)(path, mode, stream), path, mode);              \
    }
WRAP_OPENS()
WRAP_OPENS(64)

WRAP(void *, opendir, const char *path) { return note_listing(REAL(opendir)(path), path); }

WRAP(int, rename, const char *old, const char *new) {
    note("written", old, "");
    note("written", new, "");
    return REAL(rename)(old, new);
}

/* nvcc's temporary files show what reached the result, so they stay until their folder is removed. */
static bool is_kept(const char *path) {
    const char *suffix = strrchr(path, '.');
    return is_ignored(path) && suffix && (strcmp(suffix, ".ii") == 0 || strcmp(suffix, ".ptx") == 0);
}

WRAP(int, unlink, const char *path) { return is_kept(path) ? 0 : REAL(unlink)(path); }
WRAP(int, remove, const char *path) { return is_kept(path) ? 0 : REAL(remove)(path); }

/* Looking for files. NVIDIA's tools use the `__xstat` family, which dlsym cannot find in every glibc. */

static int look(int folder, const char *path, struct stat *status, int flags) {
    return note_look(status_at(folder, path, status, flags), folder, path);
}

#define WRAP_STATS(bits)                                                                                               \
    REPLACE(int, stat##bits, const char *path, struct stat *status) { return look(AT_FDCWD, path, status, 0); }        \
    REPLACE(int, lstat##bits, const char *path, struct stat *status) {                                                 \
        return look(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);                                                      \
    }                                                                                                                  \
    REPLACE(int, fstatat##bits, int folder, const char *path, struct stat *status, int flags) {                        \
        return look(folder, path, status, flags);                                                                      \
    }                                                                                                                  \
    REPLACE(int, __xstat##bits, UNUSED int version, const char *path, struct stat *status) {                           \
        return look(AT_FDCWD, path, status, 0);                                                                        \
    }                                                                                                                  \
    REPLACE(int, __lxstat##bits, UNUSED int version, const char *path, struct stat *status) {                          \
        return look(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);                                                      \
    }                                                                                                                  \
    REPLACE(int, __fxstatat##bits, UNUSED int version, int folder, const char *path, struct stat *status, int flags) { \
        return look(folder, path, status, flags);                                                                      \
    }
WRAP_STATS()
WRAP_STATS(64)

WRAP(int, statx, int folder, const char *path, int flags, unsigned mask, void *status) {
    return note_look(REAL(statx)(folder, path, flags, mask, status), folder, path);
}
WRAP(int, access, const char *path, int mode) { return note_look(REAL(access)(path, mode), AT_FDCWD, path); }
WRAP(int, eaccess, const char *path, int mode) { return note_look(REAL(eaccess)(path, mode), AT_FDCWD, path); }
WRAP(int, faccessat, int folder, const char *path, int mode, int flags) {
    return note_look(REAL(faccessat)(folder, path, mode, flags), folder, path);
}

/* gcc opens a system header by its real path. The path that it asked for shows how it was found. */
WRAP(char *, realpath, const char *path, char *resolved) {
    char own[PATH_MAX];
    char *real = REAL(realpath)(path, resolved ? resolved : own);
    if (real && strcmp(real, path) != 0) note("resolved", path, real);
    return real && !resolved ? strdup(real) : real;
}

/* A script follows a link with `readlink -f` or `cd -P`, and from then on names only its target. */
WRAP(ssize_t, readlink, const char *path, char *target, size_t size) {
    ssize_t length = REAL(readlink)(path, target, size);
    if (length >= 0 && strncmp(path, "/proc/", 6) != 0) note("followed", path, "");
    return length;
}

WRAP(int, chdir, const char *path) {
    note("followed", path, "");
    return REAL(chdir)(path);
}

/* Variables, the clock, and other machines. */

REPLACE(char *, getenv, const char *name) {
    note("variable", "", name);
    return (char *)variable(environ, name);
}

/* gcc and clang call this only for __DATE__, __TIME__ and __TIMESTAMP__. */
WRAP(struct tm *, localtime, const time_t *when) {
    note("clock", "", "");
    return REAL(localtime)(when);
}

/* Python calls this at its start, for other days than today. */
WRAP(struct tm *, localtime_r, const time_t *when, struct tm *result) {
    if (labs(*when - time(NULL)) < 10) note("clock", "", "");
    return REAL(localtime_r)(when, result);
}

WRAP(int, connect, int socket, const void *address, unsigned size) {
    note("gap", "", "it asked a server");
    return REAL(connect)(socket, address, size);
}

/* Programs. Each one that is launched has to report that it started; a static one never does. */

static void note_passed_over(const char *path) { look(AT_FDCWD, path, &(struct stat){0}, 0); }

int on_start(const struct start *start) {
    char found[PATH_MAX];
    const char *program = find_program(start, found, note_passed_over);
    if (program) note("launched", program, "");
    else if (start->file && strchr(start->file, '/')) note_passed_over(start->file);
    return start_for_real(start);
}

WRAP(int, system, const char *command) {
    note("launched", "/bin/sh", "");
    return REAL(system)(command);
}

WRAP(FILE *, popen, const char *command, const char *mode) {
    note("launched", "/bin/sh", "");
    return REAL(popen)(command, mode);
}

/* The loader also lists the program itself and the kernel's vDSO, which have no path. */
static int note_library(struct dl_phdr_info *library, UNUSED size_t size, void *detail) {
    if (strchr(library->dlpi_name, '/')) note("loaded", library->dlpi_name, detail);
    return 0;
}

/* By its end, a program may have opened more libraries, such as a plug-in or nvlink's libnvvm. */
__attribute__((destructor)) static void note_libraries(void) { dl_iterate_phdr(note_library, ""); }

WRAP(int, dlclose, void *library) {
    note_libraries();
    return REAL(dlclose)(library);
}

__attribute__((constructor)) static void note_start(void) {
    note("started", (const char *)getauxval(AT_EXECFN), "");
    dl_iterate_phdr(note_library, "at the start");
}
