/* Shared by the files of the library that `ptxcache run` preloads. Its settings are in the environment:
 *
 *   PTXCACHE_RUN_CATCH    the compilers to catch: some of "nvcc", "cxx" and "nvrtc"
 *   PTXCACHE_RUN_PYTHON   the interpreter,
 *   PTXCACHE_RUN_SCRIPT   catching/start.py,
 *   PTXCACHE_RUN_FOLDERS  and that script's first argument
 */
#include "common.h"

#include <stdio.h>
#include <sys/types.h>

/* hidden.c: starts a process that the program's `wait` never finds. toolchain/workers/child.py calls it too. */
struct hidden_process {
    pid_t pid;
    pid_t go_between; /* 0 if there is none */
    void *stack;
};
int ptxcache_start_hidden(char *const argv[], char *const environment[], const int standard[3], struct hidden_process *);
void ptxcache_collect_hidden(struct hidden_process *);

#pragma GCC visibility push(hidden)

/* hidden.c: gives a descriptor a high number, so that the program's own get the numbers that they would. */
int move_up(int descriptor);

/* commands.c: fills in the start of a command that runs catching/start.py. False if a setting is missing. */
enum { PYTHON_WORDS = 5 };
bool python_command(const char *words[PYTHON_WORDS]);
bool is_caught(const char *compiler);

/* Each function that we redirect takes a few integers or pointers, and returns one. */
enum { ARGUMENTS = 8 };
typedef intptr_t Word;
typedef Word Function(Word, Word, Word, Word, Word, Word, Word, Word);

struct function {
    Function *real;
    const char *symbol;
    char verb[32]; /* `AddData` for `__nvJitLinkAddData_12_4` */
    const struct library *library;
};

/* Memory that is freed together with the program that it is for. */
struct block {
    struct block *next;
    size_t size;
    char data[];
};

struct library {
    char *path;
    char *environment; /* as it was when the library was loaded: each variable with a NUL */
    size_t environment_size;
    bool is_watched;
};

/* nvrtc_redirect.c */
extern bool is_off; /* a library could be redirected only in part, so every call goes straight on */
const struct function *find_function(const struct library *library, const char *verb);
void write_environment(FILE *stream);

/* nvrtc_calls.c: gets every call of a redirected function. */
Word handle_call(const struct function *function, Word arguments[ARGUMENTS]);

/* nvrtc_watch.c: what the library opens, looks for and prints between these two calls goes to `events`. */
struct watch {
    struct watch *next;
    FILE *events;
    bool has_gap; /* it did something that a hit could not repeat */
};
void start_watching(struct watch *watch);
void stop_watching(struct watch *watch);
void *watching_function(const char *name); /* what the library is to call in place of libc's, or NULL */

/* helper.c. A message is a list of fields. Each is a name with a NUL, a size, and so many bytes with a NUL. */
void write_field(FILE *stream, const char *name, const void *data, size_t size);
const char *next_field(const char *data, size_t data_size, const char *name, const char *after, size_t *size);

/* helper.c: one question, and for a miss the report that follows it. */
struct conversation {
    int socket;
    ino_t inode;
};
struct block *begin_conversation(struct conversation *, const char *head, size_t head_size, const char *body, size_t size);
struct block *continue_conversation(struct conversation *, const char *message, size_t size);
void end_conversation(struct conversation *);

#pragma GCC visibility pop
