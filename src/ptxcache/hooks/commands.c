/* Catches nvcc and g++. This runs in the compiler's own process, before its `main`, and asks the launcher.
 *
 * If the launcher takes the command, this process waits and then ends as the launcher did. If it does not, or if
 * Python cannot even start, the compiler goes on as if nothing had happened.
 */
#include "catch.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static const int passed_on[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, 0};

bool is_caught(const char *compiler) {
    const char *wanted = variable(environ, "PTXCACHE_RUN_CATCH");
    return wanted && strstr(wanted, compiler);
}

bool python_command(const char *words[PYTHON_WORDS]) {
    words[0] = variable(environ, "PTXCACHE_RUN_PYTHON");
    words[1] = "-I";
    words[2] = "-S";
    words[3] = variable(environ, "PTXCACHE_RUN_SCRIPT");
    words[4] = variable(environ, "PTXCACHE_RUN_FOLDERS");
    return words[0] && words[3] && words[4];
}

static bool is_one_of(const char *word, size_t length, const char *const choices[]) {
    for (; *choices; choices++)
        if (strlen(*choices) == length && strncmp(word, *choices, length) == 0) return true;
    return false;
}

/* The length of a name without a release at its end, as in g++-12 or nvcc-13.0. */
static size_t length_without_release(const char *name) {
    const char *dash = strrchr(name, '-');
    bool has_release = dash && dash[1] && strspn(dash + 1, "0123456789.") == strlen(dash + 1);
    return has_release ? (size_t)(dash - name) : strlen(name);
}

/* A response file may hold any option. Autoconf's many small checks are not worth starting a Python for. */
static bool may_compile(char *const argv[]) {
    bool found = false;
    for (argv++; *argv; argv++) {
        if (strcmp(*argv, "conftest.c") == 0) return false;
        found |= strcmp(*argv, "-c") == 0 || strcmp(*argv, "-S") == 0 || **argv == '@';
    }
    return found;
}

/* "nvcc", "cxx", or NULL for any other program. */
static const char *compiler_of(const char *file, char *const argv[]) {
    static const char *const nvcc[] = {"nvcc", "nvcc.real", NULL};
    static const char *const gcc[] = {"g++", "c++", "gcc", "cc", NULL};
    const char *slash = strrchr(file, '/');
    const char *name = slash ? slash + 1 : file;
    size_t length = length_without_release(name);
    if (is_one_of(name, length, nvcc)) return "nvcc";
    const char *dash = memrchr(name, '-', length); /* as in x86_64-linux-gnu-g++ */
    const char *last = dash ? dash + 1 : name;
    return is_one_of(last, length - (size_t)(last - name), gcc) && may_compile(argv) ? "cxx" : NULL;
}

/* A script's interpreter, and perhaps an option, come before the caller's own words. NULL if they are not found. */
static char **callers_words(const char *file, char **argv) {
    char start[2];
    int opened = open(file, O_RDONLY | O_CLOEXEC);
    bool is_script = opened >= 0 && read(opened, start, 2) == 2 && memcmp(start, "#!", 2) == 0;
    if (opened >= 0) close(opened);
    if (!is_script) return argv;
    for (char **word = argv + 1; *word && word <= argv + 2; word++)
        if (strcmp(*word, file) == 0) return word;
    return NULL;
}

static bool is_ignored_signal(int number) {
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

/* catching/start.py describes the arguments. Its standard error is /dev/null until it has started. */
static void become_launcher(const char *compiler, const char *file, char **words, int verdict) {
    size_t count = 0, used = PYTHON_WORDS;
    while (words[count]) count++;
    const char **command = calloc(PYTHON_WORDS + count + 5, sizeof *command);
    char state[64];
    snprintf(state, sizeof state, "%d %d %d %d", fcntl(verdict, F_DUPFD, verdict), fcntl(STDERR_FILENO, F_DUPFD, verdict),
             is_ignored_signal(SIGPIPE), is_ignored_signal(SIGXFSZ));
    if (!command || !python_command(command) || dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO) < 0) return;
    command[used++] = "caught";
    command[used++] = state;
    command[used++] = compiler;
    command[used++] = file;
    memcpy(command + used, words, count * sizeof *words);
    prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
    execv(command[0], (char **)command);
}

/* Gives the launcher's status. The signals that came meanwhile are added to `received`. */
static int wait_and_pass_signals_on(pid_t launcher, const sigset_t *awaited, sigset_t *received) {
    int status = 0;
    while (waitpid(launcher, &status, WNOHANG) == 0) {
        siginfo_t sender;
        int number = sigwaitinfo(awaited, &sender);
        if (number < 0 || number == SIGCHLD) continue;
        sigaddset(received, number);
        if (sender.si_code != SI_KERNEL) kill(launcher, number); /* a terminal signals the launcher by itself */
    }
    return status;
}

static void end_with(int status) {
    if (WIFSIGNALED(status)) {
        sigset_t none;
        sigemptyset(&none);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        signal(WTERMSIG(status), SIG_DFL);
        sigprocmask(SIG_SETMASK, &none, NULL);
        raise(WTERMSIG(status));
    }
    _exit(WEXITSTATUS(status));
}

/* Returns only if the compiler is to run. The launcher writes a byte to a pipe when it takes the command. */
static void ask_launcher(const char *compiler, const char *file, char **words) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK)) return;
    int verdict = move_up(ends[0]), its_end = move_up(ends[1]);
    sigset_t awaited, received, mask;
    sigemptyset(&awaited);
    sigemptyset(&received);
    sigaddset(&awaited, SIGCHLD);
    for (const int *number = passed_on; *number; number++) sigaddset(&awaited, *number);
    sigprocmask(SIG_BLOCK, &awaited, &mask);
    void (*on_child)(int) = signal(SIGCHLD, SIG_DFL); /* while it is ignored, a child's status is lost */

    pid_t launcher = fork();
    if (launcher == 0) {
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, &mask, NULL);
        become_launcher(compiler, file, words, its_end);
        _exit(127);
    }
    int status = launcher > 0 ? wait_and_pass_signals_on(launcher, &awaited, &received) : 0;
    char byte;
    if (read(verdict, &byte, 1) == 1) end_with(status);

    close(verdict);
    close(its_end);
    signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    for (const int *number = passed_on; *number; number++)
        if (sigismember(&received, *number)) raise(*number);
}

/* What the compiler starts is part of its own work. This edits the very list that `main` gets. */
static void catch_no_more(void) {
    char *wanted = (char *)variable(environ, "PTXCACHE_RUN_CATCH");
    memset(wanted, ' ', strlen(wanted));
}

/* glibc gives a constructor the program's arguments. */
__attribute__((constructor)) static void catch_command(int argc, char **argv) {
    int error = errno;
    const char *file = (const char *)getauxval(AT_EXECFN);
    const char *compiler = file && argc > 0 ? compiler_of(file, argv) : NULL;
    if (compiler && is_caught(compiler)) {
        char **words = callers_words(file, argv);
        bool can_print = fcntl(STDOUT_FILENO, F_GETFD) >= 0 && fcntl(STDERR_FILENO, F_GETFD) >= 0;
        catch_no_more();
        if (words && can_print) ask_launcher(compiler, file, words);
    }
    errno = error;
}
