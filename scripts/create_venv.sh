#!/bin/sh
# Usage: create_venv.sh DIRECTORY
# Create a virtual environment with the Python version in .python-version. The interpreter is the
# first match among $PYTHON, PATH and pyenv. Without one, uv downloads it, if uv is installed.
set -eu
version=$(cat "$(dirname "$0")/../.python-version")

has_required_version() {
    [ "$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" = "$version" ]
}

for candidate in "${PYTHON:-}" "python$version" python3 python \
    "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version"*/bin/python; do
    if has_required_version "$candidate"; then
        exec "$candidate" -m venv --clear "$1"
    fi
done

if command -v uv >/dev/null && uv venv --quiet --seed --clear --python "$version" "$1"; then
    exit
fi

echo "bookdim needs Python $version, because Dagster and scikit-surprise do not support a later one." \
    "Install it from https://www.python.org/downloads/ or install uv, then run make again." \
    "PYTHON=/path/to/python$version selects an interpreter that is not on PATH." >&2
exit 1
