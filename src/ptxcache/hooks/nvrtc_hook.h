/* Shared by the three files of the library that `ptxcache run --with nvrtc` preloads. */
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

/* Each function that we redirect takes a few integers or pointers, and returns one. */
enum { ARGUMENTS = 8 };
typedef intptr_t Word;
typedef Word Function(Word, Word, Word, Word, Word, Word, Word, Word);

struct function {
    Function *real;
    const char *symbol;
    const char *library; /* its path */
};

/* Memory that is freed together with the program that it is for. */
struct block {
    struct block *next;
    size_t size;
    char data[];
};

/* nvrtc_redirect.c: set if a library could be redirected only in part. Every call then goes straight on. */
extern bool is_off;

/* nvrtc_calls.c: gets every call of a redirected function. */
Word handle_call(const struct function *function, Word arguments[ARGUMENTS]);

/* nvrtc_channel.c: sends two pieces of text to the helper. Gives its whole answer, or NULL. */
struct block *exchange(const char *head, size_t head_size, const char *body, size_t body_size);

#pragma GCC visibility pop
