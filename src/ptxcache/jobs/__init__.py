"""The kinds of work that are cached: a compile, a link, a build, a caught command, and any function's bytes."""
