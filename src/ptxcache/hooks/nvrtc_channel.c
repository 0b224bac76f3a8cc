/* The way to the helper, a Python process that starts at the first question and ends when this one does.
 *
 * PTXCACHE_RUN_HELPER has its command, one word to a line. Each question has a socket of its own, which is
 * handed to the helper over the one that is its standard input.
 */
#include "nvrtc_hook.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_WORDS = 16, MOST_TRIES = 4 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int control = -1;
static ino_t control_inode;
static bool has_given_up;

/* A program may close every descriptor, and then use the number for something else. */
static bool has_control(void) {
    struct stat status;
    return control >= 0 && fstat(control, &status) == 0 && S_ISSOCK(status.st_mode) && status.st_ino == control_inode;
}

static void drop_control(void) {
    if (has_control()) close(control);
    control = -1;
}

/* A forked child starts its own helper, and must not keep its parent's alive. */
static void forget_after_fork(void) {
    pthread_mutex_init(&lock, NULL);
    drop_control();
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_after_fork); }

static bool spawn_helper(int input) {
    const char *setting = getenv("PTXCACHE_RUN_HELPER");
    char *words = setting ? strdup(setting) : NULL, *command[MOST_WORDS + 1] = {NULL};
    size_t count = 0;
    for (char *rest = words; rest && count < MOST_WORDS;) command[count++] = strsep(&rest, "\n");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    pid_t child;
    bool is_started = count && posix_spawn(&child, command[0], &actions, NULL, command, environ) == 0;
    /* It forks and leaves at once, so that the program never has a child that it does not know. */
    while (is_started && waitpid(child, NULL, 0) < 0 && errno == EINTR) continue;
    posix_spawn_file_actions_destroy(&actions);
    free(words);
    return is_started;
}

static void start_helper(void) {
    int ends[2];
    struct stat status;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) return;
    control_inode = fstat(ends[0], &status) ? 0 : status.st_ino;
    control = ends[0];
    if (!spawn_helper(ends[1])) drop_control();
    close(ends[1]);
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
    if (!has_control()) start_helper();
    bool is_sent = control >= 0 && TEMP_FAILURE_RETRY(sendmsg(control, &message, MSG_NOSIGNAL)) == 1;
    if (!is_sent) drop_control();
    pthread_mutex_unlock(&lock);
    return is_sent;
}

static bool send_all(int connection, const char *data, size_t size) {
    for (ssize_t sent; size; data += sent, size -= (size_t)sent)
        if ((sent = TEMP_FAILURE_RETRY(send(connection, data, size, MSG_NOSIGNAL))) <= 0) return false;
    return true;
}

static bool receive_all(int connection, char *data, size_t size) {
    for (ssize_t received; size; data += received, size -= (size_t)received)
        if ((received = TEMP_FAILURE_RETRY(recv(connection, data, size, 0))) <= 0) return false;
    return true;
}

/* An answer is its size, and then so many bytes. */
static struct block *receive_answer(int connection) {
    size_t size;
    struct block *answer = receive_all(connection, (char *)&size, sizeof size) ? malloc(sizeof *answer + size) : NULL;
    if (answer && receive_all(connection, answer->data, answer->size = size)) return answer;
    free(answer);
    return NULL;
}

static struct block *exchange_once(const char *head, size_t head_size, const char *body, size_t body_size) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) return NULL;
    bool is_handed_over = hand_over(ends[1]);
    close(ends[1]);
    bool is_sent = is_handed_over && send_all(ends[0], head, head_size) && send_all(ends[0], body, body_size);
    struct block *answer = is_sent && shutdown(ends[0], SHUT_WR) == 0 ? receive_answer(ends[0]) : NULL;
    close(ends[0]);
    return answer;
}

struct block *exchange(const char *head, size_t head_size, const char *body, size_t body_size) {
    /* A helper that was killed is replaced. */
    for (int tries = 0; tries < MOST_TRIES && !__atomic_load_n(&has_given_up, __ATOMIC_RELAXED); tries++) {
        struct block *answer = exchange_once(head, head_size, body, body_size);
        if (answer) return answer;
    }
    if (!__atomic_exchange_n(&has_given_up, true, __ATOMIC_RELAXED))
        fputs("ptxcache: its helper process does not work, so NVRTC's compiles are not cached\n", stderr);
    return NULL;
}
