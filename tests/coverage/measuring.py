"""Notes which lines of ptxcache run, in every process of a test run. coverage.py makes the report.

Starting coverage.py takes a fifth of a second, the tests start thousands of Pythons, and many of those end by exec or
SIGKILL. So all of them mark lines in one shared file, and stop tracing a function once all its lines are marked.

    measuring.py begin | report     with PTXCACHE_TEST_COVERAGE naming a folder
    measuring.py SCRIPT ARGS...     runs one of ptxcache's scripts, whose Pythons start without `site`
"""

import _thread
import mmap
import os
import sys

FOLDER = os.environ.get("PTXCACHE_TEST_COVERAGE")
LINES_PER_FILE = 1024
SCRIPTS = ("/workers/boot.py", "/catching/start.py")


def _files():
    with open(f"{FOLDER}/files") as listing:
        return listing.read().splitlines()


def _measure_script_in(command):
    places = [index for index, word in enumerate(command) if str(word).endswith(SCRIPTS)]
    if places and __file__ not in command:
        command.insert(places[0], __file__)


def start():
    offsets = {path: number * LINES_PER_FILE for number, path in enumerate(_files())}
    with open(f"{FOLDER}/marks", "r+b") as file:
        marks = mmap.mmap(file.fileno(), 0)
    unmarked = {}  # for each function, the places of its lines that may not have run yet

    def on_line(frame, event, value):
        place = offsets[frame.f_code.co_filename] + (frame.f_lineno or 0)
        marks[place] = 1
        unmarked[id(frame.f_code)][1].discard(place)
        if event == "return" and frame.f_code.co_name == "launcher_command" and value:
            _measure_script_in(value)
        return on_line

    def on_call(frame, event, value):
        code = frame.f_code
        offset = offsets.get(code.co_filename)
        if offset is None:
            if code.co_name == "_execute_child" and isinstance(frame.f_locals.get("args"), list):
                _measure_script_in(frame.f_locals["args"])
            return None
        marks[offset + code.co_firstlineno] = 1
        if id(code) not in unmarked:
            unmarked[id(code)] = (
                code,
                {offset + line for *_, line in code.co_lines() if line and not marks[offset + line]},
            )
        return on_line if unmarked[id(code)][1] or code.co_name == "launcher_command" else None

    start_thread = _thread.start_new_thread

    def start_traced_thread(function, *arguments):
        def traced(*given, **named):
            sys.settrace(on_call)
            function(*given, **named)

        return start_thread(traced, *arguments)

    # Importing `threading` here would show in the tests of what a hit imports.
    _thread.start_new_thread = start_traced_thread
    if "threading" in sys.modules:
        sys.modules["threading"].settrace(on_call)
    sys.settrace(on_call)


def begin():
    from pathlib import Path

    files = sorted(map(str, Path("src").absolute().rglob("*.py")))
    Path(FOLDER, "files").write_text("\n".join(files))
    Path(FOLDER, "marks").write_bytes(bytes(len(files) * LINES_PER_FILE))
    os.chmod(f"{FOLDER}/marks", 0o666)  # some tests change their user


def report():
    import coverage

    with open(f"{FOLDER}/marks", "rb") as file:
        marked = {path: file.read(LINES_PER_FILE) for path in _files()}
    measured = coverage.Coverage(data_file=None)
    measured.get_data().add_lines({path: [n for n, mark in enumerate(row) if mark] for path, row in marked.items()})
    measured.report(show_missing=True)


def run_script():
    del sys.argv[0]
    if FOLDER:
        start()
    with open(sys.argv[0]) as script:
        code = compile(script.read(), sys.argv[0], "exec")
    exec(code, {"__name__": "__main__", "__file__": sys.argv[0]})


if __name__ == "__main__":
    {"begin": begin, "report": report}.get(sys.argv[1], run_script)()
