/* Redirects the functions of NVRTC and nvJitLink to `handle_call`, at the moment that either is loaded.
 *
 * The library's own table of symbols is changed, so it makes no difference how a program finds a function.
 * LD_AUDIT could do this too, but under it a program with jemalloc or ThreadSanitizer does not start.
 */
#include "catch.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_FUNCTIONS = 512 };

bool is_off;

/* Only the loader's thread writes these, and it does so before anyone can call the function. */
static struct function functions[MOST_FUNCTIONS];
static size_t function_count;

__attribute__((noinline)) static Word enter(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, int number) {
    return handle_call(&functions[number], (Word[]){a, b, c, d, e, f, g, h});
}

/* One entry point for each of `functions`, with its number in octal. */
#define EIGHT(make, n) make(n##0) make(n##1) make(n##2) make(n##3) make(n##4) make(n##5) make(n##6) make(n##7)
#define SIXTY_FOUR(make, n)                                                                                   \
    EIGHT(make, n##0) EIGHT(make, n##1) EIGHT(make, n##2) EIGHT(make, n##3) EIGHT(make, n##4) EIGHT(make, n##5) \
    EIGHT(make, n##6) EIGHT(make, n##7)
#define ALL(make)                                                                                             \
    SIXTY_FOUR(make, 00) SIXTY_FOUR(make, 01) SIXTY_FOUR(make, 02) SIXTY_FOUR(make, 03) SIXTY_FOUR(make, 04)  \
    SIXTY_FOUR(make, 05) SIXTY_FOUR(make, 06) SIXTY_FOUR(make, 07)
#define DEFINE(n)                                                                               \
    static Word entry##n(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h) {      \
        return enter(a, b, c, d, e, f, g, h, n);                                                \
    }
#define LIST(n) entry##n,
ALL(DEFINE)
static Function *const entries[MOST_FUNCTIONS] = {ALL(LIST)};

typedef struct dl_phdr_info Object;

static const ElfW(Phdr) *segment_at(const Object *object, uintptr_t address, ElfW(Word) type) {
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++)
        if (segment->p_type == type && address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz) return segment;
    return NULL;
}

static uintptr_t dynamic_value(const Object *object, ElfW(Sxword) tag) {
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        if (segment->p_type != PT_DYNAMIC) continue;
        for (const ElfW(Dyn) *item = (void *)(object->dlpi_addr + segment->p_vaddr); item->d_tag != DT_NULL; item++)
            if (item->d_tag == tag) return item->d_un.d_val;
    }
    return 0;
}

/* Some loaders have added the object's base to an address, and some have not. */
static void *dynamic_table(const Object *object, ElfW(Sxword) tag) {
    uintptr_t address = dynamic_value(object, tag);
    return (void *)(address && address < object->dlpi_addr ? address + object->dlpi_addr : address);
}

static size_t symbol_count(const Object *object) {
    const uint32_t *hash = dynamic_table(object, DT_HASH);
    if (hash) return hash[1];
    if (!(hash = dynamic_table(object, DT_GNU_HASH))) return 0;
    uint32_t bucket_count = hash[0], first_symbol = hash[1], last = 0;
    const uint32_t *buckets = (const uint32_t *)((const ElfW(Addr) *)(hash + 4) + hash[2]);
    for (uint32_t i = 0; i < bucket_count; i++) last = buckets[i] > last ? buckets[i] : last;
    if (last < first_symbol) return 0;
    while (!(buckets[bucket_count + last - first_symbol] & 1)) last++;
    return last + 1;
}

/* Writes one word, also into memory that the loader has made read-only. */
static bool overwrite(const Object *object, void *place, uintptr_t value) {
    uintptr_t page_size = (uintptr_t)sysconf(_SC_PAGESIZE), page = (uintptr_t)place & -page_size;
    const ElfW(Phdr) *segment = segment_at(object, (uintptr_t)place, PT_LOAD);
    if (!segment) return false;
    int access = PROT_READ | (segment->p_flags & PF_X ? PROT_EXEC : 0);
    bool is_sealed = segment_at(object, (uintptr_t)place, PT_GNU_RELRO) &&
                     segment_at(object, page + page_size - 1, PT_GNU_RELRO);
    bool is_read_only = is_sealed || !(segment->p_flags & PF_W);
    if (is_read_only && mprotect((void *)page, page_size, access | PROT_WRITE)) return false;
    memcpy(place, &value, sizeof value);
    if (is_read_only) mprotect((void *)page, page_size, access);
    return true;
}

/* The library that is being loaded. */
struct loading {
    uintptr_t caller; /* an address in it */
    uintptr_t lowest, highest; /* of its redirected functions */
};

void write_environment(FILE *stream) {
    for (char **pair = environ; pair && *pair; pair++) fwrite(*pair, 1, strlen(*pair) + 1, stream);
}

/* NULL if there is no memory. A library that is loaded again is the same one, with today's environment. */
static struct library *library_at(const char *name) {
    char *path = realpath(name, NULL);
    struct library *library = NULL;
    for (size_t i = 0; path && i < function_count; i++)
        if (strcmp(functions[i].library->path, path) == 0) library = (struct library *)functions[i].library;
    if (!library && path) library = calloc(1, sizeof *library);
    if (!library) return free(path), NULL;
    free(library->path);
    free(library->environment);
    *library = (struct library){.path = path};
    FILE *stream = open_memstream(&library->environment, &library->environment_size);
    if (!stream) return NULL;
    write_environment(stream);
    return fclose(stream) == 0 ? library : NULL;
}

/* A library that is loaded again gets its old entry points. MOST_FUNCTIONS means that there is no room. */
static size_t number_for(const char *symbol, const struct library *library) {
    for (size_t i = 0; i < function_count; i++)
        if (functions[i].library == library && strcmp(functions[i].symbol, symbol) == 0) return i;
    if (function_count == MOST_FUNCTIONS) return MOST_FUNCTIONS;
    struct function *new = &functions[function_count];
    const char *rest = symbol + strspn(symbol, "_");
    rest += strlen(strncmp(rest, "nvrtc", 5) == 0 ? "nvrtc" : "nvJitLink");
    snprintf(new->verb, sizeof new->verb, "%.*s", (int)strcspn(rest, "_"), rest);
    new->symbol = strdup(symbol);
    new->library = library;
    return new->symbol ? function_count++ : MOST_FUNCTIONS;
}

const struct function *find_function(const struct library *library, const char *verb) {
    for (size_t i = 0; i < function_count; i++)
        if (functions[i].library == library && strcmp(functions[i].verb, verb) == 0) return &functions[i];
    return NULL;
}

/* The documented functions that take a program or a link. Any other may take more arguments than we pass on. */
static const char *const known_functions[] = {
    "nvrtcCreateProgram", "nvrtcDestroyProgram", "nvrtcAddNameExpression", "nvrtcCompileProgram",
    "nvrtcGetLoweredName", "nvrtcGetProgramLog", "nvrtcGetProgramLogSize", "nvrtcGetPTX", "nvrtcGetPTXSize",
    "nvrtcGetCUBIN", "nvrtcGetCUBINSize", "nvrtcGetLTOIR", "nvrtcGetLTOIRSize", "nvrtcGetNVVM", "nvrtcGetNVVMSize",
    "nvrtcGetOptiXIR", "nvrtcGetOptiXIRSize", "nvrtcGetTileIR", "nvrtcGetTileIRSize", "nvrtcSetFlowCallback",
    "nvrtcGetPCHCreateStatus", "nvrtcGetPCHHeapSizeRequired",
    "nvJitLinkCreate", "nvJitLinkDestroy", "nvJitLinkAddData", "nvJitLinkAddFile", "nvJitLinkComplete",
    "nvJitLinkGetLinkedCubin", "nvJitLinkGetLinkedCubinSize", "nvJitLinkGetLinkedPtx", "nvJitLinkGetLinkedPtxSize",
    "nvJitLinkGetLinkedLTOIR", "nvJitLinkGetLinkedLTOIRSize", "nvJitLinkGetErrorLog", "nvJitLinkGetErrorLogSize",
    "nvJitLinkGetInfoLog", "nvJitLinkGetInfoLogSize", NULL};

/* nvJitLink also has each function under names with a release, like `__nvJitLinkAddData_12_4`. */
static bool is_known(const char *symbol) {
    bool has_release = strncmp(symbol, "__nvJitLink", strlen("__nvJitLink")) == 0;
    const char *name = has_release ? symbol + 2 : symbol;
    size_t length = has_release ? strcspn(name, "_") : strlen(name);
    for (const char *const *known = known_functions; *known; known++)
        if (strlen(*known) == length && strncmp(name, *known, length) == 0) return true;
    return false;
}

/* Points the library's own calls of libc at nvrtc_watch.c. False if that fails. */
static bool watch_imports(const Object *object, ElfW(Sxword) table_tag, ElfW(Sxword) size_tag) {
    const ElfW(Sym) *symbols = dynamic_table(object, DT_SYMTAB);
    const char *names = dynamic_table(object, DT_STRTAB);
    const ElfW(Rela) *table = dynamic_table(object, table_tag);
    for (size_t i = 0, count = dynamic_value(object, size_tag) / sizeof *table; i < count; i++) {
        size_t symbol = ELF64_R_SYM(table[i].r_info);
        void *ours = symbol && symbols[symbol].st_shndx == SHN_UNDEF ? watching_function(names + symbols[symbol].st_name) : NULL;
        if (ours && !overwrite(object, (void *)(object->dlpi_addr + table[i].r_offset), (uintptr_t)ours)) return false;
    }
    return true;
}

static void redirect_symbols(const Object *object, struct loading *loading) {
    ElfW(Sym) *symbols = dynamic_table(object, DT_SYMTAB);
    const char *names = dynamic_table(object, DT_STRTAB);
    struct library *library = NULL;
    for (size_t i = 0, count = symbol_count(object); i < count && !is_off; i++) {
        const char *name = names + symbols[i].st_name;
        bool is_function = ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC && symbols[i].st_shndx != SHN_UNDEF;
        if (!is_function || !is_known(name)) continue;
        if (!library && !(library = library_at(object->dlpi_name))) return;
        uintptr_t real = object->dlpi_addr + symbols[i].st_value;
        size_t number = number_for(name, library);
        if (number < MOST_FUNCTIONS) functions[number].real = (Function *)real;
        is_off = number == MOST_FUNCTIONS ||
                 !overwrite(object, &symbols[i].st_value, (uintptr_t)entries[number] - object->dlpi_addr);
        loading->lowest = real < loading->lowest ? real : loading->lowest;
        loading->highest = real > loading->highest ? real : loading->highest;
    }
    if (library) library->is_watched = watch_imports(object, DT_JMPREL, DT_PLTRELSZ) && watch_imports(object, DT_RELA, DT_RELASZ);
}

static int redirect_if_ours(Object *object, size_t size, void *data) {
    (void)size;
    struct loading *loading = data;
    if (!segment_at(object, loading->caller, PT_LOAD)) return 0;
    const char *slash = strrchr(object->dlpi_name, '/'), *name = slash ? slash + 1 : object->dlpi_name;
    if (!strncmp(name, "libnvrtc", 8) || !strncmp(name, "libnvJitLink", 12)) redirect_symbols(object, loading);
    return 1;
}

static void redirect_table(const Object *object, const struct loading *loading, const ElfW(Rela) *table, size_t count) {
    const ElfW(Sym) *symbols = dynamic_table(object, DT_SYMTAB);
    for (const ElfW(Rela) *item = table; table && item < table + count; item++) {
        size_t symbol = ELF64_R_SYM(item->r_info);
        if (!symbol || symbols[symbol].st_shndx != SHN_UNDEF) continue;
        void *place = (void *)(object->dlpi_addr + item->r_offset);
        uintptr_t address;
        memcpy(&address, place, sizeof address);
        if (address < loading->lowest || address > loading->highest) continue;
        for (size_t i = 0; i < function_count; i++)
            if ((uintptr_t)functions[i].real == address && !overwrite(object, place, (uintptr_t)entries[i])) is_off = true;
    }
}

/* What is linked to the library has been given its real functions already. */
static int redirect_references(Object *object, size_t size, void *loading) {
    (void)size;
    const ElfW(Rela) *data = dynamic_table(object, DT_RELA);
    size_t relative = dynamic_value(object, DT_RELACOUNT); /* these come first, and name no symbol */
    if (data) redirect_table(object, loading, data + relative, dynamic_value(object, DT_RELASZ) / sizeof *data - relative);
    redirect_table(object, loading, dynamic_table(object, DT_JMPREL), dynamic_value(object, DT_PLTRELSZ) / sizeof *data);
    return 0;
}

/* A hook for profilers. If anyone defines it, each library calls it before its constructors. */
void __gmon_start__(void) {
    struct loading loading = {(uintptr_t)__builtin_return_address(0), UINTPTR_MAX, 0};
    if (!is_caught("nvrtc")) return;
    int error = errno;
    dl_iterate_phdr(redirect_if_ours, &loading);
    if (loading.highest) dl_iterate_phdr(redirect_references, &loading);
    errno = error;
}

/* A program finds NVRTC's folder by asking where one of its functions is. */
int dladdr(const void *address, Dl_info *info) {
    static int (*real_dladdr)(const void *, Dl_info *);
    if (!real_dladdr) real_dladdr = (int (*)(const void *, Dl_info *))dlsym(RTLD_NEXT, "dladdr");
    for (size_t i = 0; i < function_count; i++) {
        if (address != (const void *)entries[i]) continue;
        int is_found = real_dladdr((const void *)functions[i].real, info);
        info->dli_sname = functions[i].symbol;
        info->dli_saddr = (void *)address;
        return is_found;
    }
    return real_dladdr(address, info);
}
