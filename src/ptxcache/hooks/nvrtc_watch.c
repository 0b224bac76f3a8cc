/* Watches NVRTC or nvJitLink while it works in the program's own process.
 *
 * nvrtc_redirect.c puts these functions into the library's own table of imports, so no other code goes through them.
 * An event has the five texts that watch.c writes. watching/libraries.py watches the same functions in a worker.
 */
#include "catch.h"
#include "notes.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct watch *watches;
static __thread struct watch *own_watch;

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void release_lock(void) { pthread_mutex_unlock(&lock); }
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(take_lock, release_lock, release_lock); }

void start_watching(struct watch *watch) {
    take_lock();
    watch->next = watches;
    watches = own_watch = watch;
    release_lock();
}

void stop_watching(struct watch *watch) {
    take_lock();
    struct watch **link = &watches;
    while (*link != watch) link = &(*link)->next;
    *link = watch->next;
    own_watch = NULL;
    release_lock();
}

bool is_ignored(const char *path) {
    (void)path;
    return !__atomic_load_n(&watches, __ATOMIC_RELAXED);
}

/* A thread that the library has started could be working for any compile, so its events go to all. */
void note_at(const char *kind, int folder, const char *path, const char *detail) {
    (void)folder;
    int error = errno;
    take_lock();
    for (struct watch *watch = watches; watch; watch = watch->next) {
        if (own_watch && watch != own_watch) continue;
        fprintf(watch->events, "%s%c%c%s%c%c%s%c", kind, 0, 0, path, 0, 0, detail, 0);
        watch->has_gap |= strcmp(kind, "gap") == 0;
    }
    release_lock();
    errno = error;
}

static FILE *watched_fopen(const char *path, const char *mode) { return note_stream(fopen64(path, mode), path, mode); }
static void *watched_opendir(const char *path) { return note_listing(opendir(path), path); }
static int watched_access(const char *path, int mode) { return note_look(access(path, mode), AT_FDCWD, path); }

static int watched_open(const char *path, int flags, ...) {
    READ_MODE(mode);
    return note_open(open64(path, flags, mode), AT_FDCWD, path, flags);
}

static int watched_stat(const char *path, struct stat *status) {
    return note_look(status_at(AT_FDCWD, path, status, 0), AT_FDCWD, path);
}

static int watched_lstat(const char *path, struct stat *status) {
    return note_look(status_at(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW), AT_FDCWD, path);
}

static int watched_xstat(int version, const char *path, struct stat *status) { return (void)version, watched_stat(path, status); }
static int watched_lxstat(int version, const char *path, struct stat *status) { return (void)version, watched_lstat(path, status); }

static pid_t watched_fork(void) {
    note_at("gap", AT_FDCWD, "", "the library started a program");
    return fork();
}

/* Some messages are in no log. A hit could not repeat them. */
static FILE *note_printing(FILE *stream) {
    if (stream == stdout || stream == stderr) note_at("gap", AT_FDCWD, "", "the library printed a message");
    return stream;
}

static int watched_vfprintf(FILE *stream, const char *format, va_list values) { return vfprintf(note_printing(stream), format, values); }
static int watched_fputs(const char *text, FILE *stream) { return fputs(text, note_printing(stream)); }
static int watched_puts(const char *text) { return note_printing(stdout), puts(text); }

static size_t watched_fwrite(const void *data, size_t size, size_t count, FILE *stream) {
    return fwrite(data, size, count, size && count ? note_printing(stream) : stream);
}

static ssize_t watched_write(int file, const void *data, size_t size) {
    if (size && (file == STDOUT_FILENO || file == STDERR_FILENO)) note_printing(stderr);
    return write(file, data, size);
}

#define PRINT_TO(stream)                                   \
    va_list values;                                        \
    va_start(values, format);                              \
    int count = watched_vfprintf(stream, format, values);  \
    va_end(values);                                        \
    return count
static int watched_fprintf(FILE *stream, const char *format, ...) { PRINT_TO(stream); }
static int watched_printf(const char *format, ...) { PRINT_TO(stdout); }

void *watching_function(const char *name) {
    static const struct {
        const char *name;
        void *function;
    } table[] = {
        {"fopen", watched_fopen},     {"fopen64", watched_fopen},     {"open", watched_open},
        {"open64", watched_open},     {"opendir", watched_opendir},   {"access", watched_access},
        {"stat", watched_stat},       {"stat64", watched_stat},       {"lstat", watched_lstat},
        {"lstat64", watched_lstat},   {"__xstat", watched_xstat},     {"__xstat64", watched_xstat},
        {"__lxstat", watched_lxstat}, {"__lxstat64", watched_lxstat}, {"fork", watched_fork},
        {"fprintf", watched_fprintf}, {"printf", watched_printf},     {"vfprintf", watched_vfprintf},
        {"fputs", watched_fputs},     {"puts", watched_puts},         {"fwrite", watched_fwrite},
        {"write", watched_write},
    };
    for (size_t i = 0; i < sizeof table / sizeof *table; i++)
        if (strcmp(name, table[i].name) == 0) return table[i].function;
    return NULL;
}
