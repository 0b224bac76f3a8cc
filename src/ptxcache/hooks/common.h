/* What every file of the two preloaded libraries starts with. */
#pragma once
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The loader ends any program whose glibc lacks a version that we ask for. glibc 2.34 gave these functions a new
 * version when they moved out of libdl, so we ask for the first one. tests/catching/test_hooks.py checks the rest. */
#if defined(__x86_64__)
#define FIRST_VERSION(name) __asm__(".symver " #name ", " #name "@GLIBC_2.2.5")
#elif defined(__aarch64__)
#define FIRST_VERSION(name) __asm__(".symver " #name ", " #name "@GLIBC_2.17")
#endif
#include <features.h>
#if defined(__GLIBC__) && defined(FIRST_VERSION)
FIRST_VERSION(dlsym);
#endif

#pragma GCC visibility push(hidden)

struct stat;

/* common.c: `fstatat` as a system call. libc's own may be watched, and has a new version since glibc 2.33. */
int status_at(int folder, const char *path, struct stat *status, int flags);

/* common.c: like `getenv`, for any environment. Bash, for one, replaces `getenv` with its own. */
const char *variable(char *const environment[], const char *name);

#pragma GCC visibility pop
