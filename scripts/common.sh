# Sourced by the scripts beside it: goes to the checkout and defines their set-up steps.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# The tests start thousands of Pythons, and each would compile its imports again.
unset PYTHONDONTWRITEBYTECODE

# environment DIR REQUIREMENT...: a virtual environment with these installed, made again when they change.
environment() {
  local dir=$1 stamp
  shift
  stamp=$(echo "$PWD $*" | cat - pyproject.toml | cksum)
  [[ $(cat "$dir/.installed" 2>/dev/null) == "$stamp" ]] && return
  echo "Setting up $dir ..." >&2
  [[ -x $dir/bin/pip ]] || "${PYTHON:-python3}" -m venv "$dir"
  "$dir/bin/python" -m pip install --no-compile --disable-pip-version-check "$@" >"$dir/install.log" 2>&1 ||
    { cat "$dir/install.log" >&2; return 1; }
  echo "$stamp" >"$dir/.installed"
}

# pycuda_if_gpu DIR: builds PyCUDA into that environment if this machine has a GPU to use it on.
pycuda_if_gpu() {
  if nvidia-smi -L >/dev/null 2>&1 && ! "$1/bin/python" -c 'import pycuda.driver' 2>/dev/null; then
    scripts/build-pycuda "$1/bin/python"
  fi
}
