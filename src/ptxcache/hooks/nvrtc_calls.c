/* Writes down what a caller does with an NVRTC program or an nvJitLink handle, and asks the helper for the result.
 *
 * On a hit the helper's answer has every output, and the real library is not called. On a miss the real library
 * makes the caller's own call at once, watched, and its outputs are reported to the helper.
 *
 * A link has one more step. nvJitLink compiles PTX as it is added, so an input that has linked before waits as a copy,
 * and is added only if the link turns out to be a miss.
 */
#include "catch.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* In `nvrtcResult`. */
enum { INVALID_PROGRAM = 4, NO_EXPRESSIONS_AFTER_COMPILATION = 8, EXPRESSION_NOT_VALID = 10 };

struct waiting_call {
    struct waiting_call *next;
    const struct function *function;
    Word arguments[ARGUMENTS];
};

/* A message that is being written. */
struct message {
    FILE *stream;
    char *text;
    size_t size;
};

struct program {
    struct program *next;
    Word handle;
    struct message record; /* all that the caller has given it */
    size_t size_shown; /* how much of the record the helper has seen, while inputs are being added */
    const char *mark; /* the helper's name for that much */
    struct waiting_call *waiting;
    Word skipped_compile[ARGUMENTS]; /* a copy of the arguments of a compile that was a hit, or zeros */
    const struct block *result; /* the answer to its latest compile or link, if that was a hit */
    struct block *blocks; /* the answers and the copies */
    bool was_answered;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct program *programs;
static __thread bool is_inside; /* the library is calling its own functions */

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void release_lock(void) { pthread_mutex_unlock(&lock); }
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(take_lock, release_lock, release_lock); }

static bool is(const struct function *function, const char *verb) { return strcmp(function->verb, verb) == 0; }

static Word call_real(const struct function *function, const Word a[ARGUMENTS]) {
    return function->real(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]);
}

static bool open_message(struct message *message) {
    *message = (struct message){0};
    return (message->stream = open_memstream(&message->text, &message->size));
}

/* Whether `text` has all that was written. */
static bool is_whole(struct message *message) { return fflush(message->stream) == 0 && !ferror(message->stream); }

static void free_message(struct message *message) {
    if (message->stream) fclose(message->stream);
    free(message->text);
}

static void write_text(FILE *stream, const char *name, const char *text) {
    write_field(stream, name, text ? text : "", text ? strlen(text) : 0);
}

static void write_texts(FILE *stream, const char *name, Word count, Word texts) {
    for (int i = 0; i < (int)count; i++) {
        const char *text = texts ? ((const char **)texts)[i] : NULL;
        write_text(stream, text ? name : "null", text);
    }
}

static const char *find_field(const struct block *answer, const char *name, size_t *size) {
    return answer ? next_field(answer->data, answer->size, name, NULL, size) : NULL;
}

static struct program *find_program(Word handle, bool takes_it_out) {
    take_lock();
    struct program **link = &programs;
    while (*link && (*link)->handle != handle) link = &(*link)->next;
    struct program *program = *link;
    if (program && takes_it_out) *link = program->next;
    release_lock();
    return program;
}

static void forget_program(Word handle) {
    struct program *program = find_program(handle, true);
    if (!program) return;
    free_message(&program->record);
    for (struct block *block = program->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    free(program);
}

static void *keep_block(struct program *program, struct block *block) {
    if (block) block->next = program->blocks, program->blocks = block;
    return block;
}

/* A copy that lasts as long as the program, or NULL. */
static void *keep_copy(struct program *program, const void *data, size_t size) {
    struct block *block = data ? keep_block(program, malloc(sizeof *block + size)) : NULL;
    return block ? memcpy(block->data, data, size) : NULL;
}

/* Shows the helper a call, and the record from `start` on. NULL if there is no answer. */
static struct block *ask(struct program *program, const struct function *function, const Word a[ARGUMENTS], size_t start,
                         struct conversation *conversation) {
    char directory[PATH_MAX];
    struct message head, environment;
    struct block *answer = NULL;
    conversation->socket = -1;
    if (open_message(&head) & open_message(&environment)) {
        const struct library *library = function->library;
        write_text(head.stream, "call", function->verb);
        write_text(head.stream, "library", library->path);
        write_text(head.stream, "directory", getcwd(directory, sizeof directory));
        write_text(head.stream, "shown", start ? program->mark : NULL);
        write_field(head.stream, "environment at load", library->environment, library->environment_size);
        write_environment(environment.stream);
        if (is_whole(&environment)) write_field(head.stream, "environment", environment.text, environment.size);
        if (is(function, "CompileProgram")) write_texts(head.stream, "option", a[1], a[2]);
        struct message *record = &program->record;
        if (is_whole(&head) && is_whole(record))
            answer = begin_conversation(conversation, head.text, head.size, record->text + start, record->size - start);
    }
    free_message(&head);
    free_message(&environment);
    return keep_block(program, answer);
}

/* `copy` points only to what is kept. False if the call has to be made now after all. */
static bool let_wait(struct program *program, const struct function *function, const Word copy[ARGUMENTS]) {
    struct waiting_call *call = keep_copy(program, &(struct waiting_call){.function = function}, sizeof *call);
    if (!call) return false;
    memcpy(call->arguments, copy, sizeof call->arguments);
    struct waiting_call **end = &program->waiting;
    while (*end) end = &(*end)->next;
    *end = call;
    return true;
}

static Word catch_up_and_call(struct program *program, const struct function *function, const Word a[ARGUMENTS]) {
    for (; program->waiting; program->waiting = program->waiting->next)
        call_real(program->waiting->function, program->waiting->arguments);
    return call_real(function, a);
}

static Word create(const struct function *function, Word a[ARGUMENTS]) {
    Word status = call_real(function, a);
    struct program *program = (int)status == 0 ? calloc(1, sizeof *program) : NULL;
    if (!program || !open_message(&program->record)) {
        free(program);
        return status;
    }
    FILE *record = program->record.stream;
    program->handle = *(Word *)a[0];
    if (is(function, "CreateProgram")) {
        write_text(record, "source", (const char *)a[1]);
        write_text(record, "name", a[2] ? (const char *)a[2] : "default_program");
        write_texts(record, "header", a[3], a[4]);
        write_texts(record, "header name", a[3], a[5]);
    } else {
        write_texts(record, "option", a[1], a[2]);
    }
    take_lock();
    program->next = programs;
    programs = program;
    release_lock();
    return status;
}

/* What the file holds now, which is when nvJitLink reads it. */
static void write_file(FILE *stream, const char *path) {
    struct stat status;
    bool is_regular = path && status_at(AT_FDCWD, path, &status, 0) == 0 && S_ISREG(status.st_mode);
    int file = is_regular ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    void *data = file >= 0 ? mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
    if (file >= 0) close(file);
    write_field(stream, "data", data == MAP_FAILED ? "" : data, data == MAP_FAILED ? 0 : (size_t)status.st_size);
    if (data != MAP_FAILED) munmap(data, (size_t)status.st_size);
}

static Word add_input(struct program *program, const struct function *function, Word a[ARGUMENTS]) {
    FILE *record = program->record.stream;
    bool is_file = is(function, "AddFile");
    const char *data = (const char *)a[2], *name = (const char *)a[is_file ? 2 : 4];
    write_field(record, "input type", &(int){(int)a[1]}, sizeof(int));
    write_text(record, "input name", name);
    if (is_file) write_file(record, name);
    else write_field(record, "data", data ? data : "", data ? (size_t)a[3] : 0);

    size_t size;
    struct conversation conversation;
    struct block *answer = ask(program, function, a, program->size_shown, &conversation);
    end_conversation(&conversation);
    program->mark = find_field(answer, "shown", &size);
    program->size_shown = program->mark ? program->record.size : 0;
    if (!is_file && find_field(answer, "can wait", &size)) {
        /* PTX is read up to its NUL, which the record has even if the size leaves it out. */
        const char *recorded = program->record.text + program->record.size - (size_t)a[3] - 1;
        Word copy[ARGUMENTS] = {a[0], a[1], data ? (Word)keep_copy(program, recorded, (size_t)a[3] + 1) : 0, a[3]};
        copy[4] = name ? (Word)keep_copy(program, name, strlen(name) + 1) : 0;
        if (copy[2] && (copy[4] || !name) && let_wait(program, function, copy)) return 0;
    }
    struct message events;
    struct watch watch = {.events = open_message(&events) ? events.stream : NULL};
    if (watch.events) start_watching(&watch);
    Word status = catch_up_and_call(program, function, a);
    if (watch.events) stop_watching(&watch);
    /* For a symbol that is defined twice, nvJitLink prints an error and reports success. */
    if ((int)status || !watch.events || watch.has_gap) write_text(record, "failed input", name);
    free_message(&events);
    return status;
}

/* The output that `GetX` and `GetXSize` give, as a field called X. */
static void write_output(FILE *report, const struct program *program, const struct library *library, const char *name) {
    char verb[64];
    size_t size = 0;
    snprintf(verb, sizeof verb, "Get%s", name);
    const struct function *get = find_function(library, verb);
    snprintf(verb, sizeof verb, "Get%sSize", name);
    const struct function *get_size = find_function(library, verb);
    if (!get || !get_size || (int)call_real(get_size, (Word[ARGUMENTS]){program->handle, (Word)&size})) return;
    char *data = calloc(1, size + 1);
    if (data && (!size || !(int)call_real(get, (Word[ARGUMENTS]){program->handle, (Word)data}))) write_field(report, name, data, size);
    else write_text(report, "null", name);
    free(data);
}

static void write_lowered_names(FILE *report, const struct program *program, const struct library *library) {
    const struct function *get = find_function(library, "GetLoweredName");
    const struct message *record = &program->record;
    size_t size;
    for (const char *text = NULL; get && (text = next_field(record->text, record->size, "expression", text, &size));) {
        const char *symbol = NULL;
        call_real(get, (Word[ARGUMENTS]){program->handle, (Word)text, (Word)&symbol});
        write_text(report, symbol ? "symbol" : "null", symbol);
    }
}

/* A miss. The helper holds the key's lock until it has the report, and has named the outputs that it wants. */
static Word call_and_report(struct program *program, const struct function *function, Word a[ARGUMENTS],
                            const struct block *answer, struct conversation *conversation) {
    struct message events, report;
    bool can_report = open_message(&events) & open_message(&report);
    struct watch watch = {.events = events.stream};
    if (can_report) start_watching(&watch);
    Word status = catch_up_and_call(program, function, a);
    if (can_report) {
        stop_watching(&watch);
        size_t size;
        if (function->library->is_watched && is_whole(&events)) write_field(report.stream, "events", events.text, events.size);
        if ((int)status) write_text(report.stream, "failed", NULL);
        const char *wanted = (int)status ? "wanted after failure" : "wanted";
        for (const char *name = NULL; (name = next_field(answer->data, answer->size, wanted, name, &size));)
            write_output(report.stream, program, function->library, name);
        if (!(int)status) write_lowered_names(report.stream, program, function->library);
        if (is_whole(&report)) free(continue_conversation(conversation, report.text, report.size));
    }
    free_message(&events);
    free_message(&report);
    return status;
}

static void keep_skipped_compile(struct program *program, const Word a[ARGUMENTS]) {
    const char **options = keep_copy(program, (void *)a[2], (size_t)(int)a[1] * sizeof *options);
    for (int i = 0; options && i < (int)a[1]; i++) options[i] = keep_copy(program, options[i], strlen(options[i]) + 1);
    memcpy(program->skipped_compile, (Word[ARGUMENTS]){a[0], a[1], (Word)options}, sizeof program->skipped_compile);
}

/* A program that is compiled again keeps some outputs of its earlier compile. So only the first one is cached, and
 * the real library has to make it before it makes a second. */
static void make_skipped_compile(struct program *program, const struct function *function) {
    if (program->skipped_compile[0]) call_real(function, program->skipped_compile);
    program->skipped_compile[0] = 0;
}

/* How the making of a precompiled header went depends on the process, so only the real library can say. */
static bool has_pch_option(const Word a[ARGUMENTS]) {
    const char **options = (const char **)a[2];
    for (int i = 0; options && i < (int)a[1]; i++)
        if (options[i] && strstr(options[i], "-pch")) return true;
    return false;
}

static Word compile_or_link(struct program *program, const struct function *function, Word a[ARGUMENTS]) {
    size_t size;
    struct conversation conversation;
    const struct block *answer = ask(program, function, a, 0, &conversation);
    const char *known_status = find_field(answer, "status", &size);
    Word status = known_status ? *known_status : 0;
    program->result = known_status ? answer : NULL;
    program->was_answered |= known_status != NULL;
    write_text(program->record.stream, "done before", NULL);
    if (!known_status) make_skipped_compile(program, function);
    else if (is(function, "Complete")) let_wait(program, function, a); /* for a caller that wants more than the answer has */
    else if (status == 0) keep_skipped_compile(program, a);
    if (find_field(answer, "wanted", &size)) status = call_and_report(program, function, a, answer, &conversation);
    else if (!known_status) status = catch_up_and_call(program, function, a);
    end_conversation(&conversation);
    return status;
}

/* Answers `GetX` or `GetXSize` from a hit. False if the real library is to answer. */
static bool get(const struct block *result, const struct function *function, Word a[ARGUMENTS], Word *status) {
    size_t length = strlen(function->verb), size;
    bool wants_symbol = is(function, "GetLoweredName");
    if (strncmp(function->verb, "Get", 3) != 0 || !a[1] || (wants_symbol && !a[2])) return false;
    bool wants_size = length > 7 && strcmp(function->verb + length - 4, "Size") == 0;
    char *name = NULL;
    if (asprintf(&name, "%.*s%s", (int)length - 3 - 4 * wants_size, function->verb + 3, wants_symbol ? (char *)a[1] : "") < 0) return false;
    const char *found = find_field(result, name, &size);
    free(name);
    *status = found ? 0 : wants_symbol ? EXPRESSION_NOT_VALID : INVALID_PROGRAM;
    if (wants_symbol && !found) *(const char **)a[2] = NULL;
    /* The real program was never compiled, so it would hand out nothing, and call that a success. */
    if (!found) return find_field(result, "is whole", &size) && strncmp(function->verb, "GetPCH", 6) != 0;
    if (wants_symbol) *(const char **)a[2] = found;
    else if (wants_size) *(size_t *)a[1] = size;
    else memcpy((void *)a[1], found, size);
    return true;
}

/* A compile of a program that we did not see created, such as cuDNN's, is only counted for `run --stats`. */
static void count_unseen(const struct function *function, Word a[ARGUMENTS]) {
    struct program stranger = {0};
    struct conversation conversation;
    if (!variable(environ, "PTXCACHE_RUN_COUNTS") || !open_message(&stranger.record)) return;
    write_text(stranger.record.stream, "unseen", NULL);
    free(ask(&stranger, function, a, 0, &conversation));
    end_conversation(&conversation);
    free_message(&stranger.record);
}

static Word handle_verb(const struct function *function, Word a[ARGUMENTS]) {
    if (is(function, "CreateProgram") || is(function, "Create")) return create(function, a);
    if (a[0] && (is(function, "DestroyProgram") || is(function, "Destroy"))) {
        forget_program(*(Word *)a[0]);
        return call_real(function, a);
    }
    struct program *program = find_program(a[0], false);
    if (!program && a[0] && is(function, "CompileProgram")) count_unseen(function, a);
    if (!program) return call_real(function, a);

    Word status;
    if (program->result && get(program->result, function, a, &status)) return status;
    if (strncmp(function->verb, "GetPCH", 6) == 0 && has_pch_option(program->skipped_compile))
        make_skipped_compile(program, find_function(function->library, "CompileProgram"));
    if (program->was_answered && is(function, "AddNameExpression") && a[1]) return NO_EXPRESSIONS_AFTER_COMPILATION;
    if (is(function, "CompileProgram") || is(function, "Complete")) return compile_or_link(program, function, a);
    if (program->waiting && program->result) program->result = NULL; /* the real link is made now, and takes over */
    if ((is(function, "AddData") || is(function, "AddFile")) && !program->was_answered) return add_input(program, function, a);
    status = catch_up_and_call(program, function, a);
    if (is(function, "AddNameExpression")) {
        if ((int)status == 0) write_text(program->record.stream, "expression", (char *)a[1]);
    } else if (strncmp(function->verb, "Get", 3) != 0) {
        write_text(program->record.stream, "other call", function->verb);
    }
    return status;
}

Word handle_call(const struct function *function, Word arguments[ARGUMENTS]) {
    if (is_off || is_inside) return call_real(function, arguments);
    is_inside = true;
    Word status = handle_verb(function, arguments);
    is_inside = false;
    return status;
}
