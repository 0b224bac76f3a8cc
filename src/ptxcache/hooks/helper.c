/* The way to the helper, a Python process that starts at the first question and ends when this one does.
 *
 * Each conversation has a socket of its own, which is handed to the helper over the one that is its standard input.
 * A message is its size, and then its fields. catching/helper.py is the other side.
 */
#include "catch.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_TRIES = 4 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct conversation control = {-1, 0};
static struct hidden_process helper;
static struct stat first_stderr;
static bool has_given_up;

void write_field(FILE *stream, const char *name, const void *data, size_t size) {
    fwrite(name, 1, strlen(name) + 1, stream);
    fwrite(&size, sizeof size, 1, stream);
    fwrite(data, 1, size, stream);
    fputc('\0', stream);
}

/* The first value with this name. With `after`, which is a value, the first one behind that. */
const char *next_field(const char *data, size_t data_size, const char *name, const char *after, size_t *size) {
    for (const char *at = data; at < data + data_size; at += *size + 1) {
        bool is_it = strcmp(at, name) == 0 && (!after || at > after);
        at += strlen(at) + 1;
        memcpy(size, at, sizeof *size);
        at += sizeof *size;
        if (is_it) return at;
    }
    return NULL;
}

/* A program may close every descriptor, and then use the number for something else. */
static bool is_ours(const struct conversation *end) {
    struct stat status;
    return end->socket >= 0 && status_at(end->socket, "", &status, AT_EMPTY_PATH) == 0 && S_ISSOCK(status.st_mode) &&
           status.st_ino == end->inode;
}

void end_conversation(struct conversation *end) {
    if (is_ours(end)) close(end->socket);
    end->socket = -1;
}

/* Gives the helper's end, or -1. */
static int open_conversation(struct conversation *end) {
    int ends[2];
    struct stat status;
    end->socket = -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) return -1;
    end->inode = status_at(ends[0], "", &status, AT_EMPTY_PATH) ? 0 : status.st_ino;
    end->socket = move_up(ends[0]);
    return move_up(ends[1]);
}

/* A warning goes to the standard error that the program started with, or nowhere. */
static void say(const char *text, size_t size) {
    struct stat status;
    bool is_same = status_at(STDERR_FILENO, "", &status, AT_EMPTY_PATH) == 0 && status.st_dev == first_stderr.st_dev &&
                   status.st_ino == first_stderr.st_ino;
    if (is_same && write(STDERR_FILENO, text, size) < 0) return;
}

static void start_helper(void) {
    const char *command[PYTHON_WORDS + 2] = {[PYTHON_WORDS] = "helper"};
    ptxcache_collect_hidden(&helper);
    int input = open_conversation(&control), nothing = move_up(open("/dev/null", O_WRONLY | O_CLOEXEC));
    bool can_start = input >= 0 && nothing >= 0 && python_command(command);
    if (!can_start || ptxcache_start_hidden((char **)command, environ, (int[]){input, nothing, nothing}, &helper))
        end_conversation(&control);
    if (input >= 0) close(input);
    if (nothing >= 0) close(nothing);
}

static bool hand_over(int descriptor) {
    union {
        char bytes[CMSG_SPACE(sizeof descriptor)];
        struct cmsghdr header;
    } rights = {{0}};
    rights.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&rights.header), &descriptor, sizeof descriptor);
    struct iovec byte = {"!", 1};
    struct msghdr message = {.msg_iov = &byte, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
    pthread_mutex_lock(&lock);
    if (!is_ours(&control)) start_helper();
    bool is_sent = control.socket >= 0 && TEMP_FAILURE_RETRY(sendmsg(control.socket, &message, MSG_NOSIGNAL)) == 1;
    if (!is_sent) end_conversation(&control);
    pthread_mutex_unlock(&lock);
    return is_sent;
}

static bool send_all(int connection, const void *start, size_t size) {
    const char *data = start;
    for (ssize_t sent; size; data += sent, size -= (size_t)sent)
        if ((sent = TEMP_FAILURE_RETRY(send(connection, data, size, MSG_NOSIGNAL))) <= 0) return false;
    return true;
}

static bool receive_all(int connection, void *start, size_t size) {
    char *data = start;
    for (ssize_t received; size; data += received, size -= (size_t)received)
        if ((received = TEMP_FAILURE_RETRY(recv(connection, data, size, 0))) <= 0) return false;
    return true;
}

/* Sends two pieces as one message. Gives the answer, or NULL. */
static struct block *exchange(int connection, const char *head, size_t head_size, const char *body, size_t body_size) {
    size_t size = head_size + body_size;
    bool is_sent = send_all(connection, &size, sizeof size) && send_all(connection, head, head_size) &&
                   send_all(connection, body, body_size);
    struct block *answer = is_sent && receive_all(connection, &size, sizeof size) ? malloc(sizeof *answer + size) : NULL;
    if (!answer || !receive_all(connection, answer->data, answer->size = size)) {
        free(answer);
        return NULL;
    }
    const char *warning = next_field(answer->data, answer->size, "say", NULL, &size);
    if (warning) say(warning, size);
    return answer;
}

struct block *begin_conversation(struct conversation *end, const char *head, size_t head_size, const char *body, size_t size) {
    static const char complaint[] = "ptxcache: its helper process does not work, so NVRTC's compiles are not cached\n";
    end->socket = -1;
    /* A helper that was killed is replaced. */
    for (int tries = 0; tries < MOST_TRIES && !__atomic_load_n(&has_given_up, __ATOMIC_RELAXED); tries++) {
        int its_end = open_conversation(end);
        bool is_handed_over = its_end >= 0 && hand_over(its_end);
        if (its_end >= 0) close(its_end);
        struct block *answer = is_handed_over ? exchange(end->socket, head, head_size, body, size) : NULL;
        if (answer) return answer;
        end_conversation(end);
    }
    if (!__atomic_exchange_n(&has_given_up, true, __ATOMIC_RELAXED)) say(complaint, sizeof complaint - 1);
    return NULL;
}

struct block *continue_conversation(struct conversation *end, const char *message, size_t size) {
    return is_ours(end) ? exchange(end->socket, message, size, "", 0) : NULL;
}

/* A forked child starts its own helper, and must not keep its parent's alive. */
static void forget_after_fork(void) {
    pthread_mutex_init(&lock, NULL);
    end_conversation(&control);
    helper.go_between = 0;
}

__attribute__((constructor)) static void start(void) {
    int error = errno;
    status_at(STDERR_FILENO, "", &first_stderr, AT_EMPTY_PATH);
    pthread_atfork(NULL, NULL, forget_after_fork);
    errno = error;
}

/* The helper may have entries to push, and nothing outlives a container's first process. It sends its last warnings. */
__attribute__((destructor)) static void wait_for_helper(void) {
    char text[1024];
    ssize_t size;
    __atomic_store_n(&has_given_up, true, __ATOMIC_RELAXED);
    if (!is_ours(&control) || shutdown(control.socket, SHUT_WR)) return;
    while ((size = TEMP_FAILURE_RETRY(recv(control.socket, text, sizeof text, 0))) > 0) say(text, (size_t)size);
}
