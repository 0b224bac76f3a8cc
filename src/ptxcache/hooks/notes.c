/* Events about files, for the watcher of programs and for the watcher of NVRTC. */
#include "notes.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

int note_look(int result, int folder, const char *path) {
    bool is_absent = result < 0 && (errno == ENOENT || errno == ENOTDIR);
    if (path && path[0] && !is_ignored(path)) note_at(is_absent ? "absent" : "present", folder, path, "");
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

int note_open(int file, int folder, const char *path, int flags) {
    struct stat status;
    char state[128];
    if (file < 0 && errno == ENOENT && (flags & O_ACCMODE) == O_RDONLY && !is_ignored(path)) {
        note_at("absent", folder, path, "wanted");
        return file;
    }
    if (file < 0 || flags & O_PATH || is_ignored(path)) return note_look(file, folder, path);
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

FILE *note_stream(FILE *stream, const char *path, const char *mode) {
    if (path) note_open(stream ? fileno(stream) : -1, AT_FDCWD, path, mode[0] == 'r' ? O_RDONLY : O_WRONLY);
    return stream;
}

void *note_listing(void *listing, const char *path) {
    if (listing) note_at("listed", AT_FDCWD, path, "");
    else note_look(-1, AT_FDCWD, path);
    return listing;
}
