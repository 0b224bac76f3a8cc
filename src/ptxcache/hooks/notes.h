/* notes.c turns the result of opening or looking for a file into an event. watching/trace.py describes the kinds. */
#include "common.h"

#include <stdio.h>

#pragma GCC visibility push(hidden)

/* Each library defines these two. `folder` is a descriptor, or AT_FDCWD. Neither may change `errno`. */
void note_at(const char *kind, int folder, const char *path, const char *detail);
bool is_ignored(const char *path);

/* Each of these returns its first argument, which is what the real function returned. */
int note_look(int result, int folder, const char *path);
int note_open(int file, int folder, const char *path, int flags);
FILE *note_stream(FILE *stream, const char *path, const char *mode);
void *note_listing(void *listing, const char *path);

#pragma GCC visibility pop

/* The last argument of `open`, which it has only with some flags. */
#define READ_MODE(mode)                                                  \
    va_list rest;                                                        \
    va_start(rest, flags);                                               \
    bool has_mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE; \
    mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;                   \
    va_end(rest)
