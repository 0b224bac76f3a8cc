/* Preloaded into a compiler and all that it starts. It notes what they open, look for and run, and changes nothing.
 *
 *   PTXCACHE_WATCH_LOG        a file that all the processes map. It starts with the number of bytes that are used.
 *   PTXCACHE_WATCH_TEMPORARY  the compile's own temporary folder
 *
 * An event is five texts, each with a NUL: its kind, the process, a path, the working directory if the path is
 * relative, and a detail. watching/trace.py describes the kinds.
 */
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
static size_t libraries_at_start;

static void *find_once(void **real, const char *name) {
    if (!*real) *real = dlsym(RTLD_NEXT, name);
    return *real;
}

static int status_at(int folder, const char *path, struct stat *status, int flags) {
    return (int)syscall(SYS_newfstatat, folder, path, status, flags);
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

/* `folder` is a descriptor, or AT_FDCWD. */
static void note_at(const char *kind, int folder, const char *path, const char *detail) {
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

static bool is_temporary(const char *path) { return temporary[0] && strncmp(path, temporary, strlen(temporary)) == 0; }

static int note_look(int result, int folder, const char *path) {
    bool is_absent = result < 0 && (errno == ENOENT || errno == ENOTDIR);
    if (path && path[0] && !is_temporary(path)) note_at(is_absent ? "absent" : "present", folder, path, "");
    return result;
}

/* Whether a file is so new that another edit might not change its times. Some file systems count whole seconds. */
static bool is_just_written(const struct stat *status) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double age = (double)(now.tv_sec - status->st_ctim.tv_sec) + (double)(now.tv_nsec - status->st_ctim.tv_nsec) / 1e9;
    return age > -1 && age < (status->st_ctim.tv_nsec ? 0.02 : 2);
}

static uint32_t crc32_of(int file) {
    unsigned char buffer[4096];
    uint32_t crc = ~0u;
    ssize_t count;
    for (off_t at = 0; (count = pread(file, buffer, sizeof buffer, at)) > 0; at += count)
        for (ssize_t i = 0; i < count; i++) {
            crc ^= buffer[i];
            for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
        }
    return ~crc;
}

static int note_open(int file, int folder, const char *path, int flags) {
    struct stat status;
    char state[128];
    if (file < 0 && errno == ENOENT && (flags & O_ACCMODE) == O_RDONLY && !is_temporary(path)) {
        note_at("absent", folder, path, "wanted");
        return file;
    }
    if (file < 0 || flags & O_PATH || is_temporary(path)) return note_look(file, folder, path);
    if (status_at(file, "", &status, AT_EMPTY_PATH) || S_ISDIR(status.st_mode)) return note_look(file, folder, path);
    if ((flags & O_ACCMODE) == O_WRONLY || flags & (O_TRUNC | O_EXCL)) {
        note_at("written", folder, path, "");
    } else if (S_ISREG(status.st_mode)) {
        int length = snprintf(state, sizeof state, "%ju %ju %jd %jd", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino,
                              (intmax_t)status.st_size, (intmax_t)status.st_ctim.tv_sec * 1000000000 + status.st_ctim.tv_nsec);
        if (is_just_written(&status)) snprintf(state + length, sizeof state - (size_t)length, " %u", crc32_of(file));
        note_at("read", folder, path, state);
    } else if (!S_ISCHR(status.st_mode)) {
        note_at("gap", folder, path, "it read from a pipe");
    }
    return file;
}

static FILE *note_stream(FILE *stream, const char *path, const char *mode) {
    if (path) note_open(stream ? fileno(stream) : -1, AT_FDCWD, path, mode[0] == 'r' ? O_RDONLY : O_WRONLY);
    return stream;
}

/* Opening files. libc's functions do not call each other by name, so each is wrapped. */

#define READ_MODE(mode)                                                  \
    va_list rest;                                                        \
    va_start(rest, flags);                                               \
    bool has_mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE; \
    mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;                   \
    va_end(rest)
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

WRAP(void *, opendir, const char *path) {
    void *listing = REAL(opendir)(path);
    if (listing) note("listed", path, "");
    else note_look(-1, AT_FDCWD, path);
    return listing;
}

WRAP(int, rename, const char *old, const char *new) {
    note("written", old, "");
    note("written", new, "");
    return REAL(rename)(old, new);
}

/* nvcc's temporary files show what reached the result, so they stay until their folder is removed. */
static bool is_kept(const char *path) {
    const char *suffix = strrchr(path, '.');
    return is_temporary(path) && suffix && (strcmp(suffix, ".ii") == 0 || strcmp(suffix, ".ptx") == 0);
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

static int count_library(struct dl_phdr_info *library, UNUSED size_t size, void *count) {
    if (++*(size_t *)count > libraries_at_start && libraries_at_start) note("loaded", library->dlpi_name, "");
    return 0;
}

/* Those that the program has opened by itself, such as a plug-in or nvlink's libnvvm. */
__attribute__((destructor)) static void note_libraries(void) { dl_iterate_phdr(count_library, &(size_t){0}); }

WRAP(int, dlclose, void *library) {
    note_libraries();
    return REAL(dlclose)(library);
}

__attribute__((constructor)) static void note_start(void) {
    size_t count = 0;
    dl_iterate_phdr(count_library, &count);
    libraries_at_start = count;
    note("started", (const char *)getauxval(AT_EXECFN), "");
}
