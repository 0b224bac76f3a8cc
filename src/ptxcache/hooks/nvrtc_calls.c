/* Writes down what a caller does with an NVRTC program or an nvJitLink handle, and lets the helper answer.
 *
 * The real program always exists. A call that the helper has answered is only put off: as soon as the
 * caller wants something that the helper does not give, the real library catches up, and takes over.
 *
 * Questions and answers are fields. Each is a name with a NUL, a size, and so many bytes with a NUL.
 */
#include "nvrtc_hook.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct put_off {
    struct put_off *next;
    const struct function *function;
    Word arguments[ARGUMENTS];
};

struct program {
    struct program *next;
    Word handle;
    FILE *record; /* writes to `text` */
    char *text;
    size_t size;
    size_t size_shown; /* how much of the record the helper has seen, while inputs are being added */
    struct put_off *put_off;
    struct block *answers; /* newest first */
    struct block *copies;
    bool is_answered; /* its compile or link has been put off */
    bool is_real; /* the real library has taken over */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct program *programs;
static __thread bool is_inside; /* the library is calling its own functions */

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void release_lock(void) { pthread_mutex_unlock(&lock); }
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(take_lock, release_lock, release_lock); }

static Word call_real(const struct function *function, const Word a[ARGUMENTS]) {
    return function->real(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]);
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

static void free_blocks(struct block *block) {
    for (struct block *next; block; block = next) {
        next = block->next;
        free(block);
    }
}

static void forget_program(Word handle) {
    struct program *program = find_program(handle, true);
    if (!program) return;
    fclose(program->record);
    free(program->text);
    free_blocks(program->answers);
    free_blocks(program->copies);
    free(program);
}

static void write_bytes(FILE *stream, const char *name, const void *data, size_t size) {
    fwrite(name, 1, strlen(name) + 1, stream);
    fwrite(&size, sizeof size, 1, stream);
    fwrite(data, 1, size, stream);
    fputc('\0', stream);
}

static void write_text(FILE *stream, const char *name, const char *text) {
    write_bytes(stream, name, text ? text : "", text ? strlen(text) : 0);
}

static void write_texts(FILE *stream, const char *name, Word count, Word texts) {
    for (int i = 0; texts && i < (int)count; i++) write_text(stream, name, ((const char **)texts)[i]);
}

static const char *find_field(const struct block *answer, const char *name, size_t *size) {
    for (const char *at = answer->data; at < answer->data + answer->size; at += *size + 1) {
        bool is_it = strcmp(at, name) == 0;
        at += strlen(at) + 1;
        memcpy(size, at, sizeof *size);
        at += sizeof *size;
        if (is_it) return at;
    }
    return NULL;
}

static const char *find_in_answers(const struct program *program, const char *name, size_t *size) {
    const char *found = NULL;
    for (const struct block *answer = program->answers; answer && !found; answer = answer->next)
        found = find_field(answer, name, size);
    return found;
}

/* Shows the helper the record from `start` on. Gives the status that it has for the call, or -1 if it has none. */
static int ask(struct program *program, const struct function *function, const char *verb, size_t start) {
    char directory[PATH_MAX], *head = NULL;
    size_t head_size, size;
    FILE *stream = open_memstream(&head, &head_size);
    if (!stream) return -1;
    write_text(stream, "call", verb);
    write_text(stream, "library", function->library);
    write_text(stream, "directory", getcwd(directory, sizeof directory));
    write_text(stream, "shown", start ? find_in_answers(program, "shown", &size) : NULL);
    bool is_whole = fclose(stream) == 0 && fflush(program->record) == 0 && !ferror(program->record);
    struct block *answer = is_whole ? exchange(head, head_size, program->text + start, program->size - start) : NULL;
    free(head);
    if (!answer) return -1;
    answer->next = program->answers;
    program->answers = answer;
    const char *status = find_field(answer, "status", &size);
    return status ? atoi(status) : -1;
}

/* A copy that lasts as long as the program. With no memory for it, the real library has to take over. */
static void *keep(struct program *program, const void *data, size_t size) {
    struct block *block = data ? malloc(sizeof *block + size + 1) : NULL;
    program->is_real |= data && !block;
    if (!block) return NULL;
    *block = (struct block){program->copies, size};
    program->copies = block;
    block->data[size] = '\0';
    return memcpy(block->data, data, size);
}

static Word keep_text(struct program *program, Word text) {
    return (Word)keep(program, (const char *)text, text ? strlen((const char *)text) : 0);
}

/* `copy` points only to what is kept. False if the call has to be made now after all. */
static bool put_off(struct program *program, const struct function *function, const Word copy[ARGUMENTS]) {
    struct put_off *call = keep(program, &(struct put_off){.function = function}, sizeof *call);
    if (program->is_real) return false;
    memcpy(call->arguments, copy, sizeof call->arguments);
    struct put_off **end = &program->put_off;
    while (*end) end = &(*end)->next;
    *end = call;
    return true;
}

static Word catch_up_and_call(struct program *program, const struct function *function, const Word a[ARGUMENTS]) {
    for (; program->put_off; program->put_off = program->put_off->next)
        call_real(program->put_off->function, program->put_off->arguments);
    return call_real(function, a);
}

static Word create(const struct function *function, const char *verb, Word a[ARGUMENTS]) {
    Word status = call_real(function, a);
    struct program *program = (int)status == 0 ? calloc(1, sizeof *program) : NULL;
    if (!program || !(program->record = open_memstream(&program->text, &program->size))) {
        free(program);
        return status;
    }
    program->handle = *(Word *)a[0];
    if (strcmp(verb, "CreateProgram") == 0) {
        write_text(program->record, "source", (const char *)a[1]);
        write_text(program->record, "name", (const char *)a[2]);
        write_texts(program->record, "header", a[3], a[4]);
        write_texts(program->record, "header name", a[3], a[5]);
    } else {
        write_texts(program->record, "option", a[1], a[2]);
    }
    take_lock();
    program->next = programs;
    programs = program;
    release_lock();
    return status;
}

/* nvJitLink compiles PTX as it is added. The helper knows whether these very inputs have linked before. */
static Word add_input(struct program *program, const struct function *function, const char *verb, Word a[ARGUMENTS]) {
    Word copy[ARGUMENTS] = {a[0], a[1], a[2], a[3], a[4]};
    bool is_file = strcmp(verb, "AddFile") == 0;
    write_bytes(program->record, "input type", &(int){(int)a[1]}, sizeof(int));
    write_text(program->record, "input name", (const char *)a[is_file ? 2 : 4]);
    write_bytes(program->record, is_file ? "file" : "data", a[2] ? (void *)a[2] : "", a[2] && !is_file ? (size_t)a[3] : 0);
    int status = ask(program, function, verb, program->size_shown);
    program->size_shown = program->size;
    if (status == 0 && !is_file) {
        copy[2] = (Word)keep(program, (void *)a[2], (size_t)a[3]);
        copy[4] = keep_text(program, a[4]);
        if (put_off(program, function, copy)) return 0;
    }
    Word real_status = catch_up_and_call(program, function, a);
    if ((int)real_status) write_text(program->record, "other call", verb);
    return real_status;
}

static Word finish(struct program *program, const struct function *function, const char *verb, Word a[ARGUMENTS]) {
    Word copy[ARGUMENTS] = {a[0], a[1]};
    if (strcmp(verb, "CompileProgram") == 0 && (int)a[1] > 0) {
        write_texts(program->record, "option", a[1], a[2]);
        Word *options = keep(program, (void *)a[2], (size_t)(int)a[1] * sizeof *options);
        for (int i = 0; options && i < (int)a[1]; i++) options[i] = keep_text(program, options[i]);
        copy[2] = (Word)options;
    }
    int status = ask(program, function, verb, 0);
    program->is_answered = status >= 0 && put_off(program, function, copy);
    program->is_real = !program->is_answered;
    return program->is_answered ? status : catch_up_and_call(program, function, a);
}

/* For `GetX` and `GetXSize`, the helper's field is called X. False if it has none. */
static bool get(struct program *program, const char *verb, Word a[ARGUMENTS]) {
    size_t length = strlen(verb), size;
    if (strncmp(verb, "Get", 3) != 0 || !a[1]) return false;
    bool wants_size = length > 7 && strcmp(verb + length - 4, "Size") == 0;
    bool wants_symbol = strcmp(verb, "GetLoweredName") == 0;
    char *name = NULL;
    if (asprintf(&name, "%.*s%s", (int)length - 3 - 4 * wants_size, verb + 3, wants_symbol ? (char *)a[1] : "") < 0) return false;
    const char *found = find_in_answers(program, name, &size);
    free(name);
    if (!found || (wants_symbol && !a[2])) return false;
    if (wants_symbol) *(const char **)a[2] = found;
    else if (wants_size) *(size_t *)a[1] = size;
    else memcpy((void *)a[1], found, size);
    return true;
}

static Word handle_verb(const struct function *function, const char *verb, Word a[ARGUMENTS]) {
    if (!strcmp(verb, "CreateProgram") || !strcmp(verb, "Create")) return create(function, verb, a);
    if (a[0] && (!strcmp(verb, "DestroyProgram") || !strcmp(verb, "Destroy"))) {
        forget_program(*(Word *)a[0]);
        return call_real(function, a);
    }
    struct program *program = find_program(a[0], false);
    if (!program) return call_real(function, a);
    if (program->is_real) return catch_up_and_call(program, function, a);
    if (program->is_answered) {
        if (get(program, verb, a)) return 0;
        if (strncmp(verb, "Get", 3) != 0) write_text(program->record, "other call", verb);
        if (ask(program, function, verb, 0) == 0 && get(program, verb, a)) return 0;
        program->is_real = true;
        return catch_up_and_call(program, function, a);
    }
    if (!strcmp(verb, "CompileProgram") || !strcmp(verb, "Complete")) return finish(program, function, verb, a);
    if (!strcmp(verb, "AddData") || !strcmp(verb, "AddFile")) return add_input(program, function, verb, a);
    Word status = catch_up_and_call(program, function, a);
    if (!strcmp(verb, "AddNameExpression") && (int)status == 0) write_text(program->record, "expression", (char *)a[1]);
    else if (strncmp(verb, "Get", 3) != 0) write_text(program->record, "other call", verb);
    return status;
}

Word handle_call(const struct function *function, Word arguments[ARGUMENTS]) {
    if (is_off || is_inside) return call_real(function, arguments);
    /* The verb of `__nvJitLinkAddData_12_4` is `AddData`. */
    const char *rest = function->symbol + strspn(function->symbol, "_");
    rest += strlen(strncmp(rest, "nvrtc", 5) == 0 ? "nvrtc" : "nvJitLink");
    char verb[64];
    snprintf(verb, sizeof verb, "%.*s", (int)strcspn(rest, "_"), rest);
    is_inside = true;
    Word status = handle_verb(function, verb, arguments);
    is_inside = false;
    return status;
}
