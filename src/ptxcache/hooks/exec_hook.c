/* Preloaded by `ptxcache run`. When a process starts nvcc or g++, this starts the launcher in its place.
 *
 * Its settings are in the environment that the new program gets:
 *   PTXCACHE_RUN_CATCH     the compilers to catch: "nvcc", "cxx", or both
 *   PTXCACHE_RUN_LAUNCHER  the launcher's command, one word to a line
 *
 * It can run between vfork and exec, so it allocates nothing and changes no global.
 */
#include "starting.h"

#include <string.h>

enum { MOST_LAUNCHER_WORDS = 16, MOST_ARGUMENTS = 4096 };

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

static bool compiles_cxx(char *const argv[]) {
    static const char *const suffixes[] = {".cpp", ".cc", ".cxx", ".C", ".c++", NULL};
    bool has_c = false, has_source = false;
    for (argv++; *argv; argv++) {
        const char *suffix = strrchr(*argv, '.');
        has_c |= strcmp(*argv, "-c") == 0;
        has_source |= suffix && is_one_of(suffix, strlen(suffix), suffixes);
    }
    return has_c && has_source;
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
    return is_one_of(last, length - (size_t)(last - name), gcc) && compiles_cxx(argv) ? "cxx" : NULL;
}

/* Starts the launcher. False if that could not be done; an exec that works does not return. */
static bool start_launcher(const char *compiler, const struct start *start) {
    char found[PATH_MAX];
    const char *program = find_program(start, found, NULL);
    const char *launcher = variable(start->environment, "PTXCACHE_RUN_LAUNCHER");
    size_t count = 0;
    while (start->argv[count]) count++;
    if (!program || !launcher || strlen(launcher) > 4 * PATH_MAX || count > MOST_ARGUMENTS) return false;

    char words[strlen(launcher) + 1];
    char *command[MOST_LAUNCHER_WORDS + count + 3];
    size_t used = 0;
    for (char *rest = strcpy(words, launcher); rest && used < MOST_LAUNCHER_WORDS;) command[used++] = strsep(&rest, "\n");
    command[used++] = (char *)compiler;
    command[used++] = (char *)program;
    memcpy(command + used, start->argv, (count + 1) * sizeof *command);
    struct start instead = *start;
    instead.file = command[0];
    instead.argv = command;
    return start_for_real(&instead) == 0;
}

int on_start(const struct start *start) {
    const char *wanted = variable(start->environment, "PTXCACHE_RUN_CATCH");
    bool has_command = start->file && start->argv && start->argv[0];
    const char *compiler = wanted && has_command ? compiler_of(start->file, start->argv) : NULL;
    if (compiler && strstr(wanted, compiler) && start_launcher(compiler, start)) return 0;
    return start_for_real(start);
}
